#pragma once
// A DeltaNet layer between its projections, token by token, in one kernel. A block has one value head of one sequence.
// It holds the head's matrix in registers, so a step reads it once and writes it at most once, however many tokens it
// has.

#include <algorithm>

#include "kernels/cuda/device/blocks.cuh"
#include "kernels/cuda/device/delta_parts.cuh"
#include "kernels/cuda/tuning.hpp"

namespace serve::detail::gpu {

/// Four lanes, 8 apart, share a column. So 8 neighbours read neighbouring blocks, and a sum needs two shuffles.
inline constexpr int column_lanes = largest_delta_head / thread_state_rows;
inline constexpr int warp_columns = warp_size / column_lanes;
/// Two columns share each load of a key.
inline constexpr int thread_columns = 2;
inline constexpr int stepwise_threads = column_lanes * largest_delta_head / thread_columns;

/// Tokens that go through each phase together, which shares the barriers among them.
inline constexpr int burst_tokens = 8;

/// A query or a key. Its quarters are padded into different banks.
struct QuarteredVector {
  float quarters[column_lanes][thread_state_rows + 4];

  __device__ float& operator[](int i) { return quarters[i / thread_state_rows][i % thread_state_rows]; }
};

struct alignas(16) BurstToken {
  QuarteredVector query;
  QuarteredVector key;
  float value[largest_delta_head];
  float output[largest_delta_head];
  GatedNorm::Gates gates[warp_size];
  float decay;
  float learning_rate;
};

/// A thread's rows of two columns of the matrix.
template <Codec C>
class StateColumns {
 public:
  static_assert(C::cols == 1 && thread_state_rows % C::rows == 0);

  __device__ StateColumns(const DeltaNet& net, const StateRun& run, int head, const C& codec, int period)
      : net_(net), codec_(codec) {
    if (run.fresh) return;
    if (period == 1 || run.position >= period) {  // Until then it has not been written.
      for_each_tile(
          [&](int which, int i) { codec.decode(load_block(block(run, head, which, i)), values_[which] + i); });
    }
    for (int index = 0; index < run.position % period; ++index) {
      replay(net.update(run, head, index));
    }
  }

  __device__ static int column(int which) {
    return (warp_index() * thread_columns + which) * warp_columns + lane_index() % warp_columns;
  }

  /// It leaves the corrections in place of the token's values.
  __device__ void learn(BurstToken& token) {
    const float* key = token.key.quarters[quarter()];
    const float decay = token.decay;
    float corrections[thread_columns];
    dot(key, corrections);
#pragma unroll
    for (int which = 0; which < thread_columns; ++which) {
      const float value = column(which) < net_.value_size ? token.value[column(which)] : 0;
      corrections[which] = token.learning_rate * fmaf(-decay, corrections[which], value);
    }
    __syncwarp();  // Has the key read again; kept from the product above, it would spill registers.
    for_each_value(key, [&](int which, int i, float factor) {
      values_[which][i] = fmaf(factor, corrections[which], values_[which][i] * decay);
    });
    float outputs[thread_columns];
    dot(token.query.quarters[quarter()], outputs);
    if (quarter() >= thread_columns) return;
    token.output[column(quarter())] = quarter() == 0 ? outputs[0] : outputs[1];
    token.value[column(quarter())] = quarter() == 0 ? corrections[0] : corrections[1];
  }

  /// Takes the values through the codec, as storing and loading them after the token at `position` would.
  __device__ void round(int head, int position) {
    for_each_tile([&](int which, int i) { codec_.decode(encoded(head, position, which, i), values_[which] + i); });
  }

  __device__ void store(StateRun run, int head, int position) const {
    for_each_tile(
        [&](int which, int i) { store_block(encoded(head, position, which, i), block(run, head, which, i)); });
  }

 private:
  __device__ static int quarter() { return lane_index() / warp_columns; }
  __device__ static int first_row() { return quarter() * thread_state_rows; }
  __device__ typename C::Block& block(const StateRun& run, int head, int which, int i) const {
    auto* first = blocks_at<C>(net_.matrix(run, head)) + first_row() / C::rows * net_.value_size + column(0);
    return first[i / C::rows * net_.value_size + which * warp_columns];
  }

  /// With the bits that `learn` gave.
  __device__ void replay(const float* update) {
    const float decay = update[net_.key_size + net_.value_size];
#pragma unroll
    for (int which = 0; which < thread_columns; ++which) {
      const float correction = column(which) < net_.value_size ? update[net_.key_size + column(which)] : 0;
#pragma unroll
      for (int i = 0; i < thread_state_rows; ++i) {
        const float factor = first_row() + i < net_.key_size ? update[first_row() + i] : 0;
        values_[which][i] = fmaf(factor, correction, values_[which][i] * decay);
      }
    }
  }

  __device__ typename C::Block encoded(int head, int position, int which, int i) const {
    const int element = (head * net_.key_size + first_row() + i) * net_.value_size + column(which) * C::rows;
    return encode_tile(codec_, values_[which] + i, {net_.layer, position, element});
  }

