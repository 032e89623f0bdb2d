// Runs a stream's kernels block by block, with a fiber for each thread.

#include <algorithm>
#include <numeric>
#include <random>
#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

#include <boost/context/fiber.hpp>

#include "tests/cuda/emulation/emulation.hpp"
#include "tests/cuda/emulation/guarded_memory.hpp"

namespace serve::test::emulation {

Place place;

namespace {

namespace context = boost::context;

constexpr int most_threads = 1024;
/// A block starts ahead of at most so many kernels, which is more than a layer has.
constexpr std::size_t most_in_flight = 10;
constexpr std::size_t stack_bytes = std::size_t{256} << 10;
constexpr std::size_t shared_capacity = std::size_t{256} << 10;

struct Copy {
  void* to;
  const void* from;  ///< Null for zeros.
  std::size_t size;
  int group;
};

struct Thread {
  enum class State { ready, at_instruction, at_barrier, at_wait, ended };

  context::fiber fiber;  ///< It runs one thread after another, as making it takes longer than most threads do.
  State state = State::ended;
  WarpInstruction instruction = nullptr;
  std::vector<Copy> copies;
  int groups = 0;
};

class Multiprocessor;
Multiprocessor* running = nullptr;

/// It holds one kernel at a time.
class Multiprocessor {
 public:
  /// If the kernel overlaps those before it, one of its blocks runs until all its threads wait for them.
  void start(const Work& work) {
    if (has_block_) reset();  // Left by a kernel after one that failed.
    launch_ = work.launch;
    body_ = &work.action;
    blocks_ = shuffled(static_cast<int>(launch_.blocks.x * launch_.blocks.y));
    // In a graph's grid, the first block is the likeliest to have work.
    if (random_() % 2 == 0) std::iter_swap(blocks_.begin(), std::ranges::find(blocks_, 0));
    if (!launch_.overlaps) return;
    is_early_ = true;
    run_block(blocks_.front());
    is_early_ = false;
  }

  /// The kernels before it have ended.
  void finish() {
    for (const int block : blocks_) {
      run_block(block);
      has_block_ = false;
      if (launch_.overlaps && !waited_) fail("a block ended without waiting for the kernel before it");
    }
  }

  Thread& thread() { return threads_[place.thread.x]; }
  Operands& operands() { return operands_[place.thread.x / lanes][place.thread.x % lanes]; }
  std::byte* shared() const { return shared_; }
  std::size_t shared_bytes() const { return launch_.shared_bytes; }

  void await_earlier() {
    waited_ = launch_.can_wait;
    if (is_early_ && launch_.can_wait) suspend(Thread::State::at_wait);
  }

  void suspend(Thread::State state) {
    thread().state = state;
    scheduler_ = std::move(scheduler_).resume();
  }

  /// From a thread, which never runs again.
  void report(const char* rule) {
    broken_rule_ = rule;
    suspend(Thread::State::ended);
  }

 private:
  std::vector<int> shuffled(int count) {
    std::vector<int> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random_);
    return order;
  }

  void reset() {
    broken_rule_ = nullptr;
    has_block_ = is_early_ = false;
    for (Thread& thread : threads_) {
      thread = {};
    }
  }

  [[noreturn]] void fail(const char* rule) {
    reset();
    throw std::runtime_error(std::string("a kernel broke a rule: ") + rule);
  }

  /// Begins the block, or goes on with it if it has begun.
  void run_block(int index) {
    running = this;
    place = {.block = {index % launch_.blocks.x, index / launch_.blocks.x, 0},
             .threads = dim3(launch_.threads),
             .blocks = launch_.blocks};
    const auto block = std::span(threads_).first(launch_.threads);
    const auto wake = [&](Thread::State sleeping) {
      for (Thread& thread : block) {
        if (thread.state == sleeping) thread.state = Thread::State::ready;
      }
    };
    const auto any_is = [&](Thread::State state) { return std::ranges::count(block, state, &Thread::state) > 0; };
    if (!std::exchange(has_block_, true)) {
      shared_ = shared_memory_.fresh(launch_.shared_bytes);
      waited_ = false;
      wake(Thread::State::ended);
    }
    for (wake(Thread::State::at_wait); any_is(Thread::State::ready); wake(Thread::State::at_barrier)) {
      for (const int warp : shuffled(launch_.threads / lanes)) {
        run_warp(warp);
      }
      if (any_is(Thread::State::at_wait)) return;
    }
  }

