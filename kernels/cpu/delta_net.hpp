#pragma once
// Gated DeltaNet, by the plain recurrence in prefill as in decode, so that no chunk boundary shows in the bits.
// A task takes one value head of one piece through the delta rule. Other threads project the gates meanwhile.

#include <vector>

#include "kernels/context.hpp"
#include "kernels/cpu/convolution.hpp"
#include "kernels/cpu/matmul.hpp"
#include "kernels/weights.hpp"

namespace serve::detail {

class DeltaNet {
 public:
  /// What ReferenceKernels::delta_net takes.
  struct Call {
    int layer;
    const std::vector<float>& taps;
    const std::vector<float>& dt_bias;
    const std::vector<float>& a_log;
    const std::vector<float>& norm;
    Matmul::Operand gate;
    DeltaNetInputs inputs;
    Rows output;
  };

  DeltaNet(const InstructionSet& set, KernelContext& context, Matmul& matmul);

  void run(const Pass& pass, const Call& call);

 private:
  struct alignas(cache_line) Workspace {
    Scratch<std::byte> unkept;
    Scratch<float> strips;
    Scratch<float> matrix;
    Scratch<float> one_strip;
    RowBuffer tokens;
  };

  /// One head's inputs to the delta rule, a row for each token of a piece. Outputs take the place of the values.
  /// The updates that were waiting have the rows below 0.
  struct HeadTokens {
    Rows values;  ///< In whole strips.
    Rows queries;
    Rows keys;
    Rows rates;        ///< The decay, and the learning rate.
    Rows corrections;  ///< Only if writes are deferred.

    RankOneUpdate update(int token) const { return {keys[token], corrections[token], rates[token]}; }
  };

  void run_head(const Call& call, const Piece& piece, const Rows& convolved, int head, Workspace& workspace) const;
  HeadTokens gather(const Call& call, const Piece& piece, const Rows& convolved, int head, Workspace& workspace) const;
  void read_waiting_updates(const Piece& piece, int layer, int head, const HeadTokens& tokens) const;
  void write_waiting_updates(const Piece& piece, int layer, int head, const HeadTokens& tokens) const;
  void advance(const HeadTokens& tokens, int first, int count, Site site, std::byte* strips,
               Workspace& workspace) const;
  void recur_in_strips(const Piece& piece, const HeadTokens& tokens, Site site, std::byte* stored,
                       Workspace& workspace) const;
  void recur_through_codec(const Piece& piece, const HeadTokens& tokens, Site site, std::byte* stored,
                           Workspace& workspace) const;

  const InstructionSet& set_;
  KernelContext& context_;
  Matmul& matmul_;
  Convolution convolution_;
  const DeltaNetShape& shape_;
  int padded_size_;  ///< A value head, in whole strips.
  int padded_keys_;  ///< A key head, in whole groups if writes are deferred.
  std::vector<Workspace> workspaces_;
};

}  // namespace serve::detail
