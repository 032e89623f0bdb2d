#pragma once
// The model's layers as a sequence of kernels. It computes what LayerSequence does on a host, but in bf16 between
// kernels, and it knows of a step only its sizes, so that it can be recorded as a graph.

#include <array>

#include "kernels/cuda/row_kernels.hpp"
#include "src/backend/cuda/matmul.hpp"
#include "src/backend/cuda/pool.hpp"
#include "src/backend/cuda/watcher.hpp"
#include "src/backend/cuda/workspace.hpp"

namespace serve::detail::gpu {

struct DeviceModel {
  ModelShape shape;
  int text_vocabulary = 0;
  Weights weights;
  WeightStore::Vector rotary_frequencies;
};

/// Enqueues one step, whose tables are in the workspace. With a watcher, it cannot be recorded.
class Forward {
 public:
  Forward(Stream& stream, Matmul& matmul, const DeviceModel& model, const Pool& pool, const Workspace& workspace,
          const StepSizes& sizes, const Watcher* watcher = nullptr);

  /// Leaves the logits in the workspace, and a token for each of their rows in `tokens`.
  void run(TokenId* tokens);
  /// After Planner::plan_commit. The log has so many rows for each layer.
  void commit(int logged_rows);

  /// The two methods of MtpHead. `by_slot` holds the head's outputs, before their final norm.
  void advance_mtp(RowView<float> by_slot, bool has_sources);
  void guess(RowView<float> by_slot, TokenId* tokens);

  /// Where the results of some Linears are.
  using Projected = std::array<Activations, Product::most_matrices>;

  // The parts of a layer, which tests also run alone.

  /// The two mixers, from their projections to the workspace's `attended` and `recalled`.
  void attention(int layer, const Projected& projected);
  void delta_net(int layer, const Projected& projected);
  /// From the normalised rows to `inner`.
  void mlp(const LayerWeights<WeightStore>& weights);
  /// Adds a projection to the residual stream, and normalises that for what comes next, if anything does.
  void add(Activations input, const Linear<WeightStore>& linear, const float* next_norm);

 private:
  using Layer = LayerWeights<WeightStore>;

  /// Normalises the tokens' embeddings, with which the residual stream starts.
  void embed(const float* factors, Activations output);
  void run_layer(int number, const float* next_norm);
  void sample(const Norm& outputs, TokenId* tokens);
  Activations log_of(int layer, int logged_rows) const;

  /// Multiplies the normalised rows.
  Projected project(Linears linears);
  Norm norm_by(const float* factors) const;

  Stream& stream_;
  Matmul& matmul_;
  const DeviceModel& model_;
  const ModelShape& shape_;
  const Pool& pool_;
  const Workspace& work_;
  const StepTables* step_;
  StepSizes sizes_;
  const Watcher* watcher_;
  SplitNorm unfinished_norm_;  ///< Of the normalised rows.
};

}  // namespace serve::detail::gpu
