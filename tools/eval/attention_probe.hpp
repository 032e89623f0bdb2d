#pragma once
// Where the attention of a text's last token goes, in each layer and head.

#include <span>
#include <vector>

#include <serve/policy/any.hpp>
#include <serve/study/any_engine.hpp>

namespace serve::detail {

/// Means over the texts, for one query head.
struct HeadAttention {
  static constexpr int recent_tokens = 4;

  int layer = 0;  ///< Among the attention layers.
  int head = 0;
  double first = 0;    ///< The weight on the first token.
  double recent = 0;   ///< That on the last few, its own among them.
  double entropy = 0;  ///< Of the weights, in nats.
};

/// Each text needs at least two tokens. The options' pool and parameters are not used.
std::vector<HeadAttention> probe_attention(const Model& model, EngineOptions options, AnyQuant quant,
                                           std::span<const std::vector<TokenId>> texts);

}  // namespace serve::detail
