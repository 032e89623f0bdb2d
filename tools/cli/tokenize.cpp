#include <fmt/format.h>
#include <fmt/ranges.h>

#include <serve/text/tokenizer.hpp>

#include "src/support/json.hpp"
#include "src/support/words.hpp"
#include "tools/cli/command.hpp"

namespace serve::detail {
namespace {

std::string text_of(const Json& line) {
  const Json* member = find_member(line, "text");
  if (member == nullptr || !member->is_string()) throw InputError(R"(expected "text" with a string)");
  std::string text = *member;
  if (std::ssize(text) > Tokenizer::max_text_size) {
    throw InputError("the text is longer than the limit of " + format_size(Tokenizer::max_text_size));
  }
  return text;
}

class Tokenize final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add("input", input_, "FILE", R"(lines of {"text": ".."}; - is standard input)");
    add_engine_flags(flags, settings_);  // Only --model matters, but a script can pass every command the same flags.
  }

  void run() override {
    // The input comes first, so that a wrong one costs no download and leaves no partial result.
    std::vector<std::string> texts;
    read_json_lines(input_, [&](const Json& line, std::int64_t /*number*/) { texts.push_back(text_of(line)); });
    const Tokenizer tokenizer = Tokenizer::load(tokenizer_folder(settings_.model, terminal_progress()));
    for (const std::string& text : texts) {
      fmt::print("{{\"ids\":[{}]}}\n", fmt::join(tokenizer.encode(text), ","));
    }
  }

 private:
  EngineSettings settings_;
  std::string input_;
};

}  // namespace

std::unique_ptr<Command> tokenize_command(const Catalogue& /*policies*/) { return std::make_unique<Tokenize>(); }

}  // namespace serve::detail
