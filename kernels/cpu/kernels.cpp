#include "kernels/cpu/kernels.hpp"

#include "kernels/cpu/row_operations.hpp"
#include "src/backend/lowered.hpp"

namespace serve::detail {
namespace {

Bytes packed_bytes(const HostContext& context, int panel_width) {
  Bytes bytes = 0;
  for (const TensorSpec& tensor : tensors_of(context.shape)) {
    if (tensor.role) bytes += PackedMatrix::bytes(lowered(format_of(tensor, context.codecs)), panel_width);
  }
  return bytes;
}

}  // namespace

CpuKernels::CpuKernels(HostContext& context, const InstructionSet& set)
    : context_(context),
      set_(set),
      matmul_(set, context.threads),
      attention_(set, context),
      delta_net_(set, context),
      matrices_(packed_bytes(context, set.panel_width), Region::Pages::huge),
      bands_(context.threads.size()) {}

PackedMatrix CpuKernels::load_matrix(WeightReader& reader, const std::string& name) {
  const MatrixFormat format = lowered(reader.format(name));
  PackedMatrix matrix(format, set_, matrices_.data() + matrix_bytes_);
  matrix_bytes_ += PackedMatrix::bytes(format, set_.panel_width);
  read_lowered(reader, name,
               [&](int first_row, int rows, const std::byte* blocks) { matrix.pack(first_row, rows, blocks); });
  parameters_by_activations_[matmul_.kernels_for(matrix.form()).activations] +=
      std::int64_t{format.outputs} * format.inputs;
  return matrix;
}

void CpuKernels::describe(BackendInfo& info) const {
  info.name = "cpu";
  info.instruction_set = set_.name;
  info.threads = context_.threads.size();
  const auto parameters = [](const auto& entry) { return entry.second; };
  info.activations = std::ranges::max_element(parameters_by_activations_, {}, parameters)->first;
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
