// Matrices times many rows. A block multiplies some strips by some rows, which its warps share through a pipeline of
// asynchronous copies.
//
// Every tiling sums in one order: half of the warps take a strip's even patches, the others the odd ones, and the two
// sums are added last. That makes a result independent of the batch.

#include <algorithm>

#include "kernels/cuda/device/packings.cuh"

namespace serve::detail::gpu {
namespace {

constexpr int stage_patches = input_alignment / patch_inputs;
constexpr int stage_groups = input_alignment / group_size;

/// `Teams` pairs of warps each multiply `Strips` strips by `Octets` eights of rows.
template <int Teams, int Strips, int Octets, int SharedKib>
struct Tiling {
  static constexpr int teams = Teams;
  static constexpr int warp_strips = Strips;
  static constexpr int octets = Octets;
  static constexpr int strips = Teams * Strips;
  static constexpr int rows = 8 * Octets;
  static constexpr int warps = Teams * stage_patches;
  static constexpr int threads = warps * warp_size;
  static constexpr int shared_bytes = SharedKib * 1024;
};

template <class Layout, class Tiles>
class TilePipeline {
 public:
  using Sums = float[Tiles::warp_strips][Tiles::octets][4];

  __device__ TilePipeline(const Product& product, const PackedMatrix& matrix, int first_strip, int first_row)
      : product_(product), matrix_(matrix), first_strip_(first_strip), first_row_(first_row) {}

  __device__ void add_products(Sums& sums) const {
    const int steps = matrix_.patches / stage_patches;
    // The first group of copies has the weights of all the early stages, which need not wait.
    for (int step = 0; step < min(steps, depth - 1); ++step) {
      copy_weights(step);
    }
    await_earlier_kernels();
    for (int step = 0; step < depth - 1; ++step) {
      if (step < steps) copy_inputs(step);
      commit_copies();
    }
    for (int step = 0; step < steps; ++step) {
      await_copies<depth - 2>();
      __syncthreads();  // This stage has arrived for everybody, and the one before is free.
      if (step + depth - 1 < steps) {
        copy_weights(step + depth - 1);
        copy_inputs(step + depth - 1);
      }
      commit_copies();
      add_stage(stage(step), sums);
    }
  }

 private:
  /// Everything is in the order in which lanes read it, so no two meet in a bank.
  struct Stage {
    uint4 inputs[stage_groups][Tiles::octets][warp_size];
    uint4 codes[Tiles::warps][Tiles::warp_strips][Layout::pieces][warp_size];
    uint2 halves[Tiles::warps][Tiles::warp_strips][std::max(Layout::numbers, 1)][strip_outputs / 2];
  };
  static constexpr int depth = std::min<int>(8, Tiles::shared_bytes / sizeof(Stage));
  static_assert(depth >= 2);

  __device__ static Stage& stage(int step) { return (&shared_memory<Stage>())[step % depth]; }
  __device__ static int parity() { return warp_index() / Tiles::teams; }

  __device__ void copy_weights(int step) const {
    const int patch = step * stage_patches + parity();
#pragma unroll
    for (int i = 0; i < Tiles::warp_strips; ++i) {
      const int strip = min(first_strip_ + i, matrix_.strips() - 1);
#pragma unroll
      for (int piece = 0; piece < Layout::pieces; ++piece) {
        copy_async(&stage(step).codes[warp_index()][i][piece][lane_index()],
                   Layout::codes_at(matrix_, strip, patch, piece));
      }
      if constexpr (Layout::numbers > 0) {
        const int which = lane_index() % 4;
        if (which >= Layout::numbers) continue;
        copy_async(&stage(step).halves[warp_index()][i][which][lane_index() / 4],
                   Layout::numbers_at(matrix_, strip, patch, which));
      }
    }
  }

  __device__ void copy_inputs(int step) const {
    static_assert(stage_groups * Tiles::octets % Tiles::warps == 0);
#pragma unroll
    for (int round = 0; round < stage_groups * Tiles::octets / Tiles::warps; ++round) {
      const int group = warp_index() % stage_groups;
      const int octet = (round * Tiles::warps + warp_index()) / stage_groups;
      const int row = first_row_ + 8 * octet + lane_index() / 4;
      const BFloat16* inputs = product_.input[min(row, product_.rows - 1)] + step * input_alignment;
      copy_async(&stage(step).inputs[group][octet][lane_index()], inputs + group * group_size + lane_index() % 4 * 8,
                 row < product_.rows);
    }
  }

  __device__ Layout fragment(const Stage& stage, int i) const {
    Layout fragment{};
#pragma unroll
    for (int piece = 0; piece < Layout::pieces; ++piece) {
      fragment.codes[piece] = stage.codes[warp_index()][i][piece][lane_index()];
    }
#pragma unroll
    for (int which = 0; which < Layout::numbers; ++which) {
      fragment.halves[which] = stage.halves[warp_index()][i][which][lane_index() / 4];
    }
    return fragment;
  }

  __device__ void add_stage(const Stage& stage, Sums& sums) const {
#pragma unroll
    for (int group = 0; group < patch_groups; ++group) {
      WeightGroup<Layout> weights[Tiles::warp_strips];
#pragma unroll
      for (int i = 0; i < Tiles::warp_strips; ++i) {
        weights[i] = {matrix_, fragment(stage, i), group};
      }
#pragma unroll
      for (int octet = 0; octet < Tiles::octets; ++octet) {
        const uint4 inputs = stage.inputs[parity() * patch_groups + group][octet][lane_index()];
#pragma unroll
        for (int i = 0; i < Tiles::warp_strips; ++i) {
          weights[i].add_product(inputs, sums[i][octet]);
        }
      }
    }
  }

