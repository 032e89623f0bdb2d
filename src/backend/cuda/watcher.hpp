#pragma once
// Brings what the segments' Watches ask for from the device to the host.

#include <vector>

#include <serve/core/batch.hpp>
#include <serve/model/shape.hpp>

#include "kernels/cuda/runtime.hpp"
#include "kernels/cuda/views.hpp"

namespace serve::detail::gpu {

/// Its buffers grow to the largest step that it has seen.
class Watcher {
 public:
  /// On the device, by KV head and key.
  struct Sums {
    unsigned long long* data = nullptr;
    int head_stride = 0;
  };

  explicit Watcher(const ModelShape& shape);

  /// The batch must last until deliver().
  void begin_step(Stream& stream, const Batch& batch);
  bool has_work() const { return !watched_.empty(); }
  /// Null unless the segment's Watch asks for them.
  Sums sums_of(const Segment& segment) const;

  /// Once an attention layer has rotated its queries, and before it adds to the residual stream.
  void copy_rows(Stream& stream, int attention_layer, Activations queries, RowView<float> residual) const;
  /// After the last layer.
  void copy_sums(Stream& stream) const;
  /// Once the stream has finished.
  void deliver() const;

 private:
  /// Offsets are into `staged_`. Rows are there by layer and then by token.
  struct Watched {
    const Segment* segment;
    int first_row;
    int query_rows;  ///< The segment's last.
    int hidden_rows;
    int head_stride;
    Bytes sums;
    Bytes queries;
    Bytes hidden;
  };

  void deliver_rows(const Watched& watched, int attention_layer) const;

  AttentionShape shape_;
  int layers_;
  Bytes query_bytes_;  ///< Of a row, with its gates.
  Bytes hidden_bytes_;
  std::vector<Watched> watched_;
  Bytes sum_bytes_ = 0;
  Memory sums_;
  Memory staged_;  ///< On the host: a copy of the sums, and then the rows.
};

}  // namespace serve::detail::gpu
