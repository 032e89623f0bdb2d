// The delta rule for a prompt, 16 or 32 tokens at a time on tensor cores (Yang, Kautz and Hatamizadeh, Gated Delta
// Networks, 2025).
//
// Token t decays the state S by a(t) and adds k(t) u(t)^T, where u(t) = b(t) (v(t) - a(t) S^T k(t)) is what it has to
// learn. With S the state before the chunk, and g(t) the product of the chunk's decays up to t:
//
//   u(t) + b(t) sum[s < t] g(t)/g(s) (k(t).k(s)) u(s)  =  b(t) (v(t) - g(t) S^T k(t))
//   output(t)  =  g(t) S^T q(t) + sum[s <= t] g(t)/g(s) (q(t).k(s)) u(s)
//   next S     =  g(last) S + sum[s] g(last)/g(s) k(s) u(s)^T
//
// The triangular system on the left does not involve S. So one kernel inverts it for all chunks at once, and a second
// walks through the chunks with nothing but products left to do. A third applies the gated norm.

#include "kernels/cuda/device/delta_parts.cuh"
#include "kernels/cuda/device/tiles.cuh"
#include "kernels/cuda/tuning.hpp"

namespace serve::detail::gpu {
namespace {

constexpr int head_size = largest_delta_head;
constexpr int chunk_warps = 4;
constexpr int chunk_threads = chunk_warps * warp_size;
static_assert(chunk_threads == head_size);

// Everything here is a template on the tokens of a chunk, which are whole tiles and at most a warp's lanes.

template <int N>
using HeadRows = BFloat16[N][head_size + bank_padding];
template <int N>
using TokenSquare = BFloat16[N][N + bank_padding];

// What the first kernel leaves for the second, laid out as that one wants it in shared memory. Tokens past the end of a
// run are zeros that decay nothing. Queries and keys are not yet of unit length: the factors see to that.

template <int N>
struct alignas(16) ChunkKeys {
  HeadRows<N> queries;
  HeadRows<N> keys;
};

template <int N>
struct alignas(16) ChunkFactors {
  TokenSquare<N> solution;  ///< Takes the right side of the system, less its b(t), to u.
  TokenSquare<N> scores;    ///< What output t takes of u(s).
  float recall[N];          ///< The factor of S^T k(t) in the system.
  float read[N];            ///< That of S^T q(t) in the output.
  float carry[N];           ///< That of k(s) u(s)^T in the next state.
  float decay;              ///< That of S in it.
};

template <int N>
struct alignas(16) ChunkValues {
  HeadRows<N> values;
  ChunkFactors<N> factors;
};

template <int N>
SERVE_HOST_DEVICE constexpr Bytes bytes_of_chunk(int key_heads, int value_heads) {
  return key_heads * Bytes{sizeof(ChunkKeys<N>)} + value_heads * Bytes{sizeof(ChunkValues<N>)};
}

template <int N>
__device__ ChunkKeys<N>* keys_of(const DeltaNet& net, int chunk) {
  return reinterpret_cast<ChunkKeys<N>*>(net.chunk_scratch + chunk * bytes_of_chunk<N>(net.key_heads, net.value_heads));
}

template <int N>
__device__ ChunkValues<N>* values_of(const DeltaNet& net, int chunk) {
  return reinterpret_cast<ChunkValues<N>*>(keys_of<N>(net, chunk) + net.key_heads);
}

/// Convolves two neighbouring channels of a head over a chunk, and calls `write(token, pair)`.
template <int N, class Write>
__device__ void convolve_chunk(const DeltaNet& net, const StateRun& run, int first, int head, int channel,
                               const Write& write) {
  const int column = net.column(head, channel);
  std::uint32_t inputs[window_tokens + N];
#pragma unroll
  for (int i = 0; i < window_tokens + N; ++i) {
    const int token = first - window_tokens + i;
    if (i < window_tokens && first == 0) {
      inputs[i] = run.fresh ? 0 : as<std::uint32_t>(net.window(run, head)[i] + channel);
    } else {
      inputs[i] = as<std::uint32_t>(net.qkv[run.first_row + min(token, run.rows - 1)] + column);
    }
  }
  PairConvolution convolution(net, column);
#pragma unroll
  for (int i = 0; i < window_tokens; ++i) {
    convolution.remember(inputs[i]);
  }
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const float2 results = convolution.next(inputs[window_tokens + i]);
    write(i, first + i < run.rows ? pair_of(results.x, results.y) : 0);
  }
}

template <int N>
using Products = float[N][N + 1];

template <int N>
struct PrepareShared {
  ChunkKeys<N> convolved;
  Products<N> key_key;
  Products<N> query_key;
  Products<N> query_query;
  Products<N> systems[chunk_warps];
};

/// By one warp: the dot product of each row of `left` with each of `right`.
template <int N>
__device__ void multiply_rows(const HeadRows<N>& left, const HeadRows<N>& right, Products<N>& products) {
#pragma unroll
  for (int tile = 0; tile < N / tile_size * N / tile_size; ++tile) {
    const int first_row = tile / (N / tile_size) * tile_size;
    const int first_column = tile % (N / tile_size) * tile_size;
    SumTile sums;
#pragma unroll
    for (int column = 0; column < head_size; column += tile_size) {
      sums.add_product(left_tile(left + first_row, column), transposed_right_tile(right + first_column, column));
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      products[first_row + SumTile::row(i)][first_column + SumTile::column(i)] = sums[i];
    }
  }
}

/// By one warp, for one value head. Lane s, and any lane s + N alike, works out token s and column s of the squares.
template <int N>
__device__ void solve_chunk(const DeltaNet& net, const StateRun& run, int first, int head, PrepareShared<N>& shared,
                            ChunkFactors<N>& factors) {
  const int s = lane_index() % N;
  const auto of_token = [](float value, int t) { return __shfl_sync(all_lanes, value, t); };
  const HeadRates rates(net, head);
  const bool present = first + s < run.rows;
  const float learning_rate = present ? rates.learning_rate(net, run.first_row + first + s) : 0;
  float log_g = present ? rates.log_decay(net, run.first_row + first + s) : 0;
#pragma unroll
  for (int distance = 1; distance < N; distance *= 2) {
    const float earlier = of_token(log_g, max(s - distance, 0));
    if (s >= distance) log_g += earlier;
  }
  const float key = key_factor(shared.key_key[s][s]);
  const float query = query_factor(shared.query_query[s][s], head_size);
  const float last_log_g = of_token(log_g, N - 1);
  const bool writes = lane_index() < N;

  Products<N>& system = shared.systems[warp_index()];
  __syncwarp();  // The head before may still be reading it.
#pragma unroll
  for (int t = 0; t < N; ++t) {
    const float log_fading = of_token(log_g, t) - log_g;
    const float faded_key = t >= s ? fast_exp(log_fading) * key : 0;
    const float coupling = of_token(learning_rate * key, t) * faded_key * shared.key_key[t][s];
    const float score = of_token(query, t) * faded_key * shared.query_key[t][s];
    if (writes) system[t][s] = coupling;
    if (writes) factors.scores[t][s] = narrow(score);
  }
  __syncwarp();
  if (!writes) return;

  float solution[N];  // By forward substitution.
#pragma unroll
  for (int t = 0; t < N; ++t) {
    solution[t] = t == s ? learning_rate : 0;
#pragma unroll
    for (int earlier = 0; earlier < t; ++earlier) {
      solution[t] = fmaf(-system[t][earlier], solution[earlier], solution[t]);
    }
    factors.solution[t][s] = narrow(solution[t]);
  }
  factors.recall[s] = expf(log_g) * key;
  factors.read[s] = expf(log_g) * query;
  factors.carry[s] = expf(last_log_g - log_g) * key;
  if (s == 0) factors.decay = expf(last_log_g);
}

/// A block for each key head and chunk, with the value heads that share that key head.
template <int N>
__global__ void __launch_bounds__(chunk_threads, N == 16 ? 4 : 2) prepare_chunks(const __grid_constant__ DeltaNet net) {
  follow_earlier_kernels();
  const Chunk chunk = net.step->chunks[block_row()];
  const StateRun run = net.step->chunked_runs[chunk.run];
  const int group = net.value_heads / net.key_heads;
  const int first_head = block_column() * group;
  ChunkKeys<N>& keys = keys_of<N>(net, block_row())[block_column()];
  ChunkValues<N>* values = values_of<N>(net, block_row()) + first_head;
  auto& shared = shared_memory<PrepareShared<N>>();

  const int column = 2 * thread_index() % head_size;
  const bool has_queries = 2 * thread_index() < head_size;
  convolve_chunk<N>(net, run, chunk.first, first_head, 2 * thread_index(), [&](int token, std::uint32_t pair) {
    as<std::uint32_t>(&(has_queries ? shared.convolved.queries : shared.convolved.keys)[token][column]) = pair;
    as<std::uint32_t>(&(has_queries ? keys.queries : keys.keys)[token][column]) = pair;
  });
  for (int i = 2 * thread_index() / head_size; i < group; i += 2) {
    convolve_chunk<N>(
        net, run, chunk.first, first_head + i, 2 * head_size + column,
        [&](int token, std::uint32_t pair) { as<std::uint32_t>(&values[i].values[token][column]) = pair; });
  }
  __syncthreads();
  if (warp_index() == 0) multiply_rows(shared.convolved.keys, shared.convolved.keys, shared.key_key);
  if (warp_index() == 1) multiply_rows(shared.convolved.queries, shared.convolved.keys, shared.query_key);
  if (warp_index() == 2) multiply_rows(shared.convolved.queries, shared.convolved.queries, shared.query_query);
  __syncthreads();
  for (int i = warp_index(); i < group; i += chunk_warps) {
    solve_chunk(net, run, chunk.first, first_head + i, shared, values[i].factors);
  }
}

template <int N>
struct ScanStage {
  ChunkKeys<N> keys;
  ChunkValues<N> values;
};
constexpr int scan_depth = 3;
constexpr int blocks_per_head = head_size / tile_size / chunk_warps;

/// Token t of `sums` takes square[t][s] of each token s of `terms` up to t.
template <int N>
__device__ void add_triangular_product(const SumTile* terms, const TokenSquare<N>& square, SumTile* sums) {
#pragma unroll
  for (int t = 0; t < N / tile_size; ++t) {
#pragma unroll
    for (int s = 0; s <= t; ++s) {
      sums[t].add_product(terms[s].rounded(), transposed_right_tile(square + t * tile_size, s * tile_size));
    }
  }
}

/// Columns of the state are independent, so a warp carries 16 of them alone. It holds them transposed, as sums, which
/// become the left side of the next product without leaving their lanes.
class StateTiles {
 public:
  __device__ StateTiles(const DeltaNet& net, const StateRun& run, int head)
      : matrix_(reinterpret_cast<float*>(net.matrix(run, head))),
        first_column_((block_column() % blocks_per_head * chunk_warps + warp_index()) * tile_size) {
    if (run.fresh) return;
#pragma unroll
    for (int i = 0; i < head_size / 2; i += 2) {
      const float2 pair = stored(i);
      tiles_[i / 8][i % 8] = pair.x;
      tiles_[i / 8][i % 8 + 1] = pair.y;
    }
  }

