#include "src/support/thread_pool.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

namespace serve::detail {
namespace {

/// Long enough to bridge the engine's work between two steps.
constexpr std::chrono::microseconds patience{500};

/// Spins for a few microseconds, and then offers the core to whichever thread is being waited for.
template <class Condition>
bool spin_briefly(const Condition& holds) {
  for (int spin = 0; spin < 256; ++spin) {
    if (holds()) return true;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
  }
  std::this_thread::yield();
  return holds();
}

}  // namespace

ThreadPool::ThreadPool(int threads) : Threads(threads), shares_(std::max(threads, 1)) {
  try {
    for (int thread = 1; thread < size(); ++thread) {
      workers_.emplace_back([this, thread] { work(thread); });
    }
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  ++loops_;
  wake_sleepers();
  for (std::thread& worker : workers_) {
    worker.join();
  }
}

void ThreadPool::run(int tasks, const void* body, Call call) {
  if (tasks <= 1 || workers_.empty()) {
    for (int task = 0; task < tasks; ++task) {
      call(body, task, 0);
    }
    return;
  }
  body_ = body;
  call_ = call;
  for (int thread = 0; thread < size(); ++thread) {
    shares_[thread].next.store(static_cast<int>(std::int64_t{tasks} * thread / size()), std::memory_order_relaxed);
    shares_[thread].end = static_cast<int>(std::int64_t{tasks} * (thread + 1) / size());
  }
  open_ = true;
  ++loops_;
  wake_sleepers();
  take_tasks(0);
  // A worker counts itself in before it looks at `open_`, so either it sees the loop closed or it is waited for.
  open_ = false;
  while (!spin_briefly([this] { return joined_ == 0; })) {
  }
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ThreadPool::take_tasks(int thread) {
  try {
    for (int offset = 0; offset < size(); ++offset) {
      Share& share = shares_[(thread + offset) % size()];
      // A claim stalls the core's stream of weights, so it takes several tasks while there are many left to balance
      // with.
      for (int left = 0; (left = share.end - share.next.load(std::memory_order_relaxed)) > 0;) {
        const int count = 1 + left / 8;
        const int first = share.next.fetch_add(count, std::memory_order_relaxed);
        for (int task = first; task < std::min(first + count, share.end); ++task) {
          call_(body_, task, thread);
        }
      }
    }
  } catch (...) {
    for (Share& share : shares_) {
      share.next.store(share.end, std::memory_order_relaxed);
    }
    const std::lock_guard lock(mutex_);
    if (!failure_) failure_ = std::current_exception();
  }
}

void ThreadPool::work(int thread) {
  for (std::uint64_t seen = 0;;) {
    await_loop_after(seen);
    seen = loops_;
    if (stopping_) return;
    if (!open_) continue;
    ++joined_;
    if (open_) take_tasks(thread);
    --joined_;
  }
}

void ThreadPool::await_loop_after(std::uint64_t seen) {
  const auto started = [&] { return loops_ != seen; };
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (std::chrono::steady_clock::now() < deadline) {
    if (spin_briefly(started)) return;
  }
  std::unique_lock lock(mutex_);
  ++sleepers_;
  wake_.wait(lock, started);
  --sleepers_;
}

void ThreadPool::wake_sleepers() {
  if (sleepers_ == 0) return;
  const std::lock_guard lock(mutex_);
  wake_.notify_all();
}

}  // namespace serve::detail
