#include "src/backend/cuda/samples.hpp"

#include <algorithm>

#include "kernels/cuda/sampling_kernels.hpp"
#include "src/backend/sampler.hpp"

namespace serve::detail::gpu {

void Samples::reserve(int rows) {
  const Bytes size = rows * Bytes{sizeof(TokenId)};
  if (size <= tokens_.size()) return;
  const Memory old = std::exchange(tokens_, Memory::pinned(size));
  std::copy_n(old.data(), old.size(), tokens_.data());
}

void Samples::expect(Stream& stream, const Batch& batch, const TokenId* drawn) {
  orders_.clear();
  for (const Segment& segment : batch.segments) {
    const SampleOrder& order = segment.order;
    for (Tokens drafts = 0; order.sampling != nullptr && drafts <= segment.drafts; ++drafts) {
      orders_.push_back({forced_token(order, order.generated.size() + drafts, vocabulary_), order.sampling->logprobs});
    }
  }
  if (!orders_.empty()) stream.copy(tokens_.data(), drawn, std::ssize(orders_) * Bytes{sizeof(TokenId)});
  copied_.record(stream);
}

bool Samples::needs_logits() const {
  return std::ranges::any_of(orders_, [](const Order& order) { return order.logprobs.has_value(); });
}

std::span<Sample> Samples::collect(Stream& stream, Threads& threads, RowView<float> logits) {
  copied_.wait();
  samples_.clear();
  for (const TokenId* token = drawn(); const Order& order : orders_) {
    if (*token == damaged_logits) refuse_logits();
    samples_.push_back({order.forced.value_or(*token)});
    ++token;
  }
  if (needs_logits()) list_logprobs(stream, threads, logits);
  forget();
  return samples_;
}

/// A request may ask for the whole vocabulary's log-probabilities, in order, so the host makes them from the logits.
void Samples::list_logprobs(Stream& stream, Threads& threads, RowView<float> logits) {
  std::vector<int> rows;
  for (int row = 0; row < std::ssize(orders_); ++row) {
    if (orders_[row].logprobs) rows.push_back(row);
  }
  const Bytes row_bytes = vocabulary_ * Bytes{sizeof(float)};
  if (host_logits_.size() == 0) host_logits_ = Memory::pinned(threads.size() * row_bytes);
  const RowView<float> copies{host_logits_.data<float>(), vocabulary_};
  for (std::span<const int> left = rows; !left.empty();) {
    const int count = std::min(threads.size(), static_cast<int>(left.size()));
    for (int i = 0; i < count; ++i) {
      stream.copy(copies[i], logits[left[i]], row_bytes);
    }
    stream.finish();
    threads.for_each(count, [&](int i, int) {
      add_logprobs({copies[i], copies[i] + vocabulary_}, orders_[left[i]].logprobs.value_or(0), samples_[left[i]]);
    });
    left = left.subspan(count);
  }
}

}  // namespace serve::detail::gpu
