#include "src/engine/retention_record.hpp"

#include <algorithm>
#include <unordered_map>

#include <serve/model/rotary.hpp>

namespace serve::detail {

KeptTokens::KeptTokens(const RetentionPlan& plan)
    : plan_(&plan),
      positions_(plan.layer_heads()),
      frames_(plan.layer_heads()),
      tables_(plan.layer_heads()),
      dealt_(plan.frame_groups().size()) {}

PageTable KeptTokens::table(std::span<const PageId> pages, Tokens total) {
  const Tokens block_size = plan_->block_size();
  const Tokens fewest_dropped = std::ranges::min(tables_, {}, &HeadTable::dropped).dropped;
  if (even_) return {.pages = pages.first(ceil_div(total - fewest_dropped, block_size)), .dropped = fewest_dropped};

  const int heads = plan_->attention().kv_heads;
  std::int64_t pages_used = 0;
  for (std::size_t index = 0; index < dealt_.size(); ++index) {
    const std::vector<int>& layers = plan_->frame_groups()[index];
    const std::int64_t in_a_page = std::ssize(layers) * heads;
    const auto number_of_head = [&](std::int64_t i) { return layers[i / heads] * heads + static_cast<int>(i % heads); };
    std::int64_t& dealt = dealt_[index];
    for (std::int64_t i = 0; i < in_a_page; ++i) {
      std::vector<Frame>& frames = frames_[number_of_head(i)];
      HeadTable& layer_head = tables_[number_of_head(i)];
      for (; std::ssize(frames) * block_size < total - layer_head.dropped; ++dealt) {
        frames.push_back({pages[dealt / in_a_page], number_of_head(dealt % in_a_page)});
      }
      layer_head.frames = frames;
    }
    pages_used = std::max(pages_used, ceil_div(dealt, in_a_page));
  }
  return {pages.first(pages_used), tables_, fewest_dropped};
}

void KeptTokens::move_frames(std::span<const PageId> from, std::span<const PageId> to) {
  std::unordered_map<PageId, PageId> moved;
  for (std::size_t page = 0; page < std::min(from.size(), to.size()); ++page) {
    moved[from[page]] = to[page];
  }
  for (std::vector<Frame>& frames : frames_) {
    for (Frame& frame : frames) {
      frame.page = moved.at(frame.page);
    }
  }
}

void KeptTokens::list_up_to(Tokens total) {
  for (std::vector<std::int32_t>& positions : positions_) {
    for (Tokens position = listed_; position < total; ++position) {
      positions.push_back(static_cast<std::int32_t>(position));
    }
  }
  listed_ = total;
}

KeptTokens KeptTokens::compacted(const Survivors& survivors) const {
  KeptTokens result(*plan_);
  result.listed_ = listed_;
  for (int layer_head = 0; layer_head < plan_->layer_heads(); ++layer_head) {
    result.positions_[layer_head] = picked(positions_[layer_head], survivors[layer_head]);
    result.tables_[layer_head].dropped = listed_ - std::ssize(survivors[layer_head]);
    result.even_ = result.even_ && survivors[layer_head].size() == survivors.front().size();
  }
  return result;
}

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
      attention_(plan.signals().attention_sums ? plan.layer_heads() : 0),
      own_scores_(plan.signals().own_scores ? plan.layer_heads() : 0) {
  if (!plan.signals().query_moments) return;
  means_ = FloatMatrix(plan.layers() * plan.attention().query_heads, plan.attention().head_size);
  scatters_ = FloatMatrix(row_floats_, plan.attention().head_size);
}

const Watch* SignalLog::watch(const Segment& segment, Tokens next_compaction) {
  const Signals& signals = plan_->signals();
  const Tokens end = segment.start + segment.count;
  watch_ = {};
  Tokens from = next_compaction - signals.recent_queries;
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
  for (int layer_head = 0; layer_head < std::ssize(attention_); ++layer_head) {
    attention_[layer_head].resize(segment.kv.index_of(layer_head, end));
    watch_.attention.push_back(attention_[layer_head].data());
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
  for (std::size_t layer_head = 0; layer_head < attention_.size(); ++layer_head) {
    attention_[layer_head] = picked(attention_[layer_head], survivors[layer_head]);
  }
  for (int layer_head = 0; layer_head < std::ssize(own_scores_); ++layer_head) {
    if (!survivors[layer_head].empty()) own_scores(layer_head, survivors[layer_head].back() + 1);
    own_scores_[layer_head] = picked(own_scores_[layer_head], survivors[layer_head]);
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

std::span<float> SignalLog::own_scores(int layer_head, int tokens) {
  if (std::ssize(own_scores_[layer_head]) < tokens) own_scores_[layer_head].resize(tokens);
  return own_scores_[layer_head];
}

}  // namespace serve::detail
