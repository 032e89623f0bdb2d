#pragma once
// Threads that last as long as a back end, since a step has hundreds of parallel loops of some microseconds each.

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace serve::detail {

/// Each thread starts on its own contiguous share of a loop, so that it reads memory as one stream, and then helps
/// with the others' shares. A loop waits only for threads that have joined it: one that is asleep or has no core
/// delays nothing.
class ThreadPool {
 public:
  /// The caller counts as one of the threads.
  explicit ThreadPool(int threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int size() const { return static_cast<int>(shares_.size()); }

  /// Calls `body(task, thread)` for each task in [0, tasks), and returns when all are done. The caller is thread 0.
  /// If a call throws, tasks not yet begun may be dropped, and the first exception is thrown here. Loops do not nest.
  template <class Body>
  void for_each(int tasks, const Body& body) {
    run(tasks, &body,
        [](const void* erased, int task, int thread) { (*static_cast<const Body*>(erased))(task, thread); });
  }

 private:
  using Call = void (*)(const void* body, int task, int thread);

  struct alignas(64) Share {
    std::atomic<int> next = 0;
    int end = 0;
  };

  void run(int tasks, const void* body, Call call);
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
