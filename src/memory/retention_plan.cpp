#include "src/memory/retention_plan.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/model/footprint.hpp>
#include <serve/model/rotary.hpp>

namespace serve::detail {

RetentionPlan::RetentionPlan(const Wiring::Retention& policy, const ModelShape& shape, const CodecTable& codecs,
                             Tokens block_size)
    : policy_(policy.policy),
      budget_(policy.budget(shape.attention_layers())),
      signals_(policy.signals()),
      attention_(shape.attention()),
      layers_(shape.attention_layers()),
      hidden_(shape.hidden),
      block_size_(block_size),
      page_(footprint(shape, codecs, block_size).page),
      frequencies_(Rotary(shape.attention()).frequencies()) {
  check();
  // No sequence is longer, and positions then cannot overflow.
  budget_.tokens = std::min(budget_.tokens, shape.max_positions);
  budget_.interval = std::min(budget_.interval, shape.max_positions);
  std::map<std::pair<Bytes, Bytes>, std::vector<int>> by_size;
  for (int layer = 0, ordinal = 0; layer < std::ssize(shape.layers); ++layer) {
    if (shape.layers[layer].is_recurrent()) continue;
    const int size = attention_.head_size;
    by_size[{codecs.keys(layer).bytes(1, size), codecs.values(layer).bytes(1, size)}].push_back(ordinal++);
  }
  for (auto& [sizes, group] : by_size) {
    frame_groups_.push_back(std::move(group));
  }
}

void RetentionPlan::check() const {
  constexpr Tokens most_recent_queries = 1 << 16;
  const auto require = [&](bool holds, std::string_view rule) {
    if (!holds) throw PolicyError(fmt::format("{}: {}", policy_, rule));
  };
  require(budget_.tokens >= 1 && budget_.interval >= 1, "its budget and its interval must be at least 1");
  require(budget_.by_layer.empty() || std::ssize(budget_.by_layer) == layers_,
          fmt::format("it gives {} budgets for {} attention layers", budget_.by_layer.size(), layers_));
  require(std::ranges::all_of(budget_.by_layer, [](Tokens tokens) { return tokens >= 0; }),
          "a layer's budget is negative");
  require(signals_.recent_queries >= 0 && signals_.recent_queries <= most_recent_queries,
          fmt::format("it may ask for 0 to {} recent queries", most_recent_queries));
  const auto is_amount = [](double amount) { return amount >= 0 && std::isfinite(amount); };
  require((signals_.cost.scoring == RetentionCost::by_rule || is_amount(signals_.cost.scoring)) &&
              is_amount(signals_.cost.moved),
          "its costs must be finite, and 0 or more");
}

/// A pass over each key; a product with each recent query; a quadratic form for each query head's moments; and for
/// attention's sums, the scores of the new queries again, which fused kernels never write out.
double RetentionPlan::scoring_operations(Tokens held, Tokens fresh) const {
  const double size = attention_.head_size;
  const double group = static_cast<double>(attention_.query_heads) / attention_.kv_heads;
  const double later_queries = static_cast<double>(fresh) * (1 - static_cast<double>(fresh) / (2.0 * held));
  const double queries = static_cast<double>(signals_.recent_queries) + (signals_.query_moments ? size : 0) +
                         (signals_.attention_sums ? later_queries : 0);
  const double each =
      signals_.cost.scoring == RetentionCost::by_rule ? 2 * size * (1 + group * queries) : signals_.cost.scoring;
  return static_cast<double>(held) * layer_heads() * each;
}

Tokens RetentionPlan::first_compaction(Tokens prompt_length, Tokens limit) const {
  const Tokens left_whole = std::max(budget_.tokens, signals_.recent_queries);
  const Tokens intervals = ceil_div(std::max<Tokens>(0, left_whole + 1 - prompt_length), budget_.interval);
  const Tokens first = prompt_length + intervals * budget_.interval;
  return first < prompt_length + limit - 1 ? first : all_tokens;
}

Tokens RetentionPlan::longest_hit(Tokens first) const {
  if (first == all_tokens) return all_tokens;
  if (signals_.attention_sums || signals_.hidden_states || signals_.query_moments) return 0;
  return first - std::max<Tokens>(1, signals_.recent_queries);
}

/// Room grows between two compactions, and no whole interval takes less than the one before it.
Tokens RetentionPlan::peak_when_compacted(Tokens first, Tokens compacted_at, Tokens total) const {
  const Tokens next = next_compaction(first, compacted_at);
  const Tokens before_next = room(first, compacted_at, std::clamp(total, compacted_at, next));
  if (total <= next) return before_next;
  const Tokens last = next + (total - 1 - next) / budget_.interval * budget_.interval;
  const Tokens before_last = last == next ? 0 : room(first, last - budget_.interval, last);
  return std::max({before_next, before_last, room(first, last, total)});
}

Tokens RetentionPlan::kept(Tokens compacted_at) const {
  Tokens sum = 0;
  for (int layer = 0; layer < layers_; ++layer) {
    sum += std::min(budget_.of_layer(layer), compacted_at);
  }
  return sum;
}

std::int64_t RetentionPlan::kv_pages(Tokens compacted_at, Tokens total) const {
  const int heads = attention_.kv_heads;
  std::int64_t pages = 0;
  for (const std::vector<int>& group : frame_groups_) {
    std::int64_t frames = 0;
    for (const int layer : group) {
      const Tokens mean = std::min(budget_.of_layer(layer), compacted_at) + total - compacted_at;
      // However heads share a budget, at worst each has one token in its last frame.
      const bool uneven = budget_.heads_share && budget_.of_layer(layer) < compacted_at;
      frames += uneven ? heads * (mean + block_size_ - 1) / block_size_ : heads * ceil_div(mean, block_size_);
    }
    pages = std::max(pages, ceil_div(frames, std::ssize(group) * heads));
  }
  return pages;
}

std::int64_t RetentionPlan::signal_pages(Tokens compacted_at, Tokens total) const {
  constexpr Bytes float_bytes = sizeof(float);
  const Tokens fresh = total - compacted_at;
  const Tokens in_heads = attention_.kv_heads * (kept(compacted_at) + layers_ * fresh);
  const Bytes query_bytes = float_bytes * layers_ * attention_.query_width();
  Bytes bytes = signals_.recent_queries * query_bytes;
  if (signals_.query_moments) bytes += (attention_.head_size + 1) * query_bytes;
  if (signals_.attention_sums) bytes += in_heads * Bytes{sizeof(std::uint64_t)};
  if (signals_.own_scores) bytes += in_heads * float_bytes;
  if (signals_.hidden_states) bytes += fresh * layers_ * hidden_ * float_bytes;
  return ceil_div(bytes, page_);
}

}  // namespace serve::detail