  __device__ int column(int i) const { return first_column_ + SumTile::row(i); }

  /// Takes in a chunk, and adds its output by column and token to tiles of zeros.
  template <int N>
  __device__ void advance(const ScanStage<N>& stage, SumTile (&output)[N / tile_size]) {
    constexpr int parts = N / tile_size;
    const ChunkFactors<N>& factors = stage.values.factors;
    SumTile recalled[parts];
#pragma unroll
    for (int tile = 0; tile < head_size / tile_size; ++tile) {
      const LeftTile state = tiles_[tile].rounded();
#pragma unroll
      for (int part = 0; part < parts; ++part) {
        const int first = part * tile_size;
        recalled[part].add_product(state, transposed_right_tile(stage.keys.keys + first, tile * tile_size));
        output[part].add_product(state, transposed_right_tile(stage.keys.queries + first, tile * tile_size));
      }
    }
#pragma unroll
    for (int i = 0; i < 8 * parts; ++i) {
      const int token = i / 8 * tile_size + SumTile::column(i % 8);
      float& value = recalled[i / 8][i % 8];
      value = fmaf(-factors.recall[token], value, stage.values.values[token][column(i % 8)].value());
      output[i / 8][i % 8] *= factors.read[token];
    }
    SumTile learnt[parts];
    add_triangular_product<N>(recalled, factors.solution, learnt);
    add_triangular_product<N>(learnt, factors.scores, output);

#pragma unroll
    for (int i = 0; i < 8 * parts; ++i) {
      learnt[i / 8][i % 8] *= factors.carry[i / 8 * tile_size + SumTile::column(i % 8)];
    }
    const float decay = factors.decay;
#pragma unroll
    for (int tile = 0; tile < head_size / tile_size; ++tile) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        tiles_[tile][i] *= decay;
      }
#pragma unroll
      for (int part = 0; part < parts; ++part) {
        tiles_[tile].add_product(learnt[part].rounded(),
                                 right_tile(stage.keys.keys + part * tile_size, tile * tile_size));
      }
    }
  }

  __device__ void store() const {
#pragma unroll
    for (int i = 0; i < head_size / 2; i += 2) {
      stored(i) = {tiles_[i / 8][i % 8], tiles_[i / 8][i % 8 + 1]};
    }
  }

 private:
  __device__ float2& stored(int i) const {
    constexpr int run = ColumnRun<Fp32Codec>::rows;
    const int row = i / 8 * tile_size + SumTile::column(i % 8);
    return as<float2>(matrix_ + (row / run * head_size + column(i % 8)) * run + row % run);
  }

  float* matrix_;
  int first_column_;
  SumTile tiles_[head_size / tile_size];
};

