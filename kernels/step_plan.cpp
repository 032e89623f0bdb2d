#include "kernels/step_plan.hpp"

namespace serve::detail {

void StepPlan::lay_out(const Batch& batch) {
  tokens_.clear();
  positions_.clear();
  pieces_.clear();
  logit_rows_.clear();
  drafts_ = 0;
  rows_in_last_pass_ = 0;
  for (const Segment& segment : batch.segments) {
    cut_into_pieces(segment);
    tokens_.insert(tokens_.end(), segment.tokens.begin(), segment.tokens.end());
    for (Tokens i = 0; i < segment.count; ++i) {
      positions_.push_back(segment.start + i);
    }
    const int drafts = static_cast<int>(segment.drafts);
    for (int i = 0; segment.order.sampling != nullptr && i <= drafts; ++i) {
      logit_rows_.push_back({&segment, rows() - 1 - drafts + i, i});
    }
    drafts_ += drafts;
  }
  group_into_passes();
}

void StepPlan::cut_into_pieces(const Segment& segment) {
  const Tokens firm = segment.count - segment.drafts;
  for (Tokens done = 0; done < firm;) {
    if (rows_in_last_pass_ >= pass_rows) rows_in_last_pass_ = 0;
    const int count = static_cast<int>(std::min<Tokens>(firm - done, pass_rows - rows_in_last_pass_));
    const int drafts = done + count == firm ? static_cast<int>(segment.drafts) : 0;
    pieces_.push_back({&segment, segment.start + done, rows_in_last_pass_, count + drafts, drafts, drafts_});
    rows_in_last_pass_ += count + drafts;
    done += count;
  }
}

void StepPlan::group_into_passes() {
  passes_.clear();
  int first_row = 0;
  for (const Piece& piece : pieces_) {
    if (piece.row == 0) passes_.push_back({{&piece, 0}, first_row, 0});
    Pass& pass = passes_.back();
    pass.pieces = {pass.pieces.data(), pass.pieces.size() + 1};
    pass.rows += piece.count;
    first_row += piece.count;
  }
}

Pass StepPlan::kept_drafts(const Batch& batch, std::span<const int> sample_counts) {
  kept_.clear();
  for (const Piece& piece : pieces_) {
    const int kept = sample_counts[piece.segment - batch.segments.data()] - 1;
    if (piece.drafts > 0 && kept > 0) kept_.push_back({piece.segment, piece.start + piece.firm(), piece.log_row, kept});
  }
  return {kept_, 0, drafts_};
}

}  // namespace serve::detail
