// Runs a grid block by block, with a fiber for each thread.

#include <algorithm>
#include <numeric>
#include <random>
#include <span>
#include <stdexcept>
#include <vector>

#include <boost/context/fiber.hpp>

#include "tests/cuda/emulation/emulation.hpp"
#include "tests/cuda/emulation/guarded_memory.hpp"

namespace serve::test::emulation {

Place place;

namespace {

namespace context = boost::context;

constexpr int most_threads = 1024;
constexpr std::size_t stack_bytes = std::size_t{256} << 10;
constexpr std::size_t shared_capacity = std::size_t{256} << 10;

struct Copy {
  void* to;
  const void* from;  ///< Null for zeros.
  std::size_t size;
  int group;
};

struct Thread {
  enum class State { ready, at_instruction, at_barrier, ended };

  context::fiber fiber;  ///< It runs one thread after another, as making it takes longer than most threads do.
  State state = State::ended;
  WarpInstruction instruction = nullptr;
  std::vector<Copy> copies;
  int groups = 0;
};

class Multiprocessor {
 public:
  void run(const Launch& launch, const std::function<void()>& body) {
    launch_ = launch;
    body_ = &body;
    place.threads = launch.threads;
    place.blocks = launch.blocks;
    for (const int block : shuffled(static_cast<int>(launch.blocks.x * launch.blocks.y))) {
      place.block = {block % launch.blocks.x, block / launch.blocks.x, 0};
      run_block();
    }
  }

  Thread& thread() { return threads_[place.thread.x]; }
  Operands& operands() { return operands_[place.thread.x / lanes][place.thread.x % lanes]; }
  std::byte* shared() const { return shared_; }
  std::size_t shared_bytes() const { return launch_.shared_bytes; }
  void note_wait() { waited_ = true; }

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

  [[noreturn]] void fail(const char* rule) {
    broken_rule_ = nullptr;
    for (Thread& thread : threads_) {
      thread = {};
    }
    throw std::runtime_error(std::string("a kernel broke a rule: ") + rule);
  }

  void run_block() {
    shared_ = shared_memory_.fresh(launch_.shared_bytes);
    waited_ = false;
    const auto block = std::span(threads_).first(launch_.threads);
    for (bool first = true;; first = false) {
      bool any_ready = false;
      for (Thread& thread : block) {
        if (first || thread.state == Thread::State::at_barrier) thread.state = Thread::State::ready;
        any_ready |= thread.state == Thread::State::ready;
      }
      if (!any_ready) break;
      for (const int warp : shuffled(launch_.threads / lanes)) {
        run_warp(warp);
      }
    }
    if (launch_.overlaps && !waited_) fail("a block ended without waiting for the kernel before it");
  }

  /// Until each of its lanes has ended or is at a barrier.
  void run_warp(int warp) {
    const auto warp_threads = std::span(threads_).subspan(warp * lanes, lanes);
    while (true) {
      const auto scrambling = static_cast<int>(random_() % lanes);
      for (int i = 0; i < lanes; ++i) {
        resume(warp * lanes + (i ^ scrambling));
      }
      const auto at_instruction = [](const Thread& thread) { return thread.state == Thread::State::at_instruction; };
      if (std::ranges::none_of(warp_threads, at_instruction)) return;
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
  std::minstd_rand random_;
  GuardedMemory shared_memory_{shared_capacity};
  std::byte* shared_ = nullptr;
  bool waited_ = false;
  const char* broken_rule_ = nullptr;
  context::fiber scheduler_;
  Operands operands_[most_threads / lanes][lanes] = {};
  Thread threads_[most_threads];
};

Multiprocessor multiprocessor;

}  // namespace

void run_grid(const Launch& launch, const std::function<void()>& thread) { multiprocessor.run(launch, thread); }

void fault(const char* rule) {
  multiprocessor.report(rule);
  std::abort();
}

void* shared_base() { return multiprocessor.shared(); }

void check_shared(const void* data, std::size_t size) {
  const std::uintptr_t offset =
      reinterpret_cast<std::uintptr_t>(data) - reinterpret_cast<std::uintptr_t>(shared_base());
  if (offset % size != 0) fault("an address in shared memory is not aligned");
  if (offset >= multiprocessor.shared_bytes()) fault("an address is not in shared memory");
}

void block_barrier() { multiprocessor.suspend(Thread::State::at_barrier); }
void note_wait() { multiprocessor.note_wait(); }
Operands& own_operands() { return multiprocessor.operands(); }

void meet_warp(WarpInstruction instruction) {
  multiprocessor.thread().instruction = instruction;
  multiprocessor.suspend(Thread::State::at_instruction);
}

/// Until it is waited for, the destination holds neither the old values nor the new.
void start_copy(void* to, const void* from, std::size_t size, bool present) {
  check_shared(to, size);
  if (reinterpret_cast<std::uintptr_t>(from) % size != 0) fault("the source of a copy is not aligned");
  poison(to, size);
  Thread& thread = multiprocessor.thread();
  thread.copies.push_back({to, present ? from : nullptr, size, thread.groups});
}

void commit_copy_group() { ++multiprocessor.thread().groups; }

void await_copy_groups(int pending) {
  Thread& thread = multiprocessor.thread();
  std::erase_if(thread.copies, [&](const Copy& copy) {
    if (copy.group >= thread.groups - pending) return false;
    if (copy.from == nullptr) std::memset(copy.to, 0, copy.size);
    if (copy.from != nullptr) std::memcpy(copy.to, copy.from, copy.size);
    return true;
  });
}

}  // namespace serve::test::emulation
