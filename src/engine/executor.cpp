#include "src/engine/executor.hpp"

#include <algorithm>

#include <serve/memory/token_hash.hpp>

#include "src/engine/intake.hpp"
#include "src/engine/retention.hpp"
#include "src/engine/speculation.hpp"

namespace serve::detail {
namespace {

/// Fills in a segment's ids, and its guesses if it goes beyond the known tokens.
void describe_tokens(const EngineState& state, const Sequence& sequence, Segment& segment) {
  const Guesses& guesses = sequence.guesses;
  const Tokens end = segment.start + segment.count;
  segment.drafts = std::max<Tokens>(0, end - sequence.known());
  segment.drafts_from_mtp = segment.drafts > 0 && guesses.from_mtp;
  segment.right_drafts = segment.drafts > 0 ? std::min(guesses.right, segment.drafts) : 0;
  if (!state.info.backend.has_tensors) return;
  segment.tokens = segment.drafts > 0 ? std::span(guesses.tokens).first(segment.count)
                                      : std::span(sequence.text).subspan(segment.start, segment.count);
  segment.next_token = end < sequence.known() ? sequence.text[end] : 0;
}

/// Where a sequence's next token goes. It is nearer than prefetch_ahead() reaches, so that its record has come by now.
[[gnu::always_inline]] inline void prefetch_text(std::span<Sequence* const> granted, std::size_t place) {
  constexpr std::size_t distance = 4;
  if (place + distance < granted.size()) __builtin_prefetch(std::to_address(granted[place + distance]->text.end()));
}

}  // namespace

const BatchOutput& Executor::execute(const Plan& plan) {
  batch_.load = plan.load;
  batch_.load.compacted_tokens = std::exchange(state_->compacted_tokens, 0);
  batch_.segments.resize(plan.granted.size());
  for (std::size_t i = 0; i < plan.granted.size(); ++i) {
    prefetch_ahead(plan.granted, i);
    save_state_if_due(*plan.granted[i]);
    describe(*plan.granted[i], batch_.segments[i]);
  }
  state_->report.load = batch_.load;
  state_->report.pool = state_->layout->use();

  // A step that only preempts costs a simulated device its overhead, and gives a real one nothing to do.
  if (batch_.segments.empty() && state_->info.backend.has_tensors) return output_ = {};
  state_->layout->collect(batch_.vacated);
  state_->backend->execute(batch_, output_);
  batch_.vacated = {};
  return output_;
}

void Executor::commit(const Plan& plan) {
  std::span<Sample> samples = output_.samples;
  for (std::size_t i = 0; i < plan.granted.size(); ++i) {
    prefetch_ahead(plan.granted, i);
    prefetch_text(plan.granted, i);
    const int sampled = output_.sample_counts[i];
    advance(*plan.granted[i], samples.first(sampled), batch_.segments[i].drafts);
    end_or_thin(*plan.granted[i]);
    samples = samples.subspan(sampled);
  }
}

void Executor::advance(Sequence& sequence, std::span<Sample> samples, Tokens drafts) {
  if (drafts > 0) record_verdict(*state_, sequence, drafts, std::ssize(samples) - 1);
  const Tokens generated_before = sequence.generated;
  for (Sample& sample : samples) {
    append(sequence, std::move(sample));
    if (ending_of(sequence)) break;
  }

  // Of guesses, only those count that became tokens; so the last known token is never a computed one.
  const Tokens computed =
      std::min(std::exchange(sequence.granted, 0), sequence.uncomputed() - (samples.empty() ? 0 : 1));
  count_computed(sequence, computed);
  state_->layout->commit(sequence);
  if (sequence.retained) sequence.retained->signals.take_in(sequence.computed);
  state_->wiring.listeners.send(
      Advanced{sequence, computed, sequence.generated - generated_before, state_->report.duration, drafts});
}

void Executor::end_or_thin(Sequence& sequence) {
  if (const std::optional<Ending> ending = ending_of(sequence)) {
    state_->end(sequence, *ending);
    return;
  }
  const Tokens room = state_->room_to_reach(sequence, sequence.known());
  if (room > sequence.holding.room && room > state_->pool_tokens()) {
    state_->end(sequence, Ending::refused, too_long_for_pool(room, *state_));
  } else if (thinning_is_due(*state_, sequence)) {
    try_to_thin(*state_, sequence);  // If there is no room for it now, its next grant has to find some.
  }
}

void Executor::save_state_if_due(Sequence& sequence) {
  if (sequence.checkpoints.empty() || sequence.checkpoints.back() != sequence.computed + sequence.granted) return;
  sequence.checkpoints.pop_back();
  if (state_->layout->reserve_checkpoint(sequence)) {
    ++state_->report.checkpoints_saved;
    ++batch_.load.state_copies;
  } else {
    ++state_->report.checkpoints_skipped;
  }
}

void Executor::describe(Sequence& sequence, Segment& segment) {
  const std::span<const TokenId> text = sequence.text;
  const bool samples = sequence.granted >= sequence.uncomputed();
  const bool admitted = std::exchange(sequence.admitted, false);
  segment.request = sequence.id;
  segment.start = sequence.computed;
  segment.count = sequence.granted;
  describe_tokens(*state_, sequence, segment);
  segment.kv = {.pages = sequence.holding.pages};
  segment.watch = nullptr;
  if (sequence.first_thinning != all_tokens && state_->info.backend.has_tensors) {
    describe_retention(*state_, sequence, admitted, segment);
  }
  segment.state.slot = sequence.holding.slot;
  segment.state.admitted = admitted;
  segment.state.restore.reset();
  if (admitted) segment.state.restore = state_->layout->state_to_restore(sequence);
  segment.state.save = sequence.holding.saving;
  segment.order.sampling = samples ? &sequence.submission->sampling : nullptr;
  segment.order.seed = sequence.seed;
  segment.order.generated = text.last(sequence.generated);
  segment.order.forced = sequence.forced;
  segment.order.prompt = {};
  segment.order.stop_tokens = {};
  if (sequence.is_penalised) {
    if (sequence.submission->sampling.repetition_penalty != 1)
      segment.order.prompt = text.first(text.size() - sequence.generated);
    segment.order.stop_tokens = sequence.stop_tokens;
  }

  state_->report.batch.push_back(state_->work(sequence, segment.start, segment.count));
  if (admitted) state_->report.admitted.push_back(sequence.id);
}

void Executor::count_computed(Sequence& sequence, Tokens count) {
  sequence.prefix_hit_tokens += std::max<Tokens>(0, sequence.computed - sequence.furthest);
  sequence.recomputed_tokens += std::clamp<Tokens>(sequence.furthest - sequence.computed, 0, count);
  sequence.computed += count;
  watchdog_->advanced(sequence);
  sequence.furthest = std::max(sequence.furthest, sequence.computed);
}

void Executor::append(Sequence& sequence, Sample&& sample) {
  const TokenId token = sample.token;
  sequence.text.push_back(token);
  sequence.digest = hash_token(sequence.digest, token);
  sequence.last_token = state_->moment.now;
  if (++sequence.generated == 1) sequence.first_token = sequence.last_token;
  state_->report.tokens.push_back({sequence.id, std::move(sample)});
}

std::optional<Ending> Executor::ending_of(const Sequence& sequence) const {
  if (sequence.generated == 0) return std::nullopt;
  if (sequence.may_stop) {
    const Submission& submission = *sequence.submission;
    const auto among = [&](const std::vector<TokenId>& ids) {
      return std::ranges::count(ids, sequence.text.back()) > 0;
    };
    if (among(submission.stop_tokens) || (!submission.ignore_eos && among(state_->model.stop_tokens)))
      return Ending::stop;
  }
  return sequence.generated == sequence.output_length ? std::optional(Ending::length) : std::nullopt;
}

}  // namespace serve::detail
