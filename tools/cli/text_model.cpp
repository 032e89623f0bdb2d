#include "tools/cli/text_model.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>

#include <fmt/format.h>

#include <serve/backend/backends.hpp>
#include <serve/text/chat.hpp>

#include "src/loader/hub/hub.hpp"
#include "src/support/json.hpp"
#include "src/support/json_objects.hpp"
#include "src/support/words.hpp"
#include "tools/cli/terminal.hpp"

namespace serve::detail {

bool is_built_in(const std::string& model) { return std::ranges::count(built_in_models(), lower_case(model)) > 0; }

std::filesystem::path tokenizer_folder(const std::string& model, const Progress& progress) {
  if (is_built_in(model)) {
    throw InputError(
        fmt::format("{} is a built-in shape, which has no tokenizer; give --model a folder or a hub id", model));
  }
  std::error_code ignored;
  if (std::filesystem::is_directory(model, ignored)) return model;
  if (is_hub_id(model) && !std::filesystem::exists(model, ignored)) return fetch_model_without_weights(model, progress);
  return open_model(model).folder;  // It says what is wrong with the name.
}

Flag& add_chat_format(Flags& flags, std::string& name) {
  Flag& flag = flags.add(
      "chat-format", name, "NAME",
      "in place of the model's template: chatml, qwen2.5, qwen3, qwen3.5, llama3, llama3.1, llama3.2 or none");
  flag.set = [&name](const std::string& text) {
    name = canonical_name(text);
    if (name != "none") ChatFormat::named(name);
  };
  return flag;
}

void require_tensors(const EngineSettings& settings, std::string_view command) {
  if (backend_traits(settings.options.backend).simulated) {
    throw InputError(fmt::format("{} does not work on the sim back end, which has no tensors", command));
  }
}

void read_json_lines(const std::string& path, const std::function<void(const Json&, std::int64_t)>& take) {
  constexpr Bytes largest_input = Bytes{1} << 30;
  if (path.empty()) throw InputError("--input is required; - is standard input");
  bool empty = true;
  for_each_json_object(path, largest_input, [&](const Json& line, std::int64_t number) {
    empty = false;
    take(line, number);
  });
  if (empty) print_notice(fmt::format("warning: --input {} is empty", path));
}

std::vector<TokenId> token_ids(const Json& list, std::string_view key) {
  if (!list.is_array()) throw InputError(fmt::format(R"("{}" must be a list of token ids)", key));
  std::vector<TokenId> ids;
  for (const Json& item : list) {
    double id = item.is_number() ? item.get<double>() : NAN;
    if (item.is_string()) id = parse_number(item.get<std::string>()).value_or(NAN);
    if (id != std::floor(id)) {
      throw InputError(fmt::format(R"({:.40} in "{}" is not a token id)", json_text(item), key));
    }
    if (std::abs(id) > std::numeric_limits<TokenId>::max()) {
      throw InputError(fmt::format("token id {} in the {} is out of range", json_text(item), key));
    }
    ids.push_back(static_cast<TokenId>(id));
  }
  return ids;
}

void print_at_once(const std::string& text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw Error("cannot write to standard output");
  }
}

}  // namespace serve::detail
