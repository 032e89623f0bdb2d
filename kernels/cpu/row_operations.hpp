#pragma once
// Small operations on one row, which several of the `cpu` kernels build from an instruction set's loops.

#include <serve/quant/codec.hpp>
#include <serve/quant/float_matrix.hpp>

#include "kernels/cpu/instruction_set.hpp"
#include "kernels/memory.hpp"

namespace serve::detail {

inline void rms_norm(const InstructionSet& set, const float* input, const std::vector<float>& factors, float epsilon,
                     float* output) {
  const int size = static_cast<int>(factors.size());
  const float mean = set.sum_of_squares(input, size) / static_cast<float>(size);
  set.scale(input, 1 / std::sqrt(mean + epsilon), factors.data(), size, output);
}

inline Rows as_rows(const FloatMatrix& matrix) {
  return {matrix[0], matrix.height(), matrix.width(), matrix.height() > 1 ? matrix[1] - matrix[0] : matrix.width()};
}

inline void copy_rows(const Rows& from, const Rows& to) {
  for (int row = 0; row < from.count; ++row) {
    std::copy_n(from[row], from.width, to[row]);
  }
}

inline void prefetch_floats(const float* values, int count) {
  for (int i = 0; i < count; i += cache_line / sizeof(float)) {
    __builtin_prefetch(values + i);
  }
}

/// As `codec.encode`, for a codec of one row.
inline void encode_row(const InstructionSet& set, const AnyCodec& codec, const float* values, int width, Site site,
                       std::byte* blocks) {
  if (codec.form() == Form::bf16) return set.narrow(values, width, blocks);
  codec.encode(values, width, site, blocks);
}

/// As `codec.decode`, for a codec of one row and rows that are `stride` bytes apart. `ahead` is as `widen` takes it.
inline void decode_rows(const InstructionSet& set, const AnyCodec& codec, const std::byte* blocks, Bytes stride,
                        const Rows& rows, Bytes ahead = 0) {
  if (codec.form() == Form::bf16) return set.widen(blocks, stride, rows, ahead);
  for (int row = 0; row < rows.count; ++row) {
    codec.decode(blocks + row * stride, rows.width, rows[row]);
  }
}

/// The product of fp32 rows with panel_width columns of other fp32 rows, whose count is the depth.
inline Product product_of(const Rows& inputs, const Rows& panel, const Rows& sums) {
  constexpr std::ptrdiff_t float_bytes = sizeof(float);
  return {.inputs = reinterpret_cast<const std::byte*>(inputs.data),
          .input_stride = inputs.stride * float_bytes,
          .tokens = inputs.count,
          .panel = reinterpret_cast<const std::byte*>(panel.data),
          .panel_stride = panel.stride * float_bytes,
          .depth = panel.count,
          .sums = sums.data,
          .sum_stride = sums.stride};
}

}  // namespace serve::detail
