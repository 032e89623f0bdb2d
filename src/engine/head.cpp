// What a KV eviction policy sees of a compaction.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include <fmt/format.h>

#include <serve/core/random.hpp>
#include <serve/policy/by_score.hpp>

#include "src/engine/compactor.hpp"

namespace serve {
namespace {

std::vector<float> norms_of(const Head& head, const KvScorer* scorer, const KvScorer::Rows& rows) {
  std::vector<float> norms;
  if (scorer != nullptr) {
    norms = scorer->squared_norms(rows);
    std::ranges::transform(norms, norms.begin(), [](float square) { return std::sqrt(square); });
    return norms;
  }
  const FloatMatrix matrix = rows.half == KvHalf::keys ? head.keys() : head.values();
  for (int token = 0; token < matrix.height(); ++token) {
    norms.push_back(row_norm(matrix, token));
  }
  return norms;
}

/// How many tokens each row of the recent queries sees.
std::vector<int> tokens_seen(const Head& head, int queries) {
  const int window = queries / head.group();
  std::vector<int> seen(queries);
  for (int query = 0; query < queries; ++query) {
    const Tokens position = head.request().computed - window + query % window;
    seen[query] = static_cast<int>(std::ranges::upper_bound(head.positions(), position) - head.positions().begin());
  }
  return seen;
}

}  // namespace

void Selection::keep(const Head& head, std::vector<int> tokens) {
  std::ranges::sort(tokens);
  if (!tokens.empty() && (tokens.front() < 0 || tokens.back() >= head.size())) {
    compaction_->break_rule(fmt::format("kept a token that is not among a head's {}", head.size()));
  }
  if (std::ranges::adjacent_find(tokens) != tokens.end()) compaction_->break_rule("kept a token twice");
  compaction_->survivors[head.layer() * heads_.size() + head.number()] = std::move(tokens);
}

std::vector<std::uint64_t> Selection::cutoffs(std::span<const std::vector<std::uint64_t>> lists, Tokens count) const {
  if (count <= 0) return std::vector(lists.size(), std::numeric_limits<std::uint64_t>::max());
  if (const KvScorer* scorer = compaction_->kv.scorer()) return scorer->cutoffs(lists, count);
  std::vector<std::uint64_t> bounds;
  for (std::vector<std::uint64_t> ranks : lists) {
    const bool has_enough = std::ssize(ranks) >= count;
    if (has_enough) std::ranges::nth_element(ranks, ranks.begin() + count - 1, std::greater());
    bounds.push_back(has_enough ? ranks[count - 1] : 0);
  }
  return bounds;
}

void Selection::fail(const std::string& rule) const { compaction_->break_rule(rule); }

const Request& Head::request() const { return compaction_->sequence; }
int Head::layer() const { return layer_head_ / compaction_->plan.attention().kv_heads; }
int Head::number() const { return layer_head_ % compaction_->plan.attention().kv_heads; }
int Head::group() const { return compaction_->plan.attention().query_heads / compaction_->plan.attention().kv_heads; }
int Head::width() const { return compaction_->plan.attention().head_size; }
Tokens Head::budget() const { return compaction_->plan.budget().of_layer(layer()); }
std::uint64_t Head::seed() const {
  return random_bits(random_bits(~compaction_->seed, request().computed), layer_head_);
}

std::span<const std::int32_t> Head::positions() const { return compaction_->record.tokens.positions(layer_head_); }
std::span<const TokenId> Head::text() const { return std::span(compaction_->sequence.text).first(request().computed); }
std::span<const float> Head::rotary_frequencies() const { return compaction_->plan.frequencies(); }

FloatMatrix Head::keys() const {
  FloatMatrix rows(size(), width());
  compaction_->kv.read(layer_head_, KvHalf::keys, size(), rows[0]);
  return rows;
}

FloatMatrix Head::values() const {
  FloatMatrix rows(size(), width());
  compaction_->kv.read(layer_head_, KvHalf::values, size(), rows[0]);
  return rows;
}

std::vector<float> Head::key_norms() const {
  return norms_of(*this, compaction_->kv.scorer(), {layer_head_, KvHalf::keys, size()});
}

std::vector<float> Head::value_norms() const {
  return norms_of(*this, compaction_->kv.scorer(), {layer_head_, KvHalf::values, size()});
}

std::vector<float> Head::sum_of_keys(std::span<const float> weights) const {
  if (std::ssize(weights) != size()) {
    compaction_->break_rule(fmt::format("gave sum_of_keys() {} weights for {} tokens", weights.size(), size()));
  }
  if (const KvScorer* scorer = compaction_->kv.scorer()) {
    return scorer->weighted_sum({layer_head_, KvHalf::keys, size()}, weights);
  }
  const FloatMatrix rows = keys();
  std::vector<float> sum(width());
  for (int token = 0; token < rows.height(); ++token) {
    for (int i = 0; i < rows.width(); ++i) {
      sum[i] += weights[token] * rows[token][i];
    }
  }
  return sum;
}

std::vector<float> Head::project_keys(std::span<const float> linear, const FloatMatrix& quadratic) const {
  const bool has_square = quadratic.height() > 0;
  if (std::ssize(linear) != width() ||
      (has_square && (quadratic.height() != width() || quadratic.width() != width()))) {
    compaction_->break_rule(fmt::format("gave project_keys() another size than that of a key, {}", width()));
  }
  if (const KvScorer* scorer = compaction_->kv.scorer()) {
    return scorer->projections({layer_head_, KvHalf::keys, size()}, linear, quadratic);
  }
  const FloatMatrix rows = keys();
  const FloatMatrix spread(has_square ? size() : 0, width());
  if (has_square) add_product(rows, quadratic, spread);
  std::vector<float> results(size());
  for (int token = 0; token < rows.height(); ++token) {
    const auto dot = [&](const float* other) {
      return std::inner_product(other, other + rows.width(), rows[token], 0.0F);
    };
    results[token] = dot(linear.data()) + (has_square ? dot(spread[token]) : 0);
  }
  return results;
}

FloatMatrix Head::recent_queries() const {
  const auto window = static_cast<int>(compaction_->plan.signals().recent_queries);
  compaction_->require_signal(window > 0, "recent_queries");
  FloatMatrix rows(group() * window, width());
  for (int row = 0; row < rows.height(); ++row) {
    const Tokens position = request().computed - window + row % window;
    const int query_head = number() * group() + row / window;
    std::copy_n(compaction_->record.signals.recent_query(layer(), query_head, position), rows.width(), rows[row]);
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
  const std::vector<int> seen = tokens_seen(*this, queries.height());
  for (int query = 0; query < weights.height(); ++query) {
    float* unseen = weights[query] + seen[query];
    softmax({weights[query], unseen});
    std::fill(unseen, weights[query] + weights.width(), 0.0F);
  }
  return weights;
}

std::vector<float> Head::recent_attention_sums() const {
  if (const KvScorer* scorer = compaction_->kv.scorer()) {
    const FloatMatrix queries = recent_queries();
    const float scale = 1 / std::sqrt(static_cast<float>(width()));
    for (float& value : std::span(queries[0], queries[queries.height()])) {
      value *= scale;
    }
    return scorer->attention_sums({layer_head_, KvHalf::keys, size()}, queries, tokens_seen(*this, queries.height()));
  }
  const FloatMatrix weights = recent_attention();
  std::vector<float> sums(size());
  for (int query = 0; query < weights.height(); ++query) {
    std::transform(sums.begin(), sums.end(), weights[query], sums.begin(), std::plus{});
  }
  return sums;
}

QueryMoments Head::query_moments(int member) const {
  compaction_->require_signal(compaction_->plan.signals().query_moments, "query_moments");
  if (member < 0 || member >= group()) {
    compaction_->break_rule(fmt::format("asked for query head {} of a group of {}", member, group()));
  }
  return compaction_->record.signals.moments(layer(), number() * group() + member);
}

std::vector<float> Head::attention_sums() const {
  compaction_->require_signal(compaction_->plan.signals().attention_sums, "attention_sums");
  std::vector<float> sums;
  for (const std::uint64_t sum : compaction_->record.signals.attention(layer_head_)) {
    sums.push_back(static_cast<float>(sum) / Watch::full_weight);
  }
  return sums;
}

FloatMatrix Head::hidden_states() const {
  compaction_->require_signal(compaction_->plan.signals().hidden_states, "hidden_states");
  return compaction_->record.signals.hidden_states(layer());
}

std::span<float> Head::own_scores() const {
  compaction_->require_signal(compaction_->plan.signals().own_scores, "own_scores");
  return compaction_->record.signals.own_scores(layer_head_, size());
}

}  // namespace serve
