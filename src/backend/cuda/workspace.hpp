#pragma once
// All the device memory that a step needs beside the weights and the pool. It is sized for the largest step.

#include <serve/model/shape.hpp>
#include <serve/quant/codec_table.hpp>

#include "kernels/cuda/attention_kernels.hpp"
#include "kernels/cuda/sampling_kernels.hpp"

namespace serve::detail::gpu {

struct StepLimits {
  int rows = 0;
  int sequences = 0;
  int drafts = 0;
  int logged_rows = 0;

  int logit_rows() const { return sequences + drafts; }
};

/// Attention is split so that there are about this many tasks.
int wanted_attention_tasks(const ModelShape& shape);
/// The most rows of a task.
int task_rows(const ModelShape& shape);
/// Whether prompts can go through the delta rule chunk by chunk.
bool has_chunked_form(const ModelShape& shape, const CodecTable& codecs);

class Workspace {
 public:
  Workspace(Stream& stream, const ModelShape& shape, const CodecTable& codecs, const StepLimits& limits);
  static Bytes bytes(const ModelShape& shape, const CodecTable& codecs, const StepLimits& limits);

  static constexpr Bytes table_bytes = Bytes{4} << 20;  ///< Enough for the pages of 8 million tokens.

  /// What holds nothing from one step to the next.
  std::span<std::byte> idle() const { return {reinterpret_cast<std::byte*>(projected.data), tables}; }

  // What products read. Each has one width for good, so that the padding of its rows stays zero.
  Activations normalised;
  Activations attended;
  Activations recalled;  ///< What DeltaNet gives.
  Activations inner;     ///< Of the MLP.
  Activations joined;    ///< The MTP head's input.

  RowView<float> residual;
  RowView<float> squares;  ///< For a SplitNorm.
  Activations projected;   ///< Wide enough for any Linears of a layer.
  RowView<float> logits;
  Activations draft_log;  ///< The projections of tentative runs: a step's logged rows for each DeltaNet layer in turn.

  BFloat16* expansion = nullptr;
  std::int64_t expansion_values = 0;
  float* parts = nullptr;
  PartWeight* part_weights = nullptr;
  std::byte* chunks = nullptr;
  float* filled_keys = nullptr;
  RowView<SliceSummary> slices;
  RowView<TokenScore> candidates;
  TokenId* drawn = nullptr;
  std::byte* tables = nullptr;  ///< A StepTables, and then its lists if they fit.

 private:
  Workspace() = default;
  /// Points every member into `base`, and returns the size of them all.
  Bytes lay_out(std::byte* base, const ModelShape& shape, const CodecTable& codecs, const StepLimits& limits);

  Memory memory_;
};

}  // namespace serve::detail::gpu
