#pragma once
// The kernels of a Gated DeltaNet layer: the convolution, the delta rule and the gated norm.
//
// A state has a record for each layer and value head: the matrix, and then the convolution's window over the head's
// query, key and value channels, oldest token first, and last the updates that wait for a write. Value heads that share
// a key head each keep a copy of its window, so no block reads what another writes. The matrix is stored as runs of a
// column, a row of runs after another.

#include <cstddef>

#include <serve/quant/codec.hpp>

#include "kernels/cuda/runtime.hpp"
#include "kernels/cuda/step_tables.hpp"

namespace serve::detail::gpu {

inline constexpr int largest_delta_head = 128;
inline constexpr int most_taps = 4;
inline constexpr int window_tokens = most_taps - 1;
/// A thread holds this many rows of a column, so a state codec's tile has to divide it.
inline constexpr int thread_state_rows = 32;

/// Makes a codec of single values into one of runs that are 16 bytes long.
template <Codec C>
struct ColumnRun {
  static constexpr int rows = 16 / sizeof(typename C::Block);
  static constexpr int cols = 1;
  struct alignas(16) Block {
    typename C::Block values[rows];
  };

  SERVE_HOST_DEVICE Block encode(const float* tile) const {
    Block block{};
    for (int i = 0; i < rows; ++i) {
      block.values[i] = C{}.encode(tile + i);
    }
    return block;
  }

  SERVE_HOST_DEVICE void decode(const Block& block, float* tile) const {
    for (int i = 0; i < rows; ++i) {
      C{}.decode(block.values[i], tile + i);
    }
  }
};

struct DeltaNet {
  const StepTables* step = nullptr;
  int layer = 0;
  int key_heads = 0;
  int value_heads = 0;
  int key_size = 0;
  int value_size = 0;
  int conv_taps = 0;
  int period = 1;  ///< Of the matrix's writes.
  float epsilon = 0;
  const float* taps = nullptr;  ///< As DeltaNetWeights has these four.
  const float* dt_bias = nullptr;
  const float* a_log = nullptr;
  const float* norm = nullptr;

  Activations qkv;
  Activations gates;
  Activations learning_rates;
  Activations decay_rates;
  Activations output;

  Bytes layer_offset = 0;  ///< Within a state.
  int record_bytes = 0;
  int matrix_bytes = 0;
  std::byte* chunk_scratch = nullptr;  ///< chunk_bytes() for each chunk of the step.

  SERVE_HOST_DEVICE int head_channels() const { return 2 * key_size + value_size; }
  SERVE_HOST_DEVICE std::byte* matrix(const StateRun& run, int head) const {
    return run.state + layer_offset + head * record_bytes;
  }
  SERVE_HOST_DEVICE RowView<BFloat16> window(const StateRun& run, int head) const {
    return {reinterpret_cast<BFloat16*>(matrix(run, head) + matrix_bytes), head_channels()};
  }
  /// A key, its corrections and the decay. `index` counts from the last write of the matrix.
  SERVE_HOST_DEVICE float* update(const StateRun& run, int head, int index) const {
    return reinterpret_cast<float*>(window(run, head)[window_tokens]) + index * update_floats(key_size, value_size);
  }

  /// The column of `qkv` for one of a head's own channels.
  SERVE_HOST_DEVICE int column(int head, int channel) const {
    if (channel >= 2 * key_size) return 2 * key_heads * key_size + head * value_size + channel - 2 * key_size;
    const int key_head = head / (value_heads / key_heads);
    return (channel / key_size * key_heads + key_head) * key_size + channel % key_size;
  }
};

/// The step's stepwise runs, by the plain recurrence: a result's bits do not depend on how a sequence was cut. The
/// state goes through `codec`, which is of the type that the function was compiled for, once in a period.
using StepwiseKernel = void (*)(Stream&, const DeltaNet&, const StepSizes&, const void* codec);

/// The step's chunked runs, on tensor cores. Both sizes of a head must be the largest, the state in fp32 with a period
/// of 1, and every run at least Tuning::chunk_tokens long.
void run_chunked(Stream& stream, const DeltaNet& net, const StepSizes& sizes);
Bytes chunk_bytes(int key_heads, int value_heads);

}  // namespace serve::detail::gpu
