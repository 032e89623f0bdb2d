#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <serve/core/types.hpp>

namespace serve {

/// How a request's tokens are drawn. The steps apply in vLLM's order: repetition penalty, presence penalty,
/// temperature, min-p, top-k, top-p.
struct Sampling {
  float temperature = 0;       ///< 0 is greedy: the largest logit, and the lowest id among equals.
  int top_k = 0;               ///< Keeps the k likeliest tokens; 0 keeps all.
  float top_p = 1;             ///< Keeps the fewest likeliest tokens whose probabilities add up to p.
  float min_p = 0;             ///< Drops tokens less likely than this share of the likeliest.
  float presence_penalty = 0;  ///< Taken once from the logit of every token that the request has generated.
  /// Names the request's random stream. By default it comes from the engine's seed and the request's id.
  std::optional<std::uint64_t> seed;
  /// If set, each token comes with its log-probability and with this many of the likeliest tokens. They describe the
  /// model's own distribution, before any of the steps above.
  std::optional<int> logprobs;
  /// Divides the positive logit of every token of the prompt and the output, and multiplies a negative one.
  float repetition_penalty = 1;
  Tokens min_tokens = 0;  ///< None of so many first tokens is one that would end the text.
};

struct TokenLogprob {
  TokenId token = 0;
  float logprob = 0;

  bool operator==(const TokenLogprob&) const = default;
};

/// One generated token. `logprob` and `top` are filled only if Sampling::logprobs is set.
struct Sample {
  TokenId token = 0;
  float logprob = 0;
  std::vector<TokenLogprob> top;  ///< Likeliest first, and the lowest id among equals.

  bool operator==(const Sample&) const = default;
};

}  // namespace serve