template <class T>
__device__ void copy_whole(T& to, const T& from) {
  constexpr int words = sizeof(T) / sizeof(uint4);
#pragma unroll
  for (int round = 0; round < parts_of(words, chunk_threads); ++round) {
    const int i = round * chunk_threads + thread_index();
    if (i < words) copy_async(&as<uint4>(&to) + i, &as<uint4>(&from) + i);
  }
}

/// Two blocks for each value head and run.
template <int N>
__global__ void __launch_bounds__(chunk_threads) scan_chunks(const __grid_constant__ DeltaNet net) {
  release_next_kernel();
  const StateRun run = net.step->chunked_runs[block_row()];
  const int head = block_column() / blocks_per_head;
  const int key_head = head / (net.value_heads / net.key_heads);
  const int chunks = parts_of(run.rows, N);
  StateTiles state(net, run, head);
  await_earlier_kernels();

  auto& stages = shared_memory<ScanStage<N>[scan_depth]>();
  const auto fetch = [&](int chunk) {
    if (chunk < chunks) {
      copy_whole(stages[chunk % scan_depth].keys, keys_of<N>(net, run.first_chunk + chunk)[key_head]);
      copy_whole(stages[chunk % scan_depth].values, values_of<N>(net, run.first_chunk + chunk)[head]);
    }
    commit_copies();
  };
  for (int chunk = 0; chunk < scan_depth - 1; ++chunk) {
    fetch(chunk);
  }
  for (int chunk = 0; chunk < chunks; ++chunk) {
    await_copies<scan_depth - 2>();
    __syncthreads();  // This chunk has arrived for everybody, and the stage of the one before is free.
    fetch(chunk + scan_depth - 1);
    SumTile output[N / tile_size];
    state.advance(stages[chunk % scan_depth], output);
#pragma unroll
    for (int i = 0; i < N / 2; ++i) {
      const int token = chunk * N + i / 8 * tile_size + SumTile::column(i % 8);
      if (token >= run.rows) continue;
      net.output[run.first_row + token][head * head_size + state.column(i % 8)] = narrow(output[i / 8][i % 8]);
    }
  }
  state.store();

  // The window moves on here, since the first kernel has other blocks that read it.
  if (block_column() % blocks_per_head != 0) return;
  for (int channel = thread_index(); channel < net.head_channels(); channel += chunk_threads) {
    for (int i = 0; i < window_tokens; ++i) {
      const int row = run.first_row + run.rows - window_tokens + i;
      net.window(run, head)[i][channel] = net.qkv[row][net.column(head, channel)];
    }
  }
}

