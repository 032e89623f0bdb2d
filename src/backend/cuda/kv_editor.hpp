#pragma once

#include <mutex>

#include "kernels/cuda/compaction_kernels.hpp"
#include "src/backend/cuda/pool.hpp"

namespace serve::detail::gpu {

/// Compacts a sequence's keys and values on the device. The host gets only those that a policy reads to score them.
class DeviceKvEditor final : public KvEditor {
 public:
  /// Pinned memory that is kept from one editor to the next, and grows as it must.
  struct Staging {
    Memory tables;
    Memory tokens;
  };

  /// Survivors wait in `idle`, which is on the device, or in the staging if that is too small.
  DeviceKvEditor(Pool& pool, Stream& stream, Threads& threads, std::span<std::byte> idle, Staging& staging,
                 const PageTable& table)
      : pool_(pool), stream_(stream), threads_(threads), idle_(idle), staging_(staging), table_(table) {}

  Threads& threads() const override { return threads_; }
  void read(int layer_head, KvHalf half, Tokens count, float* rows) const override;
  void rewrite(std::span<const std::vector<int>> kept, const PageTable& to, const Vacated& vacated) override;

 private:
  /// The keys or the values of one KV head.
  struct Part {
    int layer_head;
    KvHalf half;
    int count;
    std::span<const int> indices;  ///< Empty for the first `count`.
  };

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
