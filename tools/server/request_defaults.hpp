#pragma once

#include <filesystem>
#include <optional>

#include <serve/core/sampling.hpp>

namespace serve::detail {

/// For what a request leaves unsaid.
struct RequestDefaults {
  Sampling sampling{.temperature = 1};
  std::optional<Tokens> chat_max_tokens;
  bool skip_special_tokens = true;
};

/// Those that vLLM takes from a model's generation_config.json, if it has one. Throws InputError.
RequestDefaults read_generation_config(const std::filesystem::path& folder);

}  // namespace serve::detail
