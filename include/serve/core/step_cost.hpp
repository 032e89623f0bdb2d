#pragma once
// What a step's time depends on, and where it goes.

#include <algorithm>
#include <array>
#include <cstdint>

#include <serve/core/request.hpp>
#include <serve/core/types.hpp>

namespace serve {

/// A step's work, in the sums that its time depends on. A sequence that is fed one token counts as decoding, and
/// one that also verifies draft tokens as prefilling.
struct StepLoad {
  std::int64_t decodes = 0;
  std::int64_t prefills = 0;
  Tokens prefill_tokens = 0;
  Tokens decode_context = 0;       ///< Tokens whose keys and values the decodes read.
  Tokens prefill_context = 0;      ///< The same for the prefills, each of which reads its context once.
  std::int64_t prefill_pairs = 0;  ///< Query-key pairs of the prefills, for one head of one layer.
  std::int64_t logit_rows = 0;
  std::int64_t state_copies = 0;   ///< Recurrent states saved or restored.
  std::int64_t verifications = 0;  ///< Those of the prefills that verify draft tokens.
  Tokens mtp_guesses = 0;
  Tokens mtp_rounds = 0;  ///< The most of those that one sequence has.
  /// Tokens whose keys and values KV eviction has read or written since the last step, in the average KV head.
  Tokens compacted_tokens = 0;
  double scoring_operations = 0;  ///< Of those compactions.
  /// The model's sliding window, or 0. If it has one, the next three are the same sums for a layer that slides.
  Tokens window = 0;
  Tokens window_context = 0;
  std::int64_t window_decode_pairs = 0;
  std::int64_t window_prefill_pairs = 0;
  /// Queries that read sparsely, and their parts of `decode_context`, `prefill_context` and `prefill_pairs`.
  std::int64_t sparse_queries = 0;
  Tokens sparse_decode_context = 0;
  Tokens sparse_prefill_context = 0;
  std::int64_t sparse_prefill_pairs = 0;

  void add(Tokens start, Tokens count, bool samples) {
    logit_rows += samples ? 1 : 0;
    if (count == 1) {
      ++decodes;
      decode_context += start + 1;
    } else if (count > 1) {
      ++prefills;
      prefill_tokens += count;
      prefill_context += start + count;
      prefill_pairs += count * start + count * (count + 1) / 2;
    }
    if (window > 0 && count > 0) add_within_window(start, count);
  }

  void add_within_window(Tokens start, Tokens count) {
    const Tokens seen = std::min(start, window - 1);
    const Tokens filling = std::min(count, window - seen);  // Queries up to the first that sees a whole window.
    window_context += seen + count;
    (count == 1 ? window_decode_pairs : window_prefill_pairs) +=
        filling * seen + filling * (filling + 1) / 2 + (count - filling) * window;
  }

  void add_sparse(const Work& work) {
    const Tokens end = work.start + work.count;
    sparse_queries += work.sparse;
    if (work.count == 1) {
      sparse_decode_context += end;
      return;
    }
    sparse_prefill_context += work.sparse == work.count ? end : work.sparse;
    sparse_prefill_pairs += work.sparse * end - work.sparse * (work.sparse - 1) / 2;
  }

  void add(const Work& work) {
    add(work.start - work.dropped, work.count, work.samples);
    if (work.sparse > 0) add_sparse(work);
    if (work.drafts == 0) return;
    ++verifications;
    logit_rows += work.drafts;
    if (!work.drafts_from_mtp) return;
    mtp_guesses += work.drafts;
    mtp_rounds = std::max(mtp_rounds, work.drafts);
  }

  Tokens tokens() const { return decodes + prefill_tokens; }
  bool has_prompts() const { return prefills > verifications; }
  bool mixed() const { return has_prompts() && decodes + verifications > 0; }
};

enum class Cause {
  weights,      ///< Streaming the weights from memory.
  arithmetic,   ///< Multiplying by them, as far as the streaming does not hide it.
  kv,           ///< Reading keys and values.
  attention,    ///< Query-key pairs.
  state,        ///< Reading, updating and writing recurrent states.
  host,         ///< Fixed costs, launches, sampling and bookkeeping.
  quirks,       ///< What one engine pays and another need not, such as vLLM's mixed-step penalty.
  collectives,  ///< Summing and gathering over the GPUs.
  copies,       ///< Waiting for what is on its way between the device and a lower tier.
};
inline constexpr int cause_count = 9;

const char* name_of(Cause cause);

/// A modelled time, by cause.
struct StepCost {
  std::array<Duration, cause_count> parts{};

  Duration& operator[](Cause cause) { return parts[number(cause)]; }
  Duration operator[](Cause cause) const { return parts[number(cause)]; }
  Duration total() const {
    Duration sum{};
    for (const Duration part : parts) {
      sum += part;
    }
    return sum;
  }

  StepCost& operator+=(const StepCost& other) {
    for (int i = 0; i < cause_count; ++i) {
      parts[i] += other.parts[i];
    }
    return *this;
  }
};

}  // namespace serve
