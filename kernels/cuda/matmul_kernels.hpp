#pragma once
// Weight matrices as the device keeps them, and the kernels that multiply them. Matmul chooses among these.

#include <cstddef>

#include <serve/quant/forms.hpp>

#include "kernels/cuda/runtime.hpp"
#include "kernels/cuda/views.hpp"

namespace serve::detail::gpu {

/// A warp multiplies a strip of a matrix, patch by patch. Matrices are padded with zeros to whole strips, and their
/// inputs to a multiple of `input_alignment`; so are the rows that they multiply.
inline constexpr int strip_outputs = 16;
inline constexpr int patch_inputs = 2 * group_size;
inline constexpr int input_alignment = 2 * patch_inputs;

/// A codebook in bf16, with the entries' low bytes apart from their high ones.
struct BytePlanes {
  std::uint32_t low_bytes[4];
  std::uint32_t high_bytes[4];
};

/// In bf16 it is row-major, as cuBLAS wants it. A form with groups is patches in the order of device/packings.cuh,
/// strip by strip. The kernels here take no other form: Matmul first expands a generic matrix to bf16.
struct PackedMatrix {
  const std::byte* data = nullptr;
  const float* bias = nullptr;
  Form form = Form::bf16;
  BytePlanes codebook{};
  int outputs = 0;
  int patches = 0;  ///< In a strip.
  int column = 0;   ///< Where its first output goes in a row of results.

  SERVE_HOST_DEVICE int strips() const { return parts_of(outputs, strip_outputs); }
};

Bytes packed_bytes(Form form, int outputs, int inputs);

/// Fills `matrix` from blocks of `form`, row after row, which are on the device too. That is the matrix's own form, or
/// fp16 or fp32 for one in bf16. It returns when it is done.
void pack(const std::byte* blocks, Form form, int inputs, const PackedMatrix& matrix);

/// Writes the matrix as rows of bf16, padding included.
void expand(Stream& stream, const PackedMatrix& matrix, Activations output);
/// Writes only the rows that `picks` names, of which there are at most `most`.
void expand_rows(Stream& stream, const PackedMatrix& matrix, const List<int>* picks, int most, Activations output);

/// What becomes of a product, once its bias is added.
enum class Ending {
  store,       ///< In bf16.
  store_fp32,  ///< For logits.
  add,         ///< To the residual stream.
  gate,        ///< silu(first matrix's) * second matrix's, in bf16.
};

/// Up to four matrices times the same rows.
struct Product {
  static constexpr int most_matrices = 4;

  PackedMatrix matrices[most_matrices];
  int count = 0;
  Activations input;
  int rows = 0;
  Ending ending = Ending::store;
  Activations output;          ///< For `store` and `gate`.
  RowView<float> wide_output;  ///< For the others.
};

/// A norm that is split between two thin products, which saves the kernel between them. The one that adds to the
/// residual stream writes the new values times the norm's factors, and the sum of squares of each strip. The next one
/// multiplies those values, and only then divides by the root mean square.
struct SplitNorm {
  const float* factors = nullptr;
  Activations weighted;
  RowView<float> squares;  ///< By row and strip. Without them there is no norm.
  int width = 0;
  float epsilon = 0;
};

inline constexpr int most_thin_rows = 16;

/// For decoding, where a weight is used by one warp alone. With the ending `add` it begins `norm`, and with any
/// other it completes it. Matrices that are gated must have one form.
void multiply_thin(Stream& stream, const Product& product, const SplitNorm& norm);

/// For any number of rows, and any ending but `gate`. A result's bits do not depend on the number of rows.
void multiply_tiled(Stream& stream, const Product& product);

}  // namespace serve::detail::gpu
