#pragma once
// The two ways in which a warp of thin_matmul keeps its patches of a strip in flight. Each starts to fetch weights when
// it is made, and touches the inputs only from `start` on.

#include <algorithm>

#include "kernels/cuda/device/packings.cuh"

namespace serve::detail::gpu {

/// A warp's patches of one strip: `first`, and every `stride`-th after it.
struct WarpPatches {
  const PackedMatrix& matrix;
  int strip;
  int first;
  int stride;
};

/// The lane's inputs, for rows that come in `Octets` eights.
template <int Octets>
class LaneInputs {
 public:
  using OfPatch = uint4[patch_groups * Octets];

  LaneInputs() = default;
  __device__ LaneInputs(Activations input, int rows) {
#pragma unroll
    for (int octet = 0; octet < Octets; ++octet) {
      // A lane with no token repeats the last, which costs no more traffic and no branch.
      rows_[octet] = input[min(8 * octet + lane_index() / 4, rows - 1)] + lane_index() % 4 * 8;
    }
  }

  __device__ void load(int patch, OfPatch& inputs) const {
#pragma unroll
    for (int i = 0; i < patch_groups * Octets; ++i) {
      inputs[i] = as<uint4>(rows_[i % Octets] + patch * patch_inputs + i / Octets * group_size);
    }
  }

 private:
  const BFloat16* rows_[Octets] = {};
};

template <class Layout, int Octets>
__device__ void add_patch(const PackedMatrix& matrix, const Layout& fragment, const uint4* inputs,
                          float (&sums)[Octets][4]) {
#pragma unroll
  for (int group = 0; group < patch_groups; ++group) {
    const WeightGroup<Layout> weights(matrix, fragment, group);
#pragma unroll
    for (int octet = 0; octet < Octets; ++octet) {
      weights.add_product(inputs[group * Octets + octet], sums[octet]);
    }
  }
}

/// Loads go straight to registers. They share a few scoreboards, so a use may wait for later loads than its own.
template <class Layout, int Octets>
class RegisterStream {
 public:
  __device__ RegisterStream(const WarpPatches& patches, std::byte* /*ring*/) : own_(patches) {
#pragma unroll
    for (int slot = 0; slot < depth; ++slot) {
      const int patch = own_.first + slot * own_.stride;
      if (patch < own_.matrix.patches) weights_[slot] = load_fragment<Layout>(own_.matrix, own_.strip, patch);
    }
  }

  __device__ void start(Activations input, int rows) {
    rows_ = {input, rows};
#pragma unroll
    for (int slot = 0; slot < depth; ++slot) {
      const int patch = own_.first + slot * own_.stride;
      if (patch < own_.matrix.patches) rows_.load(patch, inputs_[slot]);
    }
  }

  __device__ void add_products(float (&sums)[Octets][4]) {
    for (int round = own_.first; round < own_.matrix.patches; round += depth * own_.stride) {
#pragma unroll
      for (int slot = 0; slot < depth; ++slot) {
        const int patch = round + slot * own_.stride;
        if (patch < own_.matrix.patches) add_patch(own_.matrix, weights_[slot], inputs_[slot], sums);
        const int next = patch + depth * own_.stride;
        if (next < own_.matrix.patches) {
          weights_[slot] = load_fragment<Layout>(own_.matrix, own_.strip, next);
          rows_.load(next, inputs_[slot]);
        }
      }
    }
  }

 private:
  /// Patches in flight, as many as fit in about 50 registers.
  static constexpr int depth = std::max(2, 56 / (4 * Layout::pieces + 2 * Layout::numbers + 8 * Octets));

  WarpPatches own_;
  LaneInputs<Octets> rows_;
  Layout weights_[depth];
  typename LaneInputs<Octets>::OfPatch inputs_[depth];
};

/// Asynchronous copies fill a ring of shared memory, and are waited for by group, the oldest first. A lane reads back
/// only what it has copied itself, so there is no barrier.
template <class Layout, int Octets, int RingBytes>
class RingStream {
 public:
  __device__ RingStream(const WarpPatches& patches, std::byte* ring) : own_(patches), ring_(ring) {
#pragma unroll 1
    for (int slot = 0; slot < depth; ++slot) {
      fetch(slot, own_.first + slot * own_.stride);
    }
  }

  __device__ void start(Activations input, int rows) {
    rows_ = {input, rows};
    if (own_.first < own_.matrix.patches) rows_.load(own_.first, inputs_);
  }

  __device__ void add_products(float (&sums)[Octets][4]) {
#pragma unroll 1
    for (int patch = own_.first, slot = 0; patch < own_.matrix.patches; patch += own_.stride) {
      await_copies<depth - 1>();
      add_patch(own_.matrix, fragment_in(slot), inputs_, sums);
      if (patch + own_.stride < own_.matrix.patches) rows_.load(patch + own_.stride, inputs_);
      fetch(slot, patch + depth * own_.stride);
      slot = slot + 1 < depth ? slot + 1 : 0;
    }
    __syncwarp();  // The ring is free for other uses.
  }

 private:
  static constexpr int code_bytes = warp_size * Layout::pieces * sizeof(uint4);
  static constexpr int slot_bytes = code_bytes + warp_size * Layout::numbers * sizeof(uint2);
  static constexpr int depth = RingBytes / slot_bytes;
  static_assert(depth >= 2);

  __device__ uint4* codes_in(int slot, int piece) const {
    return &as<uint4>(ring_ + slot * slot_bytes) + piece * warp_size + lane_index();
  }

  __device__ uint2* numbers_in(int slot, int which) const {
    return &as<uint2>(ring_ + slot * slot_bytes + code_bytes) + which * warp_size + lane_index();
  }

  /// Past the last patch the group is empty, which keeps the count of those in flight.
  __device__ void fetch(int slot, int patch) const {
    if (patch < own_.matrix.patches) {
#pragma unroll
      for (int piece = 0; piece < Layout::pieces; ++piece) {
        copy_async(codes_in(slot, piece), Layout::codes_at(own_.matrix, own_.strip, patch, piece));
      }
      if constexpr (Layout::numbers > 0) {
#pragma unroll
        for (int which = 0; which < Layout::numbers; ++which) {
          copy_async(numbers_in(slot, which), Layout::numbers_at(own_.matrix, own_.strip, patch, which));
        }
      }
    }
    commit_copies();
  }

  __device__ Layout fragment_in(int slot) const {
    Layout fragment{};
#pragma unroll
    for (int piece = 0; piece < Layout::pieces; ++piece) {
      fragment.codes[piece] = *codes_in(slot, piece);
    }
    if constexpr (Layout::numbers > 0) {
#pragma unroll
      for (int which = 0; which < Layout::numbers; ++which) {
        fragment.halves[which] = *numbers_in(slot, which);
      }
    }
    return fragment;
  }

  WarpPatches own_;
  std::byte* ring_;
  LaneInputs<Octets> rows_;
  typename LaneInputs<Octets>::OfPatch inputs_ = {};
};

}  // namespace serve::detail::gpu