  /// Calls `action(which column, first row)` for the tiles that the matrix has.
  template <class Action>
  __device__ void for_each_tile(const Action& action) const {
#pragma unroll
    for (int tile = 0; tile < thread_state_rows / C::rows * thread_columns; ++tile) {
      const int which = tile % thread_columns;
      const int i = tile / thread_columns * C::rows;
      if (first_row() + i < net_.key_size && column(which) < net_.value_size) action(which, i);
    }
  }

  /// Calls `action(which column, row, quarter[row])`.
  template <class Action>
  __device__ static void for_each_value(const float* quarter, const Action& action) {
#pragma unroll
    for (int i = 0; i < thread_state_rows; i += 4) {
      const float4 four = as<float4>(quarter + i);
#pragma unroll
      for (int which = 0; which < thread_columns; ++which) {
        action(which, i, four.x);
        action(which, i + 1, four.y);
        action(which, i + 2, four.z);
        action(which, i + 3, four.w);
      }
    }
  }

  /// Of each whole column and a vector, of which `quarter` is this thread's part.
  __device__ void dot(const float* quarter, float (&results)[thread_columns]) const {
    float sums[thread_columns][2] = {};
    for_each_value(quarter, [&](int which, int i, float factor) {
      sums[which][i % 2] = fmaf(values_[which][i], factor, sums[which][i % 2]);
    });
#pragma unroll
    for (int which = 0; which < thread_columns; ++which) {
      float sum = sums[which][0] + sums[which][1];
      sum += __shfl_xor_sync(all_lanes, sum, warp_columns);
      results[which] = sum + __shfl_xor_sync(all_lanes, sum, 2 * warp_columns);
    }
  }

