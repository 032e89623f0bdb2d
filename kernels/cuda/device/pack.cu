// Puts weights into their packings at load. Thrust allocates and synchronizes, so it is never used inside a step.

#include <thrust/execution_policy.h>
#include <thrust/for_each.h>
#include <thrust/iterator/counting_iterator.h>

#include <serve/quant/lowering.hpp>

#include "kernels/cuda/device/packings.cuh"

namespace serve::detail::gpu {
namespace {

/// Writes one group of one padded row.
template <class Value>
struct PadGroup {
  const Value* values;
  int inputs;
  PackedMatrix matrix;

  __device__ void operator()(std::int64_t index) const {
    const int groups = matrix.patches * patch_groups;
    const std::int64_t output = index / groups;
    const int first = static_cast<int>(index % groups) * group_size;
    auto* group = reinterpret_cast<BFloat16*>(const_cast<std::byte*>(matrix.data)) + index * group_size;
    for (int i = 0; i < group_size; ++i) {
      const bool inside = output < matrix.outputs && first + i < inputs;
      group[i] = narrow(inside ? value_of(values[output * inputs + first + i], 0, {}) : 0);
    }
  }
};

/// Writes one lane's fragment of one patch. Padding has a scale of zero.
template <class Layout>
struct PackFragment {
  const typename Layout::Block* blocks;
  int inputs;
  PackedMatrix matrix;

  __device__ void operator()(std::int64_t index) const {
    const int lane = static_cast<int>(index % warp_size);
    const int patch = static_cast<int>(index / warp_size % matrix.patches);
    const int strip = static_cast<int>(index / warp_size / matrix.patches);
    const int groups = parts_of(inputs, group_size);
    std::uint32_t words[4 * Layout::pieces] = {};
    std::uint32_t halves[Layout::numbers][patch_groups] = {};
    for (int group = 0; group < patch_groups; ++group) {
      for (int side = 0; side < 2; ++side) {
        const std::int64_t output = strip * strip_outputs + 8 * side + lane / 4;
        if (output >= matrix.outputs || patch * patch_groups + group >= groups) continue;
        const auto& block = blocks[output * groups + patch * patch_groups + group];
        for (int which = 0; which < Layout::numbers; ++which) {
          halves[which][group] |= std::uint32_t{Layout::number_of(block, which).bits} << (16 * side);
        }
        for (int i = 0; i < 8; ++i) {
          Layout::put(words, group, side, i, block, lane % 4 * 8 + i);
        }
      }
    }
    auto& packed = const_cast<typename Layout::Patch&>(Layout::at(matrix, strip, patch));
    for (int piece = 0; piece < Layout::pieces; ++piece) {
      packed.codes[piece][lane] = {words[4 * piece], words[4 * piece + 1], words[4 * piece + 2], words[4 * piece + 3]};
    }
    for (int which = 0; which < Layout::numbers && lane % 4 == 0; ++which) {
      packed.halves[which][lane / 4] = {halves[which][0], halves[which][1]};
    }
  }
};

/// Both functors have 32 tasks in a patch.
template <class Functor, class Block>
void fill_patches(const std::byte* blocks, int inputs, const PackedMatrix& matrix) {
  const std::int64_t tasks = std::int64_t{matrix.strips()} * matrix.patches * warp_size;
  thrust::for_each_n(thrust::device, thrust::counting_iterator<std::int64_t>(0), tasks,
                     Functor{reinterpret_cast<const Block*>(blocks), inputs, matrix});
}

}  // namespace

Bytes packed_bytes(Form form, int outputs, int inputs) {
  Bytes patch_bytes = sizeof(BFloat16[strip_outputs][patch_inputs]);
  with_layout(form, [&]<class Layout>(Layout) {
    if constexpr (Layout::numbers > 0) patch_bytes = sizeof(typename Layout::Patch);
  });
  return patch_bytes * parts_of(outputs, strip_outputs) * (padded(inputs, input_alignment) / patch_inputs);
}

void pack(const std::byte* blocks, Form form, int inputs, const PackedMatrix& matrix) {
  if (form == Form::bf16) fill_patches<PadGroup<BFloat16>, BFloat16>(blocks, inputs, matrix);
  if (form == Form::fp16) fill_patches<PadGroup<Float16>, Float16>(blocks, inputs, matrix);
  if (form == Form::fp32) fill_patches<PadGroup<float>, float>(blocks, inputs, matrix);
  with_layout(form, [&]<class Layout>(Layout) {
    if constexpr (Layout::numbers > 0)
      fill_patches<PackFragment<Layout>, typename Layout::Block>(blocks, inputs, matrix);
  });
  check(cudaDeviceSynchronize(), "packing weights");
}

}  // namespace serve::detail::gpu
