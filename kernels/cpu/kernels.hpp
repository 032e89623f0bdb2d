#pragma once
// The tuned kernel set. kernels/reference/kernels.hpp says what each operation does.

#include <initializer_list>
#include <map>
#include <string>
#include <vector>

#include "kernels/cpu/attention.hpp"
#include "kernels/cpu/delta_net.hpp"
#include "kernels/cpu/matmul.hpp"

namespace serve::detail {

class CpuKernels {
 public:
  using Matrix = PackedMatrix;
  using Vector = std::vector<float>;
  using Buffer = RowBuffer;
  using Weights = Linear<CpuKernels>;

  /// The context's states must be in strips of `set.strip_width`. `matrices` is zeros, for all that it will load.
  CpuKernels(KernelContext& context, const InstructionSet& set, std::byte* matrices);

  Matrix load_matrix(MatrixSource& reader, const std::string& name);
  Bytes matrix_bytes() const { return matrix_bytes_; }
  /// What most of the weights are multiplied by.
  std::string_view activations() const;

  void embed(const Matrix& embedding, std::span<const TokenId> tokens, const Rows& output);
  void rotary_angles(std::span<const Tokens> positions, const Rows& output) const;
  void copy(const Rows& input, const Rows& output) const;
  void normalise(const Rows& input, const Vector& factors, const Rows& output) const;

  void project(const Rows& input, std::initializer_list<Projection<CpuKernels>> projections);

  void project_and_add(const Rows& input, const Weights& linear, const Rows& sum) {
    matmul_.multiply_and_add(input, {&linear.matrix, linear.bias, sum});
  }

  void project_gated(const Rows& input, const Weights& gate, const Weights& up, const Rows& output) {
    matmul_.multiply_gated(input, {&gate.matrix, gate.bias}, {&up.matrix, up.bias, output});
  }

  void store_keys_values(int layer, const Pass& pass, const Vector& norm, const Rows& angles, const Rows& keys,
                         const Rows& values) {
    attention_.store(layer, pass, norm, angles, keys, values);
  }

  void attend(int layer, const Pass& pass, const Vector& norm, const Rows& angles, const Rows& queries,
              const Rows& output) {
    attention_.attend(pass, {layer, norm, angles, queries, output});
  }

  void delta_net(int layer, const Pass& pass, const DeltaNetWeights<CpuKernels>& weights, const DeltaNetInputs& inputs,
                 const Rows& output) {
    const Matmul::Operand gate{&weights.gate.matrix, weights.gate.bias, inputs.gates};
    delta_net_.run(pass, {layer, weights.taps, weights.dt_bias, weights.a_log, weights.norm, gate, inputs, output});
  }

 private:
  KernelContext& context_;
  const InstructionSet& set_;
  Matmul matmul_;
  Attention attention_;
  DeltaNet delta_net_;
  std::byte* matrices_;
  Bytes matrix_bytes_ = 0;
  std::map<std::string_view, std::int64_t> parameters_by_activations_;
  std::vector<Matmul::Operand> operands_;
  std::vector<Scratch<float>> bands_;  ///< By thread.
};

}  // namespace serve::detail
