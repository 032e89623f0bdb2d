#pragma once
// A batch, laid out as the layers see it: one row for each token, cut into passes that bound the scratch memory.

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include <serve/core/batch.hpp>

namespace serve::detail {

/// A view of activations, one row for each token. The memory belongs to a kernel set.
struct Rows {
  float* data = nullptr;
  int count = 0;
  int width = 0;
  std::ptrdiff_t stride = 0;

  float* operator[](int row) const { return data + row * stride; }
  Rows slice(int first, int rows) const { return {data + first * stride, rows, width, stride}; }
  Rows columns(int first, int size) const { return {data + first, count, size, stride}; }
};

/// The part of a segment that lies in one pass.
struct Piece {
  const Segment* segment = nullptr;
  Tokens start = 0;  ///< The position of the first token.
  int row = 0;       ///< Of the first token, within the pass.
  int count = 0;
  /// The last tokens are draft tokens, which leave the slot as it is. A segment's draft tokens are never cut apart.
  int drafts = 0;
  int log_row = 0;  ///< Of the first draft token, among all the draft tokens of the step.

  int firm() const { return count - drafts; }
  Tokens position_at(int pass_row) const { return start + (pass_row - row); }
};

/// Rows that go through the kernels together.
struct Pass {
  std::span<const Piece> pieces;
  int first_row = 0;  ///< Within the step.
  int rows = 0;

  const Piece& piece_at(int row) const { return *(std::ranges::upper_bound(pieces, row, {}, &Piece::row) - 1); }
};

/// A row whose logits are wanted.
struct LogitRow {
  const Segment* segment = nullptr;
  int row = 0;            ///< Within the step.
  int drafts_before = 0;  ///< The row counts only if this many of the segment's draft tokens are kept.
};

/// It points into the batch, and keeps its buffers from step to step.
class StepPlan {
 public:
  /// Enough rows to hide the cost of reading the weights, and few enough for the activations to stay in cache.
  static constexpr int pass_rows = 256;

  void lay_out(const Batch& batch);

  /// The draft tokens that were kept, as a pass over the rows of the draft tokens' log.
  Pass kept_drafts(const Batch& batch, std::span<const int> sample_counts);

  std::span<const TokenId> tokens() const { return tokens_; }
  std::span<const Tokens> positions() const { return positions_; }
  std::span<const Pass> passes() const { return passes_; }
  std::span<const LogitRow> logit_rows() const { return logit_rows_; }
  int rows() const { return static_cast<int>(tokens_.size()); }
  int drafts() const { return drafts_; }

 private:
  void cut_into_pieces(const Segment& segment);
  void group_into_passes();

  std::vector<TokenId> tokens_;
  std::vector<Tokens> positions_;
  std::vector<Piece> pieces_;
  std::vector<Piece> kept_;
  std::vector<Pass> passes_;
  std::vector<LogitRow> logit_rows_;
  int drafts_ = 0;
  int rows_in_last_pass_ = 0;
};

}  // namespace serve::detail
