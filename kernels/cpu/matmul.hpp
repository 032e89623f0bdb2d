#pragma once
// Matrix products on the thread pool. The inputs are converted once for all the matrices that share them, and a task
// is one panel of outputs for every token: its weights come from memory once, and then from the core's own cache.

#include <span>
#include <vector>

#include <serve/core/threads.hpp>

#include "kernels/cpu/instruction_set.hpp"
#include "kernels/cpu/packed_matrix.hpp"

namespace serve::detail {

class Matmul {
 public:
  struct Operand {
    const PackedMatrix* matrix;
    std::span<const float> bias;
    Rows output;
  };

  Matmul(const InstructionSet& set, Threads& threads) : set_(set), threads_(threads), workspaces_(threads.size()) {}

  const FormKernels& kernels_for(Form form) const;

  void multiply(const Rows& input, std::span<const Operand> operands);
  /// Meanwhile it calls `other(task, thread)` for each of `tasks`, which must not depend on the product.
  template <class Body>
  void multiply_beside(const Rows& input, const Operand& operand, int tasks, const Body& other) {
    prepare(input, {&operand, 1});
    threads_.for_each_of_both(tasks, other, operand.matrix->panels(),
                              [&](int panel, int thread) { write_panel(input, operand, panel, workspaces_[thread]); });
  }
  void multiply_and_add(const Rows& input, const Operand& operand);
  /// Writes silu(gate) * up to the output of `up`.
  void multiply_gated(const Rows& input, const Operand& gate, const Operand& up);

 private:
  using Conversion = decltype(FormKernels::prepare);

  /// The current inputs after one conversion.
  struct Prepared {
    Scratch<std::byte> bytes;
    std::ptrdiff_t stride = 0;
    Conversion by = nullptr;  ///< Null while the room is vacant.
  };

  struct alignas(cache_line) Workspace {
    Scratch<float> sums;
    Scratch<float> gate_sums;
    Scratch<float> band;
    Scratch<float> decoded;
  };

  Prepared* prepared_by(Conversion conversion);
  void prepare(const Rows& input, std::span<const Operand> operands);
  /// One panel's sums with their bias, as wide as the panel has real outputs.
  Rows panel_sums(const Rows& input, const Operand& operand, int panel, Workspace& workspace, const Rows& room);
  void write_panel(const Rows& input, const Operand& operand, int panel, Workspace& workspace);
  Rows panel_room(const Rows& input, Scratch<float>& scratch) const;

  const InstructionSet& set_;
  Threads& threads_;
  std::vector<Workspace> workspaces_;
  std::vector<Prepared> prepared_;
  RowBuffer gates_;
};

}  // namespace serve::detail
