// Selection and Head: what a retention policy sees of a Thinning.

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include <serve/core/random.hpp>
#include <serve/policy/by_score.hpp>

#include "src/engine/thinning.hpp"

namespace serve {

void Selection::keep(const Head& head, std::vector<int> tokens) {
  std::ranges::sort(tokens);
  if (!tokens.empty() && (tokens.front() < 0 || tokens.back() >= head.size())) {
    thinning_->break_rule(fmt::format("kept a token that is not among a head's {}", head.size()));
  }
  if (std::ranges::adjacent_find(tokens) != tokens.end()) thinning_->break_rule("kept a token twice");
  thinning_->survivors[head.layer() * heads_.size() + head.number()] = std::move(tokens);
}

void Selection::fail(const std::string& rule) const { thinning_->break_rule(rule); }

const Request& Head::request() const { return thinning_->sequence; }
int Head::layer() const { return lane_ / thinning_->plan.attention().kv_heads; }
int Head::number() const { return lane_ % thinning_->plan.attention().kv_heads; }
int Head::group() const { return thinning_->plan.attention().query_heads / thinning_->plan.attention().kv_heads; }
Tokens Head::budget() const { return thinning_->plan.budget().of_layer(layer()); }
std::uint64_t Head::seed() const { return random_bits(random_bits(~thinning_->seed, request().computed), lane_); }

std::span<const std::int32_t> Head::positions() const { return thinning_->record.tokens.positions(lane_); }
std::span<const TokenId> Head::text() const { return std::span(thinning_->sequence.text).first(request().computed); }
std::span<const float> Head::rotary_frequencies() const { return thinning_->plan.frequencies(); }

FloatMatrix Head::keys() const {
  FloatMatrix rows(size(), thinning_->plan.attention().head_size);
  thinning_->kv.read(lane_, KvHalf::keys, size(), rows[0]);
  return rows;
}

FloatMatrix Head::values() const {
  FloatMatrix rows(size(), thinning_->plan.attention().head_size);
  thinning_->kv.read(lane_, KvHalf::values, size(), rows[0]);
  return rows;
}

FloatMatrix Head::recent_queries() const {
  const auto window = static_cast<int>(thinning_->plan.signals().recent_queries);
  thinning_->require_signal(window > 0, "recent_queries");
  FloatMatrix rows(group() * window, thinning_->plan.attention().head_size);
  for (int row = 0; row < rows.height(); ++row) {
    const Tokens position = request().computed - window + row % window;
    const int query_head = number() * group() + row / window;
    std::copy_n(thinning_->record.signals.recent_query(layer(), query_head, position), rows.width(), rows[row]);
  }
  return rows;
}

FloatMatrix Head::recent_attention() const {
  const FloatMatrix queries = recent_queries();
  const FloatMatrix rows = keys();
  const FloatMatrix columns(rows.width(), rows.height());
  const float scale = 1 / std::sqrt(static_cast<float>(rows.width()));
  for (int token = 0; token < rows.height(); ++token) {
    for (int i = 0; i < rows.width(); ++i) {
      columns[i][token] = rows[token][i] * scale;
    }
  }
  FloatMatrix weights(queries.height(), rows.height());
  add_product(queries, columns, weights);
  const int window = queries.height() / group();
  for (int query = 0; query < weights.height(); ++query) {
    const Tokens position = request().computed - window + query % window;
    float* unseen = weights[query] + (std::ranges::upper_bound(positions(), position) - positions().begin());
    softmax({weights[query], unseen});
    std::fill(unseen, weights[query] + weights.width(), 0.0F);
  }
  return weights;
}

QueryMoments Head::query_moments(int member) const {
  thinning_->require_signal(thinning_->plan.signals().query_moments, "query_moments");
  if (member < 0 || member >= group()) {
    thinning_->break_rule(fmt::format("asked for query head {} of a group of {}", member, group()));
  }
  return thinning_->record.signals.moments(layer(), number() * group() + member);
}

std::vector<float> Head::attention_sums() const {
  thinning_->require_signal(thinning_->plan.signals().attention_sums, "attention_sums");
  std::vector<float> sums;
  for (const std::uint64_t sum : thinning_->record.signals.attention(lane_)) {
    sums.push_back(static_cast<float>(sum) / Watch::full_weight);
  }
  return sums;
}

FloatMatrix Head::hidden_states() const {
  thinning_->require_signal(thinning_->plan.signals().hidden_states, "hidden_states");
  return thinning_->record.signals.hidden_states(layer());
}

std::span<float> Head::own_scores() const {
  thinning_->require_signal(thinning_->plan.signals().own_scores, "own_scores");
  return thinning_->record.signals.own_scores(lane_, size());
}

}  // namespace serve