  /// Until each of its lanes has ended, or is at a barrier or a wait.
  void run_warp(int warp) {
    const auto warp_threads = std::span(threads_).subspan(warp * lanes, lanes);
    while (true) {
      const auto scrambling = static_cast<int>(random_() % lanes);
      for (int i = 0; i < lanes; ++i) {
        resume(warp * lanes + (i ^ scrambling));
      }
      const auto at_instruction = [](const Thread& thread) { return thread.state == Thread::State::at_instruction; };
      const auto at_wait = [](const Thread& thread) { return thread.state == Thread::State::at_wait; };
      if (std::ranges::none_of(warp_threads, at_instruction) || std::ranges::any_of(warp_threads, at_wait)) return;
      const WarpInstruction instruction = warp_threads[0].instruction;
      for (Thread& thread : warp_threads) {
        if (!at_instruction(thread) || thread.instruction != instruction)
          fail("some lanes missed a warp's instruction");
        thread.state = Thread::State::ready;
      }
      instruction(operands_[warp]);
    }
  }

  void resume(int index) {
    Thread& thread = threads_[index];
    if (thread.state != Thread::State::ready) return;
    place.thread = {static_cast<unsigned>(index), 0, 0};
    if (!thread.fiber) {
      thread.fiber = {std::allocator_arg, context::fixedsize_stack(stack_bytes),
                      [this](context::fiber&& scheduler) { return serve_threads(std::move(scheduler)); }};
    }
    thread.fiber = std::move(thread.fiber).resume();
    if (broken_rule_ != nullptr) fail(broken_rule_);
  }

  [[noreturn]] context::fiber serve_threads(context::fiber&& scheduler) {
    scheduler_ = std::move(scheduler);
    while (true) {
      thread().copies.clear();
      (*body_)();
      suspend(Thread::State::ended);
    }
  }

  Launch launch_;
  const std::function<void()>* body_ = nullptr;
  std::vector<int> blocks_;  ///< In the order in which they run.
  bool has_block_ = false;
  bool is_early_ = false;
  std::minstd_rand random_;
  GuardedMemory shared_memory_{shared_capacity};
  std::byte* shared_ = nullptr;
  bool waited_ = false;
  const char* broken_rule_ = nullptr;
  context::fiber scheduler_;
  Operands operands_[most_threads / lanes][lanes] = {};
  Thread threads_[most_threads];
};

Multiprocessor multiprocessors[most_in_flight];

}  // namespace

void run_work(std::span<const Work> work) {
  for (std::size_t i = 0, started = 0; i < work.size(); ++i) {
    for (; started < std::min(work.size(), i + most_in_flight) && (started == i || work[started].launch.overlaps);
         ++started) {
      if (work[started].launch.threads > 0) multiprocessors[started % most_in_flight].start(work[started]);
    }
    if (work[i].launch.threads > 0) {
      multiprocessors[i % most_in_flight].finish();
    } else {
      work[i].action();
    }
  }
}

void fault(const char* rule) {
  running->report(rule);
  std::abort();
}

void* shared_base() { return running->shared(); }

void check_shared(const void* data, std::size_t size) {
  const std::uintptr_t offset =
      reinterpret_cast<std::uintptr_t>(data) - reinterpret_cast<std::uintptr_t>(shared_base());
  if (offset % size != 0) fault("an address in shared memory is not aligned");
  if (offset >= running->shared_bytes()) fault("an address is not in shared memory");
}

void block_barrier() { running->suspend(Thread::State::at_barrier); }
void await_earlier() { running->await_earlier(); }
Operands& own_operands() { return running->operands(); }

void meet_warp(WarpInstruction instruction) {
  running->thread().instruction = instruction;
  running->suspend(Thread::State::at_instruction);
}

/// Until it is waited for, the destination holds neither the old values nor the new.
void start_copy(void* to, const void* from, std::size_t size, bool present) {
  check_shared(to, size);
  if (reinterpret_cast<std::uintptr_t>(from) % size != 0) fault("the source of a copy is not aligned");
  poison(to, size);
  Thread& thread = running->thread();
  thread.copies.push_back({to, present ? from : nullptr, size, thread.groups});
}

void commit_copy_group() { ++running->thread().groups; }

void await_copy_groups(int pending) {
  Thread& thread = running->thread();
  std::erase_if(thread.copies, [&](const Copy& copy) {
    if (copy.group >= thread.groups - pending) return false;
    if (copy.from == nullptr) std::memset(copy.to, 0, copy.size);
    if (copy.from != nullptr) std::memcpy(copy.to, copy.from, copy.size);
    return true;
  });
}

}  // namespace serve::test::emulation
