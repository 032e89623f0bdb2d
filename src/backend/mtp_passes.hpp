#pragma once
// What the MTP head runs in one step, for any back end.
//
// The head's position p joins the model's output at p with the token at p + 1, and predicts the token at p + 2. Its
// layer keeps keys and values in the sequence's pages, and its latest output in the sequence's slot. A step first
// guesses from that output, feeding each guess back. Once the model has judged them, the head catches up on the tokens
// that stayed, from the model's true outputs, which overwrites whatever the guessing left.

#include <span>
#include <vector>

#include <serve/core/batch.hpp>

namespace serve::detail {

class MtpHead {
 public:
  /// Runs the head's layer, and leaves each segment's last output in its slot. Row i joins its token with row
  /// `sources[i]` of the model's last pass; without sources, with what its slot holds.
  virtual void advance(const Batch& batch, std::span<const int> sources) = 0;
  /// For each segment, which has one token, draws from what its slot holds.
  virtual std::span<const Sample> guess(const Batch& batch) = 0;

 protected:
  ~MtpHead() = default;
};

/// It keeps its buffers from step to step.
class MtpPasses {
 public:
  /// `batch`, with the guesses that it leaves to the head filled in. That lasts until the next call.
  const Batch& with_guesses(const Batch& batch, MtpHead& head, std::vector<Sample>& guesses);
  const Batch& with_guesses(Batch&& batch, MtpHead& head, std::vector<Sample>& guesses) = delete;
  void catch_up(const Batch& batch, const BatchOutput& output, MtpHead& head);

 private:
  Batch filled_;
  std::vector<TokenId> filled_tokens_;
  Batch pass_;
  std::vector<TokenId> pass_tokens_;
  std::vector<Sampling> samplings_;
  std::vector<int> sources_;
};

}  // namespace serve::detail
