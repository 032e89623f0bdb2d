#include "kernels/cuda/matmul.hpp"

#include <algorithm>

#include "kernels/cuda/row_kernels.hpp"
#include "kernels/cuda/tuning.hpp"

namespace serve::detail::gpu {
namespace {

Form form_of_linear(const Linear<WeightStore>* linear) { return linear->matrix.packed.form; }

}  // namespace

/// cuBLAS and the thin kernel each choose their order of summation by the number of rows.
Matmul::Route Matmul::route_of(Linears linears, int rows) const {
  if (is_thin(rows)) return Route::thin;
  const bool has_groups = std::ranges::any_of(linears, [](const Linear<WeightStore>* linear) {
    return form_of_linear(linear) != Form::bf16 && form_of_linear(linear) != Form::generic;
  });
  return batch_invariant_ || (has_groups && rows <= tuning().most_tiled_rows) ? Route::tiled : Route::blas;
}

void Matmul::multiply(Linears linears, Product product, const SplitNorm& norm) {
  const Route route = route_of(linears, product.rows);
  // cuBLAS takes them as one matrix, so if one of them moves to the scratch, all do.
  const bool all_move = route == Route::blas && std::ranges::any_of(linears, [](const Linear<WeightStore>* linear) {
                          return form_of_linear(linear) != Form::bf16;
                        });
  const auto moves = [&](const Linear<WeightStore>* linear) {
    return all_move || form_of_linear(linear) == Form::generic;
  };

  if (const Linear<WeightStore>* only = *linears.begin(); linears.size() == 1 && moves(only)) {
    // The head is far larger than the scratch, so it goes panel by panel.
    const PackedMatrix& whole = only->matrix.packed;
    const auto panel =
        static_cast<int>(scratch_values_ / (whole.patches * patch_inputs)) / strip_outputs * strip_outputs;
    product.count = 1;
    for (int first = 0; first < whole.outputs; first += panel) {
      product.matrices[0] = expanded(*only, first, std::min(panel, whole.outputs - first), 0);
      product.matrices[0].column = first;
      run(route, product, norm);
    }
    return;
  }
  int column = 0;
  for (const Linear<WeightStore>* linear : linears) {
    PackedMatrix& matrix = product.matrices[product.count++];
    matrix = linear->matrix.packed;
    matrix.bias = linear->bias.data();
    if (moves(linear)) matrix = expanded(*linear, 0, matrix.outputs, column);
    matrix.column = column;
    column += matrix.strips() * strip_outputs;
  }
  run(route, product, norm);
}

PackedMatrix Matmul::expanded(const Linear<WeightStore>& linear, int first, int count, int scratch_row) {
  const WeightStore::Matrix& matrix = linear.matrix;
  const int inputs = matrix.packed.patches * patch_inputs;
  const Activations rows{scratch_ + std::int64_t{scratch_row} * inputs, inputs};
  if (matrix.packed.form == Form::generic) {
    matrix.kernels.expand(stream_, matrix.codec.object(), matrix.encoded, first, padded(count, strip_outputs), rows);
  } else {
    PackedMatrix panel = matrix.packed;
    panel.data += packed_bytes(panel.form, first, inputs);
    panel.outputs = count;
    expand(stream_, panel, rows);
  }
  return {.data = reinterpret_cast<const std::byte*>(rows.data),
          .bias = linear.bias.data() != nullptr ? linear.bias.data() + first : nullptr,
          .outputs = count,
          .patches = matrix.packed.patches};
}

void Matmul::run(Route route, const Product& product, const SplitNorm& norm) {
  const auto in_scratch = [&](const PackedMatrix& matrix) {
    const auto* values = reinterpret_cast<const BFloat16*>(matrix.data);
    return std::less_equal<>()(scratch_, values) && std::less<>()(values, scratch_ + scratch_values_);
  };
  if (std::any_of(product.matrices, product.matrices + product.count, in_scratch)) stream_.fence();
  if (route == Route::thin) multiply_thin(stream_, product, norm);
  if (route == Route::tiled) multiply_tiled(stream_, product);
  if (route == Route::blas) run_blas(product);
}

void Matmul::run_blas(const Product& product) {
  Product joined = product;
  const PackedMatrix& last = product.matrices[product.count - 1];
  joined.matrices[0].outputs = last.column + last.outputs - product.matrices[0].column;
  blas_.multiply(joined);
  for (const PackedMatrix& matrix : std::span(product.matrices, product.count)) {
    if (matrix.bias == nullptr) continue;
    if (product.ending == Ending::store) {
      add_bias(stream_, matrix.bias, matrix.outputs, product.rows, product.output.from_column(matrix.column));
    } else {
      add_bias(stream_, matrix.bias, matrix.outputs, product.rows, product.wide_output.from_column(matrix.column));
    }
  }
}

}  // namespace serve::detail::gpu
