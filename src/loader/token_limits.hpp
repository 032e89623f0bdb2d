#pragma once
// What sampling must know of a model's tokens, found without building its tokenizer.

#include <filesystem>
#include <vector>

#include <serve/core/types.hpp>

namespace serve::detail {

struct TokenLimits {
  std::vector<TokenId> stop_tokens;  ///< Rising.
  int text_vocabulary = 0;
};

/// The stop tokens are all that config.json, generation_config.json and the tokenizer name: Qwen3.5's config lacks the
/// one that ends a turn. Ids that the model cannot produce are left out. Without a tokenizer.json, every id has text.
TokenLimits read_token_limits(const std::filesystem::path& folder, int vocabulary);

}  // namespace serve::detail