  const DeltaNet& net_;
  const C& codec_;
  float values_[thread_columns][thread_state_rows] = {};
};

/// The head's channels are convolved in pairs, a thread for each. Their windows and the head's constants are kept here,
/// as the matrix needs the registers.
struct alignas(16) StepwiseShared {
  BurstToken tokens[burst_tokens];
  PairConvolution channels[3 * largest_delta_head / 2];
  GatedNorm norm[warp_size];
  HeadRates rates;
  StateRun run;
};

/// The last two warps work out gates and rates, since in the largest heads they have no channel to convolve.
__device__ inline bool works_out_gates() { return warp_index() == max(block_warps() - 2, 0); }
__device__ inline bool works_out_rates() { return warp_index() == block_warps() - 1; }

__device__ inline void load_constants(const DeltaNet& net, const StateRun& run, int head, StepwiseShared& shared) {
  if (works_out_gates()) shared.norm[lane_index()] = GatedNorm(net);
  if (works_out_rates() && lane_index() == 0) shared.rates = HeadRates(net, head);
  if (thread_index() == 0) shared.run = run;
  __syncthreads();
}

__device__ inline void load_gates_and_rates(const DeltaNet& net, int head, int first_row, int count,
                                            StepwiseShared& shared) {
  for (int i = 0; i < count && works_out_gates(); ++i) {
    shared.tokens[i].gates[lane_index()] = shared.norm[lane_index()].gates(net, first_row + i, head);
  }
  if (!works_out_rates() || lane_index() >= count) return;
  const float learning_rate = shared.rates.learning_rate(net, first_row + lane_index());
  shared.tokens[lane_index()].decay = expf(shared.rates.log_decay(net, first_row + lane_index()));
  shared.tokens[lane_index()].learning_rate = learning_rate;
}

__device__ inline void open_window(const DeltaNet& net, const StateRun& run, int head, StepwiseShared& shared) {
  const int channel = 2 * thread_index();
  if (channel >= net.head_channels()) return;
  PairConvolution convolution(net, net.column(head, channel));
#pragma unroll
  for (int i = 0; i < window_tokens; ++i) {
    convolution.remember(run.fresh ? 0 : as<std::uint32_t>(net.window(run, head)[i] + channel));
  }
  shared.channels[thread_index()] = convolution;
}

__device__ inline void convolve_burst(const DeltaNet& net, int head, int first_row, int count, StepwiseShared& shared) {
  const int channel = 2 * thread_index();
  if (channel >= net.head_channels()) return;
  const int column = net.column(head, channel);
  const int kind = min(channel / net.key_size, 2);
  const int index = channel - kind * net.key_size;
  PairConvolution& convolution = shared.channels[thread_index()];
#pragma unroll 4
  for (int i = 0; i < count; ++i) {
    BurstToken& token = shared.tokens[i];
    float& result = kind == 0 ? token.query[index] : kind == 1 ? token.key[index] : token.value[index];
    as<float2>(&result) = convolution.next(as<std::uint32_t>(net.qkv[first_row + i] + column));
  }
}

__device__ inline void close_window(const DeltaNet& net, const StateRun& run, int head, const StepwiseShared& shared) {
  const int channel = 2 * thread_index();
  if (channel >= net.head_channels()) return;
#pragma unroll
  for (int i = 0; i < window_tokens; ++i) {
    as<std::uint32_t>(net.window(run, head)[i] + channel) = shared.channels[thread_index()].remembered(i);
  }
}

/// Of a token that has been learnt.
__device__ inline void keep_update(const DeltaNet& net, BurstToken& token, float* update) {
  const int i = thread_index();
  if (i < net.key_size) update[i] = token.key[i];
  if (i < net.value_size) update[net.key_size + i] = token.value[i];
  if (i == 0) update[net.key_size + net.value_size] = token.decay;
}

/// By one warp. It also fills the vector's padding with zeros.
__device__ inline void scale_to_unit(QuarteredVector& vector, int size, bool is_query) {
  float values[column_lanes];
  float squares = 0;
#pragma unroll
  for (int i = 0; i < column_lanes; ++i) {
    values[i] = i * warp_size + lane_index() < size ? vector.quarters[i][lane_index()] : 0;
    squares = fmaf(values[i], values[i], squares);
  }
  squares = lane_sum(squares);
  const float factor = is_query ? query_factor(squares, size) : key_factor(squares);
#pragma unroll
  for (int i = 0; i < column_lanes; ++i) {
    vector.quarters[i][lane_index()] = values[i] * factor;
  }
}

/// Deferred writes take more registers than two blocks leave each other, so they are compiled apart. With
/// `OneToken` every run has one row, and the loops and the rounding between tokens fall away.
template <Codec C, bool Defers, bool OneToken = false>
__global__ void __launch_bounds__(stepwise_threads, std::is_same_v<C, ColumnRun<Fp32Codec>> && !Defers ? 2 : 1)
    delta_stepwise(const __grid_constant__ DeltaNet net, const __grid_constant__ C codec) {
  release_next_kernel();
  if (block_row() >= net.step->stepwise_runs.size) return await_earlier_kernels();
  const StateRun& planned = net.step->stepwise_runs[block_row()];
  const int head = block_column();
  auto& shared = shared_memory<StepwiseShared>();
  const int period = Defers ? net.period : 1;
  // No other kernel of the step writes this state.
  StateColumns<C> state(net, planned, head, codec, period);
  open_window(net, planned, head, shared);
  load_constants(net, planned, head, shared);
  await_earlier_kernels();

  const StateRun& run = shared.run;
  const int rows = OneToken ? 1 : run.rows;
  // The matrix is stored after this many of the run's tokens, and the updates of the others wait.
  const int in_matrix = rows - (run.position + rows) % period;
  for (int done = 0; done < rows; done += burst_tokens) {
    const int count = min(burst_tokens, rows - done);
    if (done > 0) __syncthreads();  // The last burst's gates have been used.
    load_gates_and_rates(net, head, run.first_row + done, count, shared);
    convolve_burst(net, head, run.first_row + done, count, shared);
    if (done + count == rows && !run.tentative) close_window(net, run, head, shared);
    __syncthreads();
    for (int i = warp_index(); i < 2 * count; i += block_warps()) {
      scale_to_unit(i % 2 == 0 ? shared.tokens[i / 2].query : shared.tokens[i / 2].key, net.key_size, i % 2 == 0);
    }
    __syncthreads();
    for (int i = 0; i < count && warp_index() * thread_columns * warp_columns < net.value_size; ++i) {
      state.learn(shared.tokens[i]);
      const int position = run.position + done + i;
      if (done + i + 1 == in_matrix && !run.tentative) state.store(run, head, position);
      if (done + i + 1 < rows && (position + 1) % period == 0) state.round(head, position);
    }
    __syncthreads();
    for (int i = max(in_matrix - done, 0); Defers && i < count && !run.tentative; ++i) {
      keep_update(net, shared.tokens[i], net.update(run, head, done + i - in_matrix));
    }
    for (int i = warp_index(); i < count; i += block_warps()) {
      GatedNorm::write(net, run.first_row + done + i, head, shared.tokens[i].gates[lane_index()],
                       [&](int column) { return shared.tokens[i].output[column]; });
    }
  }
}

template <Codec C>
void run_stepwise(Stream& stream, const DeltaNet& net, const StepSizes& sizes, const void* codec) {
  const int threads =
      padded(std::max(column_lanes * net.value_size / thread_columns, net.head_channels() / 2), warp_size);
  const Grid grid{net.value_heads, sizes.stepwise_runs, threads, sizeof(StepwiseShared)};
  auto* kernel = net.period > 1 ? delta_stepwise<C, true> : delta_stepwise<C, false>;
  if constexpr (std::is_same_v<C, ColumnRun<Fp32Codec>>) {
    if (sizes.stepwise_runs == sizes.rows && tuning().one_token_delta != 0) {
      kernel = net.period > 1 ? delta_stepwise<C, true, true> : delta_stepwise<C, false, true>;
    }
  }
  launch(stream, grid, kernel, net, codec_at<C>(codec));
}

}  // namespace serve::detail::gpu