  const Product& product_;
  const PackedMatrix& matrix_;
  int first_strip_;
  int first_row_;
};

/// Ends four neighbouring results of a row. A matrix's outputs are a multiple of four, or are followed by padding.
__device__ void finish_four(const Product& product, const PackedMatrix& matrix, int row, int output, float4 sums) {
  if (matrix.bias != nullptr) {
    const auto bias = [&](int i) { return output + i < matrix.outputs ? matrix.bias[output + i] : 0; };
    sums = {sums.x + bias(0), sums.y + bias(1), sums.z + bias(2), sums.w + bias(3)};
  }
  const int column = matrix.column + output;
  if (product.ending == Ending::store) {
    as<uint2>(product.output[row] + column) = {pair_of(sums.x, sums.y), pair_of(sums.z, sums.w)};
    return;
  }
  auto& wide = as<float4>(product.wide_output[row] + column);
  const float4 old = product.ending == Ending::add ? wide : float4{};
  wide = {old.x + sums.x, old.y + sums.y, old.z + sums.z, old.w + sums.w};
}

template <class Tiles>
__global__ void __launch_bounds__(Tiles::threads) tiled_matmul(const __grid_constant__ Product product) {
  release_next_kernel();
  // Blocks that start together share their weights, which are then read from memory once.
  const int first_row = block_column() * Tiles::rows;
  const Assignment assignment = assignment_of(product, block_row(), Tiles::strips);
  const PackedMatrix& matrix = product.matrices[assignment.matrix];
  const int team_strip = warp_index() % Tiles::teams * Tiles::warp_strips;
  float sums[Tiles::warp_strips][Tiles::octets][4] = {};
  with_layout(matrix.form, [&]<class Layout>(Layout) {
    TilePipeline<Layout, Tiles>(product, matrix, assignment.block * Tiles::strips + team_strip, first_row)
        .add_products(sums);
  });

  // Through shared memory, the two halves meet and rows are written in whole lines.
  constexpr int outputs = Tiles::strips * strip_outputs;
  using Halves = float[stage_patches][Tiles::rows][outputs + 4];
  static_assert(sizeof(Halves) <= Tiles::shared_bytes);
  auto& halves = shared_memory<Halves>();
  __syncthreads();
#pragma unroll
  for (int i = 0; i < Tiles::warp_strips * Tiles::octets * 4; ++i) {
    const int strip = i / 4 / Tiles::octets;
    const int octet = i / 4 % Tiles::octets;
    const int output = (team_strip + strip) * strip_outputs + lane_index() / 4 + i / 2 % 2 * 8;
    halves[warp_index() / Tiles::teams][8 * octet + lane_index() % 4 * 2 + i % 2][output] = sums[strip][octet][i % 4];
  }
  __syncthreads();
  for (int i = 4 * thread_index(); i < Tiles::rows * outputs; i += 4 * Tiles::threads) {
    const int row = first_row + i / outputs;
    const int output = assignment.block * outputs + i % outputs;
    if (row >= product.rows || output >= matrix.outputs) continue;
    const float4 even = as<float4>(&halves[0][i / outputs][i % outputs]);
    const float4 odd = as<float4>(&halves[1][i / outputs][i % outputs]);
    finish_four(product, matrix, row, output, {even.x + odd.x, even.y + odd.y, even.z + odd.z, even.w + odd.w});
  }
}

struct Candidate {
  void (*kernel)(Product);
  Grid grid;
  double cost;
};

/// A block's time goes with the bytes that it reads or with its products, whichever is more, and the multiprocessor
/// with the most blocks ends last.
template <class Tiles>
Candidate candidate(const Product& product) {
  const Grid grid{parts_of(product.rows, Tiles::rows), blocks_for(product, Tiles::strips), Tiles::threads,
                  Tiles::shared_bytes};
  constexpr int outputs = Tiles::strips * strip_outputs;
  constexpr double products_per_byte = 24;
  const double weight_bytes = packed_bytes(product.matrices[0].form, outputs, input_alignment);
  const double bytes = weight_bytes / input_alignment + 2.0 * Tiles::rows;
  const int rounds = parts_of(grid.columns * grid.rows, device().multiprocessors);
  return {tiled_matmul<Tiles>, grid, rounds * std::max(bytes, outputs * Tiles::rows / products_per_byte)};
}

}  // namespace

void multiply_tiled(Stream& stream, const Product& product) {
  const Candidate candidates[] = {candidate<Tiling<4, 2, 8, 99>>(product), candidate<Tiling<4, 2, 4, 99>>(product),
                                  candidate<Tiling<4, 1, 4, 72>>(product), candidate<Tiling<4, 1, 2, 64>>(product),
                                  candidate<Tiling<2, 1, 2, 48>>(product)};
  const Candidate* best = std::min_element(std::begin(candidates), std::end(candidates),
                                           [](const Candidate& a, const Candidate& b) { return a.cost < b.cost; });
  launch(stream, best->grid, best->kernel, product);
}

}  // namespace serve::detail::gpu
