#include "src/backend/cuda/watcher.hpp"

#include <algorithm>
#include <cstring>

namespace serve::detail::gpu {

Watcher::Watcher(const ModelShape& shape)
    : shape_(shape.attention()),
      layers_(shape.attention_layers()),
      query_bytes_(shape_.query_width() * (shape_.gated ? 2 : 1) * Bytes{sizeof(BFloat16)}),
      hidden_bytes_(shape.hidden * Bytes{sizeof(float)}) {}

void Watcher::begin_step(Stream& stream, const Batch& batch) {
  watched_.clear();
  sum_bytes_ = 0;
  int first_row = 0;
  for (const Segment& segment : batch.segments) {
    if (const Watch* watch = segment.watch) {
      const Tokens end = segment.start + segment.count;
      const auto rows = [&](Tokens from) { return static_cast<int>(std::clamp<Tokens>(end - from, 0, segment.count)); };
      const int keys = watch->attention.empty() ? 0 : static_cast<int>(end - segment.kv.dropped);
      watched_.push_back({&segment, first_row, rows(watch->queries.from), rows(watch->hidden.from), keys, sum_bytes_});
      sum_bytes_ += std::ssize(watch->attention) * keys * Bytes{sizeof(std::uint64_t)};
    }
    first_row += static_cast<int>(segment.count);
  }
  Bytes size = sum_bytes_;
  for (Watched& watched : watched_) {
    watched.queries = std::exchange(size, size + layers_ * query_bytes_ * watched.query_rows);
    watched.hidden = std::exchange(size, size + layers_ * hidden_bytes_ * watched.hidden_rows);
  }
  if (size > staged_.size()) staged_ = Memory::pinned(size + size / 2);
  if (sum_bytes_ > sums_.size()) sums_ = Memory::on_device(sum_bytes_ + sum_bytes_ / 2);
  if (sum_bytes_ > 0) stream.zero(sums_.data(), sum_bytes_);
}

Watcher::Sums Watcher::sums_of(const Segment& segment) const {
  if (segment.watch == nullptr || segment.watch->attention.empty()) return {};
  const Watched& watched = *std::ranges::lower_bound(watched_, &segment, {}, &Watched::segment);
  return {reinterpret_cast<unsigned long long*>(sums_.data() + watched.sums), watched.head_stride};
}

void Watcher::copy_rows(Stream& stream, int attention_layer, Activations queries, RowView<float> residual) const {
  for (const Watched& watched : watched_) {
    const int end_row = watched.first_row + static_cast<int>(watched.segment->count);
    const auto copy = [&]<class T>(Bytes offset, RowView<T> from, Bytes width, int rows) {
      if (rows == 0) return;
      stream.copy_rows(staged_.data() + offset + width * rows * attention_layer, width, from[end_row - rows],
                       from.stride * Bytes{sizeof(T)}, width, rows);
    };
    copy(watched.queries, queries, query_bytes_, watched.query_rows);
    copy(watched.hidden, residual, hidden_bytes_, watched.hidden_rows);
  }
}

void Watcher::copy_sums(Stream& stream) const {
  if (sum_bytes_ > 0) stream.copy(staged_.data(), sums_.data(), sum_bytes_);
}

void Watcher::deliver() const {
  for (const Watched& watched : watched_) {
    const Segment& segment = *watched.segment;
    const auto* sums = reinterpret_cast<const std::uint64_t*>(staged_.data() + watched.sums);
    for (int layer_head = 0; layer_head < std::ssize(segment.watch->attention);
         ++layer_head, sums += watched.head_stride) {
      std::uint64_t* totals = segment.watch->attention[layer_head];
      std::transform(sums, sums + segment.kv.index_of(layer_head, segment.start + segment.count), totals, totals,
                     std::plus{});
    }
    for (int layer = 0; layer < layers_; ++layer) {
      deliver_rows(watched, layer);
    }
  }
}

void Watcher::deliver_rows(const Watched& watched, int attention_layer) const {
  const Watch& watch = *watched.segment->watch;
  const Tokens end = watched.segment->start + watched.segment->count;
  const std::byte* row = staged_.data() + watched.queries + query_bytes_ * watched.query_rows * attention_layer;
  for (Tokens position = end - watched.query_rows; position < end; ++position, row += query_bytes_) {
    for (int head = 0; head < shape_.query_heads; ++head) {
      const auto* query = reinterpret_cast<const BFloat16*>(row) + head * shape_.head_size * (shape_.gated ? 2 : 1);
      std::transform(query, query + shape_.head_size,
                     watch.queries.at(attention_layer, position) + head * shape_.head_size,
                     [](BFloat16 value) { return value.value(); });
    }
  }
  row = staged_.data() + watched.hidden + hidden_bytes_ * watched.hidden_rows * attention_layer;
  for (Tokens position = end - watched.hidden_rows; position < end; ++position, row += hidden_bytes_) {
    std::memcpy(watch.hidden.at(attention_layer, position), row, hidden_bytes_);
  }
}

}  // namespace serve::detail::gpu
