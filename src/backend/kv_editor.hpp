#pragma once
// Reads and moves single tokens in a KvStore, whose codecs' tiles must not span tokens.

#include <functional>

#include <serve/engine/backend.hpp>

#include "kernels/kv_store.hpp"
#include "src/support/thread_pool.hpp"

namespace serve::detail {

class HostKvEditor final : public KvEditor {
 public:
  HostKvEditor(const KvStore& store, ThreadPool& threads, const PageTable& table,
               std::function<void(const Vacated&)> vacate)
      : store_(store), threads_(threads), table_(table), vacate_(std::move(vacate)) {}

  void read(int lane, KvHalf half, Tokens count, float* rows) const override;
  void rewrite(std::span<const std::vector<int>> kept, const PageTable& to, const Vacated& vacated) override;

 private:
  const KvStore& store_;
  ThreadPool& threads_;
  PageTable table_;
  std::function<void(const Vacated&)> vacate_;
};

}  // namespace serve::detail
