#pragma once
// DeltaNet's causal convolution over tokens, with its SiLU. A task takes a few whole rows of one piece, so that it
// reads its inputs, the taps and the slot's window as streams.

#include <span>
#include <vector>

#include "kernels/context.hpp"
#include "kernels/cpu/instruction_set.hpp"

namespace serve::detail {

class Convolution {
 public:
  Convolution(const InstructionSet& set, KernelContext& context);

  /// Every input goes through the window's codec first, and each piece's last firm ones stay in its slot.
  /// The result has the rows of `inputs`, and lasts until the next call.
  Rows run(const Pass& pass, int layer, std::span<const float> taps, const Rows& inputs);

 private:
  /// Tokens [first, end) of a piece. The one that starts it is alone in touching the slot's window.
  struct Task {
    const Piece* piece;
    int first;
    int end;
  };

  struct alignas(cache_line) Workspace {
    Scratch<std::byte> encoded;
    Scratch<const float*> oldest_first;
    RowBuffer recent;
  };

  void run(const Task& task, int layer, std::span<const float> taps, const Rows& inputs, const Rows& outputs,
           Workspace& workspace) const;

  const InstructionSet& set_;
  KernelContext& context_;
  int tap_count_;
  std::vector<Task> tasks_;
  std::vector<Workspace> workspaces_;
  RowBuffer outputs_;
};

}  // namespace serve::detail
