#pragma once
// What the commands that work on text and tokens share.

#include <filesystem>
#include <functional>
#include <string>

#include <nlohmann/json_fwd.hpp>

#include <serve/core/progress.hpp>

#include "src/results/settings.hpp"

namespace serve::detail {

bool is_built_in(const std::string& model);

/// Where a model's tokenizer is. No weights are downloaded for it.
std::filesystem::path tokenizer_folder(const std::string& model, const Progress& progress);

/// `name` stays empty for the model's own template.
Flag& add_chat_format(Flags& flags, std::string& name);

/// Refuses the simulator, whose tokens are made up.
void require_tensors(const EngineSettings& settings, std::string_view command);

/// for_each_json_object on `--input`, which must have been given. An empty one earns a warning.
void read_json_lines(const std::string& path, const std::function<void(const nlohmann::json&, std::int64_t)>& take);

/// The member `key` of such a line. Throws InputError unless it is a list of whole numbers.
std::vector<TokenId> token_ids(const nlohmann::json& list, std::string_view key);

/// To standard output, with no buffering.
void print_at_once(const std::string& text);

}  // namespace serve::detail