/// A block for each value head and chunk, and a warp for each token.
__global__ void __launch_bounds__(warp_size* warp_size) gate_chunks(const __grid_constant__ DeltaNet net) {
  release_next_kernel();
  const Chunk chunk = net.step->chunks[block_row()];
  const StateRun run = net.step->chunked_runs[chunk.run];
  const GatedNorm norm(net);
  await_earlier_kernels();
  if (chunk.first + warp_index() >= run.rows) return;
  const int row = run.first_row + chunk.first + warp_index();
  const BFloat16* outputs = net.output[row] + block_column() * head_size;
  GatedNorm::write(net, row, block_column(), norm.gates(net, row, block_column()),
                   [&](int column) { return outputs[column].value(); });
}

template <int N>
void launch_chunks(Stream& stream, const DeltaNet& net, const StepSizes& sizes) {
  static_assert(scan_depth * sizeof(ScanStage<N>) <= most_shared_bytes);
  launch(stream, {net.key_heads, sizes.chunks, chunk_threads, sizeof(PrepareShared<N>)}, prepare_chunks<N>, net);
  launch(stream,
         {blocks_per_head * net.value_heads, sizes.chunked_runs, chunk_threads, scan_depth * sizeof(ScanStage<N>)},
         scan_chunks<N>, net);
  launch(stream, {net.value_heads, sizes.chunks, N * warp_size}, gate_chunks, net);
}

}  // namespace

Bytes chunk_bytes(int key_heads, int value_heads) {
  return (tuning().chunk_tokens == 16 ? bytes_of_chunk<16> : bytes_of_chunk<32>)(key_heads, value_heads);
}

void run_chunked(Stream& stream, const DeltaNet& net, const StepSizes& sizes) {
  (tuning().chunk_tokens == 16 ? launch_chunks<16> : launch_chunks<32>)(stream, net, sizes);
}

}  // namespace serve::detail::gpu
