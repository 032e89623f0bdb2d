#pragma once
// A GPU made of fibers, on which the kernels' own source runs.
//
// It is as unkind as a real one may be. Warps take turns in a new order at every barrier, and each runs as far ahead as
// it can. An asynchronous copy arrives only when it is waited for. A stream runs nothing until it is synchronized.
// Fresh memory is NaN, and the byte after an allocation cannot be touched. Of a kernel that may overlap earlier ones,
// one block runs up to its wait before they have begun. It does not model time, or the last bits of tensor cores and
// approximate instructions.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <span>
#include <string>

#include <cuda_runtime_api.h>

namespace serve::test::emulation {

inline constexpr int lanes = 32;

/// What the runtime has been asked to do, and the memory that it has to give.
struct Ledger {
  std::int64_t allocations = 0;
  std::int64_t synchronizations = 0;
  std::int64_t overlaps = 0;  ///< The synchronizations after which the device still had work.
  std::int64_t launches = 0;  ///< Of single kernels and products, outside graphs.
  std::int64_t replays = 0;
  std::int64_t graphs = 0;  ///< That have been built.
  std::size_t free_memory = std::size_t{4} << 30;
};
Ledger& ledger();

/// What a test may change about the machine.
struct Machine {
  int ptx_version = 90;         ///< Of the kernels that are loaded from now on. Below 90, their wait does nothing.
  std::size_t graph_bytes = 0;  ///< The device memory that each graph takes.
  int driver_version = CUDART_VERSION;  ///< An older one cannot load a kernel.
};
Machine& machine();

/// Queues or records work.
void enqueue(cudaStream_t stream, std::function<void()> work);
/// Whether the range lies within one allocation of the device.
bool on_device(const void* data, std::size_t size);

/// Returns the error that a real device would for a launch beyond its limits.
cudaError_t launch_kernel(const cudaLaunchConfig_t& config, const void* kernel, std::function<void()> thread);

struct Launch {
  dim3 blocks;
  int threads = 0;
  std::size_t shared_bytes = 0;
  bool overlaps = false;  ///< Then every block has to wait for the kernel before.
  bool can_wait = true;
};

/// A kernel, or anything else that a stream does.
struct Work {
  std::function<void()> action;  ///< Of each thread, if there is a launch.
  Launch launch;                 ///< With no threads unless it is a kernel.
};

/// Does a stream's work. Throws std::runtime_error if a kernel breaks a rule.
void run_work(std::span<const Work> work);

// For the running thread.

struct Place {
  uint3 thread;
  uint3 block;
  dim3 threads;
  dim3 blocks;
};
extern Place place;

[[noreturn]] void fault(const char* rule);
void* shared_base();
/// Faults unless the range is aligned to its size, and within the block's shared memory.
void check_shared(const void* data, std::size_t size);
void block_barrier();
void await_earlier();

void start_copy(void* to, const void* from, std::size_t size, bool present);
void commit_copy_group();
void await_copy_groups(int pending);

/// A lane's operands and results, of one instruction of a warp.
struct alignas(16) Operands {
  std::byte input[48];
  std::byte output[16];

  template <class T>
  T in() const {
    T value;
    std::memcpy(static_cast<void*>(&value), input, sizeof value);
    return value;
  }
  template <class T>
  void out(const T& value) {
    std::memcpy(output, &value, sizeof value);
  }
};

/// Does one instruction for all the lanes of a warp.
using WarpInstruction = void (*)(Operands (&)[lanes]);

Operands& own_operands();
/// Returns when the whole warp has got here, and the instruction has been done.
void meet_warp(WarpInstruction instruction);

template <class Output, class Input>
Output warp_instruction(WarpInstruction instruction, const Input& input) {
  static_assert(sizeof input <= sizeof Operands::input && sizeof(Output) <= sizeof Operands::output);
  Operands& operands = own_operands();
  std::memcpy(operands.input, static_cast<const void*>(&input), sizeof input);
  meet_warp(instruction);
  Output output;
  std::memcpy(&output, operands.output, sizeof output);
  return output;
}

struct ShuffleInput {
  std::uint32_t value;
  int source;
};

struct MmaInput {
  float sums[4];
  std::uint32_t left[4];
  std::uint32_t right[2];
};

void do_nothing(Operands (&warp)[lanes]);
void do_shuffle(Operands (&warp)[lanes]);
void do_vote_all(Operands (&warp)[lanes]);
void do_mma(Operands (&warp)[lanes]);
void do_load_matrices(Operands (&warp)[lanes]);
void do_load_matrices_transposed(Operands (&warp)[lanes]);

}  // namespace serve::test::emulation
