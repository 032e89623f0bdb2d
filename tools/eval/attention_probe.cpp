#include <cmath>

#include <serve/policies/scheduler/vllm_v1.hpp>

#include "tools/eval/eval.hpp"

namespace serve::detail {
namespace {

/// A retention policy that only looks: the prompt's end is the one place where it is asked.
struct AttentionProbe {
  std::vector<HeadAttention>* heads = nullptr;
  double share = 0;  ///< Of each text, in the means.

  Budget budget(int /*attention_layers*/) const { return {.tokens = 1}; }
  Signals signals() const { return {.recent_queries = 1}; }

  void select(Selection& layer) const {
    for (const Head& head : layer.heads()) {
      const FloatMatrix weights = head.recent_attention();
      for (int member = 0; member < head.group(); ++member) {
        const int query_head = head.number() * head.group() + member;
        HeadAttention& mean = (*heads)[head.layer() * std::ssize(layer.heads()) * head.group() + query_head];
        mean.layer = head.layer();
        mean.head = query_head;
        add(std::span(weights[member], head.size()), mean);
      }
      layer.keep(head, {});
    }
  }

  void add(std::span<const float> weights, HeadAttention& mean) const {
    mean.first += share * weights.front();
    for (int token = 0; token < std::ssize(weights); ++token) {
      if (token + HeadAttention::recent_tokens >= std::ssize(weights)) mean.recent += share * weights[token];
      if (weights[token] > 0) mean.entropy -= share * weights[token] * std::log(weights[token]);
    }
  }
};

}  // namespace

std::vector<HeadAttention> probe_attention(const Model& model, EngineOptions options, AnyQuant quant,
                                           std::span<const std::vector<TokenId>> texts) {
  std::vector<HeadAttention> heads(model.shape.attention_layers() * model.shape.attention().query_heads);
  options.settings.clear();
  options.cache_memory.reset();
  options.num_blocks.reset();
  options.max_num_seqs = 1;
  const AttentionProbe probe{&heads, 1 / static_cast<double>(texts.size())};
  Engine<VllmV1, AttentionProbe, AnyQuant> engine(model, options, {}, probe, std::move(quant));
  for (const std::vector<TokenId>& text : texts) {
    engine.submit({.prompt = text, .max_tokens = 2, .ignore_eos = true});
  }
  while (engine.busy()) {
    for (const Outcome& outcome : engine.step().ended) {
      if (!outcome.completed()) throw InputError("a request was refused: " + outcome.reason);
      if (outcome.generated < 2) throw InputError("--attention needs a context two tokens short of the model's length");
    }
  }
  return heads;
}

}  // namespace serve::detail
