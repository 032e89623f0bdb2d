#include "src/engine/signal_log.hpp"

#include <algorithm>

#include <serve/model/rotary.hpp>

namespace serve::detail {
namespace {

/// Welford's update, which stays accurate where the mean is far larger than the spread. It is for query number `count`.
void add_query(const float* query, Tokens count, float* mean, const FloatMatrix& scatter, float* deviation) {
  const int size = scatter.width();
  const float share = 1 / static_cast<float>(count);
  for (int i = 0; i < size; ++i) {
    deviation[i] = query[i] - mean[i];
    mean[i] += deviation[i] * share;
  }
  for (int row = 0; row < size; ++row) {
    const float factor = deviation[row] * (1 - share);
    float* sums = scatter[row];
    for (int i = 0; i <= row; ++i) {
      sums[i] += factor * deviation[i];
    }
  }
}

void turn_back(const std::vector<float>& angles, float* head) {
  const std::size_t pairs = angles.size() / 2;
  for (std::size_t i = 0; i < pairs; ++i) {
    const float low = head[i];
    const float high = head[pairs + i];
    head[i] = low * angles[i] + high * angles[pairs + i];
    head[pairs + i] = high * angles[i] - low * angles[pairs + i];
  }
}

}  // namespace

SignalLog::SignalLog(const RetentionPlan& plan)
    : plan_(&plan),
      row_floats_(plan.layers() * plan.attention().query_width()),
      recent_queries_(plan.signals().recent_queries * row_floats_),
      attention_(plan.signals().attention_sums ? plan.lanes() : 0),
      own_scores_(plan.signals().own_scores ? plan.lanes() : 0) {
  if (!plan.signals().query_moments) return;
  means_ = FloatMatrix(plan.layers() * plan.attention().query_heads, plan.attention().head_size);
  scatters_ = FloatMatrix(row_floats_, plan.attention().head_size);
}

const Watch* SignalLog::watch(const Segment& segment, Tokens next_thinning) {
  const Signals& signals = plan_->signals();
  const Tokens end = segment.start + segment.count;
  watch_ = {};
  Tokens from = next_thinning - signals.recent_queries;
  if (signals.query_moments) from = std::min(from, signals.moments_from);
  from = std::max(from, segment.start);
  if (from < end) {
    step_queries_.resize((end - from) * row_floats_);
    watch_.queries = {from, step_queries_.data(), plan_->layers(), plan_->attention().query_width()};
  }
  if (signals.hidden_states) {
    const std::size_t earlier = hidden_.size();
    hidden_.resize(earlier + segment.count * plan_->layers() * plan_->hidden());
    watch_.hidden = {segment.start, &hidden_[earlier], plan_->layers(), plan_->hidden()};
  }
  for (int lane = 0; lane < std::ssize(attention_); ++lane) {
    attention_[lane].resize(segment.kv.index_of(lane, end));
    watch_.attention.push_back(attention_[lane].data());
  }
  return from < end || signals.hidden_states || signals.attention_sums ? &watch_ : nullptr;
}

void SignalLog::take_in(Tokens total) {
  const Signals& signals = plan_->signals();
  const WatchedRows& queries = watch_.queries;
  for (Tokens position = std::max(queries.from, total - signals.recent_queries); position < total; ++position) {
    std::copy_n(queries.at(0, position), row_floats_,
                &recent_queries_[position % signals.recent_queries * row_floats_]);
  }
  if (signals.query_moments) add_to_moments(std::max(queries.from, signals.moments_from), total);
  step_queries_ = std::vector<float>();
}

void SignalLog::add_to_moments(Tokens first, Tokens end) {
  const int size = plan_->attention().head_size;
  const Rotary rotary(plan_->attention());
  std::vector<float> angles(plan_->attention().rotary_size);
  for (Tokens position = first; position < end; ++position) {
    rotary.angles(position, angles.data());
    for (int head = 0; head < means_.height(); ++head) {
      turn_back(angles, watch_.queries.at(0, position) + head * size);
    }
  }
  // A head at a time, so that its square stays in the cache.
  std::vector<float> deviation(size);
  for (int head = 0; head < means_.height(); ++head) {
    const FloatMatrix scatter = scatters_.rows(head * size, size);
    for (Tokens position = first; position < end; ++position) {
      add_query(watch_.queries.at(0, position) + head * size, counted_ + position - first + 1, means_[head], scatter,
                deviation.data());
    }
  }
  counted_ += std::max<Tokens>(0, end - first);
}

void SignalLog::thin(const Survivors& survivors) {
  hidden_ = std::vector<float>();
  for (std::size_t lane = 0; lane < attention_.size(); ++lane) {
    attention_[lane] = picked(attention_[lane], survivors[lane]);
  }
  for (int lane = 0; lane < std::ssize(own_scores_); ++lane) {
    if (!survivors[lane].empty()) own_scores(lane, survivors[lane].back() + 1);
    own_scores_[lane] = picked(own_scores_[lane], survivors[lane]);
  }
}

const float* SignalLog::recent_query(int layer, int query_head, Tokens position) const {
  const AttentionShape& shape = plan_->attention();
  const Tokens row = position % plan_->signals().recent_queries;
  return &recent_queries_[row * row_floats_ + layer * shape.query_width() + query_head * shape.head_size];
}

QueryMoments SignalLog::moments(int layer, int query_head) const {
  const int size = means_.width();
  const int head = layer * plan_->attention().query_heads + query_head;
  const auto count = static_cast<float>(std::max<Tokens>(counted_, 1));
  const FloatMatrix covariance(size, size);
  for (int row = 0; row < size; ++row) {
    for (int column = 0; column <= row; ++column) {
      covariance[row][column] = covariance[column][row] = scatters_[head * size + row][column] / count;
    }
  }
  return {{means_[head], means_[head] + size}, covariance};
}

FloatMatrix SignalLog::hidden_states(int layer) const {
  const int width = plan_->hidden();
  FloatMatrix rows(static_cast<int>(std::ssize(hidden_) / plan_->layers() / width), width);
  for (int row = 0; row < rows.height(); ++row) {
    std::copy_n(&hidden_[(Tokens{row} * plan_->layers() + layer) * width], width, rows[row]);
  }
  return rows;
}

std::span<float> SignalLog::own_scores(int lane, int tokens) {
  if (std::ssize(own_scores_[lane]) < tokens) own_scores_[lane].resize(tokens);
  return own_scores_[lane];
}

}  // namespace serve::detail
