#include "kernels/cpu/kernels.hpp"

#include "kernels/cpu/row_operations.hpp"

namespace serve::detail {

CpuKernels::CpuKernels(KernelContext& context, const InstructionSet& set, std::byte* matrices)
    : context_(context),
      set_(set),
      matmul_(set, context.threads),
      attention_(set, context),
      delta_net_(set, context, matmul_),
      matrices_(matrices),
      bands_(context.threads.size()) {}

PackedMatrix CpuKernels::load_matrix(MatrixSource& reader, const std::string& name) {
  const MatrixFormat format = reader.format(name).lowered();
  PackedMatrix matrix(format, set_, matrices_ + matrix_bytes_);
  matrix_bytes_ += PackedMatrix::bytes(format, set_.panel_width);
  reader.read_lowered(name,
                      [&](int first_row, int rows, const std::byte* blocks) { matrix.pack(first_row, rows, blocks); });
  parameters_by_activations_[matmul_.kernels_for(matrix.form()).activations] +=
      std::int64_t{format.outputs} * format.inputs;
  return matrix;
}

std::string_view CpuKernels::activations() const {
  const auto parameters = [](const auto& entry) { return entry.second; };
  return std::ranges::max_element(parameters_by_activations_, {}, parameters)->first;
}

void CpuKernels::embed(const Matrix& embedding, std::span<const TokenId> tokens, const Rows& output) {
  context_.threads.for_each(
      output.count, [&](int row, int thread) { embedding.decode_row(tokens[row], bands_[thread], output[row]); });
}

void CpuKernels::rotary_angles(std::span<const Tokens> positions, const Rows& output) const {
  context_.threads.for_each(output.count, [&](int row, int) { context_.rotary.angles(positions[row], output[row]); });
}

void CpuKernels::copy(const Rows& input, const Rows& output) const { copy_rows(input, output); }

void CpuKernels::normalise(const Rows& input, const Vector& factors, const Rows& output) const {
  const float epsilon = context_.shape.norm_epsilon;
  context_.threads.for_each(input.count,
                            [&](int row, int) { rms_norm(set_, input[row], factors, epsilon, output[row]); });
}

void CpuKernels::project(const Rows& input, std::initializer_list<Projection<CpuKernels>> projections) {
  operands_.clear();
  for (const auto& [linear, output] : projections) {
    operands_.push_back({&linear.matrix, linear.bias, output});
  }
  matmul_.multiply(input, operands_);
}

}  // namespace serve::detail
