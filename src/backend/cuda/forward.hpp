#pragma once
// The parts of a layer as the GPU's kernels. It computes what HostLayers does, but in bf16 between
// kernels, and it knows of a step only its sizes, so that it can be recorded as a graph.

#include <array>

#include "kernels/cuda/matmul.hpp"
#include "kernels/cuda/row_kernels.hpp"
#include "kernels/cuda/weights.hpp"
#include "src/backend/cuda/pool.hpp"
#include "src/backend/cuda/watcher.hpp"
#include "src/backend/cuda/workspace.hpp"

namespace serve::detail::gpu {

/// What the matrices take on the device. Throws InputError for a codec that has no kernels.
Bytes matrix_bytes(const ModelShape& shape, const CodecTable& codecs);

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

  /// For the MTP head. `by_slot` holds the head's outputs, before their final norm.
  void advance_mtp(RowView<float> by_slot, bool has_sources);
  void draft(RowView<float> by_slot, TokenId* tokens);

  // What layer_sequence.hpp calls.
  void embed();
  void join_mtp_inputs();
  void mix(int layer, const AttentionShape& shape);
  void mix(int layer, const DeltaNetShape& shape);
  void feed_forward(int layer, const MlpShape& shape);
  void replay(int layer);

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
  /// Normalises the tokens' embeddings, with which the residual stream starts.
  void embed(const float* factors, Activations output);
  void choose_pages_to_read(const Attention& attention, const CacheFormat& format);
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
  int logged_rows_ = 0;
  SplitNorm unfinished_norm_;  ///< Of the normalised rows.
};

}  // namespace serve::detail::gpu
