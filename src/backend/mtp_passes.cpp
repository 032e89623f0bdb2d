#include "src/backend/mtp_passes.hpp"

#include <algorithm>

#include <serve/core/error.hpp>

namespace serve::detail {
namespace {

Segment head_segment(const Segment& of, Tokens start, std::span<const TokenId> tokens) {
  return {.request = of.request,
          .start = start,
          .count = std::ssize(tokens),
          .tokens = tokens,
          .kv = of.kv,
          .state = {.slot = of.state.slot}};
}

std::size_t rows_of(const Batch& batch) {
  std::size_t rows = 0;
  for (const Segment& segment : batch.segments) {
    rows += segment.count;
  }
  return rows;
}

}  // namespace

const Batch& MtpPasses::with_guesses(const Batch& batch, MtpHead& head, std::vector<Sample>& guesses) {
  guesses.clear();
  if (std::ranges::none_of(batch.segments, &Segment::drafts_from_mtp)) return batch;
  filled_.segments = batch.segments;
  // Segments point into these two, so neither may move.
  filled_tokens_.clear();
  filled_tokens_.reserve(rows_of(batch));
  samplings_.clear();
  samplings_.reserve(batch.segments.size());
  std::vector<const Segment*> guessing;
  for (Segment& segment : filled_.segments) {
    if (!segment.drafts_from_mtp) continue;
    if (segment.drafts == 0 || segment.count != segment.drafts + 1 || segment.state.admitted) {
      throw Error("the MTP head guesses only after the one token of a sequence that is decoding");
    }
    filled_tokens_.insert(filled_tokens_.end(), segment.count, segment.tokens.front());
    segment.tokens = std::span(filled_tokens_).last(segment.count);
    samplings_.push_back({.logprobs = segment.order.sampling->logprobs});
    guessing.push_back(&segment);
  }

  for (Tokens round = 0;; ++round) {
    pass_.segments.clear();
    for (std::size_t i = 0; i < guessing.size(); ++i) {
      const Segment& segment = *guessing[i];
      if (round >= segment.drafts) continue;
      pass_.segments.push_back(head_segment(segment, segment.start - 1 + round, segment.tokens.subspan(round, 1)));
      pass_.segments.back().order.sampling = &samplings_[i];
    }
    if (pass_.segments.empty()) return filled_;
    if (round > 0) head.advance(pass_, {});  // The last step's catching up was round 0.
    const std::span<const Sample> drawn = head.guess(pass_);
    for (std::size_t i = 0; i < drawn.size(); ++i) {
      filled_tokens_[pass_.segments[i].tokens.data() - filled_tokens_.data() + 1] = drawn[i].token;
    }
    guesses.insert(guesses.end(), drawn.begin(), drawn.end());
  }
}

void MtpPasses::catch_up(const Batch& batch, const BatchOutput& output, MtpHead& head) {
  pass_.segments.clear();
  sources_.clear();
  pass_tokens_.clear();
  pass_tokens_.reserve(rows_of(batch));
  int first_row = 0;
  int samples = 0;
  for (std::size_t i = 0; i < batch.segments.size(); ++i) {
    const Segment& segment = batch.segments[i];
    const int sampled = output.sample_counts[i];
    const Tokens kept = segment.kept(sampled);
    samples += sampled;
    pass_tokens_.insert(pass_tokens_.end(), segment.tokens.begin() + 1, segment.tokens.begin() + kept);
    pass_tokens_.push_back(sampled > 0 ? output.samples[samples - 1].token : segment.next_token);
    pass_.segments.push_back(head_segment(segment, segment.start, std::span(pass_tokens_).last(kept)));
    for (int row = 0; row < kept; ++row) {
      sources_.push_back(first_row + row);
    }
    first_row += static_cast<int>(segment.count);
  }
  if (!pass_.segments.empty()) head.advance(pass_, sources_);
}

}  // namespace serve::detail
