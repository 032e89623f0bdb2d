#pragma once

#include <mutex>

#include "kernels/cuda/compaction_kernels.hpp"
#include "src/backend/cuda/pool.hpp"

namespace serve::detail::gpu {

/// Scores and compacts a sequence's keys and values on the device. The host gets them only if a policy asks for the
/// rows themselves. kv_scorer.cpp has the scoring.
class DeviceKvEditor final : public KvEditor, KvScorer {
 public:
  /// Pinned memory that is kept from one editor to the next, and grows as it must.
  struct Staging {
    Memory tables;
    Memory tokens;
    Memory operands;

    static std::byte* room(Memory& memory, Bytes size) {
      if (memory.size() < size) memory = Memory::pinned(size + size / 2);
      return memory.data();
    }
  };

  /// Survivors wait in `idle`, which is on the device, or in the staging if that is too small.
  DeviceKvEditor(Pool& pool, Stream& stream, Threads& threads, std::span<std::byte> idle, Staging& staging,
                 const PageTable& table)
      : pool_(pool), stream_(stream), threads_(threads), idle_(idle), staging_(staging), table_(table) {}

  Threads& threads() const override { return threads_; }
  void read(int layer_head, KvHalf half, Tokens count, float* rows) const override;
  const KvScorer* scorer() const override { return this; }
  void rewrite(std::span<const std::vector<int>> kept, const PageTable& to, const Vacated& vacated) override;

 private:
  /// The keys or the values of one KV head.
  struct Part {
    int layer_head;
    KvHalf half;
    int count;
    std::span<const int> indices;  ///< Empty for the first `count`.
  };

  class Calculation;

  std::vector<float> squared_norms(const Rows& rows) const override;
  std::vector<float> weighted_sum(const Rows& rows, std::span<const float> weights) const override;
  std::vector<float> projections(const Rows& rows, std::span<const float> linear,
                                 const FloatMatrix& quadratic) const override;
  std::vector<float> attention_sums(const Rows& rows, const FloatMatrix& queries,
                                    std::span<const int> seen) const override;
  std::vector<std::uint64_t> cutoffs(std::span<const std::vector<std::uint64_t>> lists, Tokens count) const override;

  /// On the device if it fits there.
  std::byte* scratch(Bytes size) const {
    return size <= std::ssize(idle_) ? idle_.data() : Staging::room(staging_.tokens, size);
  }
  int token_bytes(const Part& part) const;
  /// In whole 16-byte words, so that the next part starts on one.
  Bytes packed_bytes(const Part& part) const;
  /// The parts lie one after another in `packed`. It returns when it is done.
  void move(TokenMoves::Direction direction, std::span<const Part> parts, const PageTable& table,
            std::byte* packed) const;

  Pool& pool_;
  Stream& stream_;
  Threads& threads_;
  std::span<std::byte> idle_;
  Staging& staging_;
  PageTable table_;
  mutable std::mutex staging_mutex_;
};

}  // namespace serve::detail::gpu
