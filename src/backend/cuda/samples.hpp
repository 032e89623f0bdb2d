#pragma once

#include <optional>
#include <vector>

#include <serve/core/batch.hpp>
#include <serve/core/threads.hpp>

#include "kernels/cuda/runtime.hpp"
#include "kernels/cuda/views.hpp"

namespace serve::detail::gpu {

/// One step's samples on their way to the host, one for each row of logits. The batch need not outlive expect().
class Samples {
 public:
  explicit Samples(int vocabulary) : vocabulary_(vocabulary) {}

  /// While the device is idle. It keeps the tokens that it has.
  void reserve(int rows);
  /// Enqueues the copy of the tokens that the batch's kernels leave in `drawn`.
  void expect(Stream& stream, const Batch& batch, const TokenId* drawn);
  void forget() { orders_.clear(); }

  /// For later kernels. A forced token is not among them.
  const TokenId* drawn() const { return tokens_.data<TokenId>(); }
  bool needs_logits() const;
  /// Waits for the copy, and so for all that was enqueued before it.
  std::span<Sample> collect(Stream& stream, Threads& threads, RowView<float> logits);

 private:
  struct Order {
    std::optional<TokenId> forced;
    std::optional<int> logprobs;
  };

  void list_logprobs(Stream& stream, Threads& threads, RowView<float> logits);

  int vocabulary_;
  std::vector<Order> orders_;
  Memory tokens_;
  Event copied_;
  std::vector<Sample> samples_;
  Memory host_logits_;
};

}  // namespace serve::detail::gpu
