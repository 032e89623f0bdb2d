#pragma once
// Threads that last as long as a back end, since a step has hundreds of parallel loops of some microseconds each.

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include <serve/core/threads.hpp>

namespace serve::detail {

/// Each thread starts on its own contiguous share of a loop, so that it reads memory as one stream, and then helps
/// with the others' shares. A loop waits only for threads that have joined it: one that is asleep or has no core
/// delays nothing.
class ThreadPool final : public Threads {
 public:
  /// The caller counts as one of the threads.
  explicit ThreadPool(int threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

 private:
  struct alignas(64) Share {
    std::atomic<int> next = 0;
    int end = 0;
  };

  void run(int tasks, const void* body, Call call) override;
  void take_tasks(int thread);
  void work(int thread);
  void await_loop_after(std::uint64_t seen);
  void wake_sleepers();
  void stop();

  std::vector<Share> shares_;
  const void* body_ = nullptr;
  Call call_ = nullptr;
  std::exception_ptr failure_;  ///< Guarded by `mutex_` while a loop is open.

  alignas(64) std::atomic<std::uint64_t> loops_ = 0;  ///< How many have been started.
  std::atomic<bool> open_ = false;                    ///< Workers may join; the members above are then theirs to read.
  std::atomic<bool> stopping_ = false;
  alignas(64) std::atomic<int> joined_ = 0;
  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<std::thread> workers_;
};

}  // namespace serve::detail
