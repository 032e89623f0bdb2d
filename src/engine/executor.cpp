#include "src/engine/executor.hpp"

#include <algorithm>

#include <serve/memory/token_hash.hpp>

#include "src/engine/intake.hpp"
#include "src/engine/retention.hpp"
#include "src/engine/speculation.hpp"

namespace serve::detail {

const BatchOutput& Executor::execute(const Plan& plan) {
  batch_.load = plan.load;
  batch_.segments.resize(plan.granted.size());
  for (std::size_t i = 0; i < plan.granted.size(); ++i) {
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
  auto samples = output_.samples.begin();
  for (std::size_t i = 0; i < plan.granted.size(); ++i) {
    Sequence& sequence = *plan.granted[i];
    const int sampled = output_.sample_counts[i];
    const Tokens generated_before = sequence.generated;
    const Tokens drafts = batch_.segments[i].drafts;
    if (drafts > 0) record_verdict(*state_, sequence, drafts, sampled - 1);
    bool ends = false;
    std::for_each(samples, samples + sampled, [&](Sample& sample) {
      if (ends) return;
      append(sequence, std::move(sample));
      ends = stops(sequence) || sequence.generated == sequence.output_length;
    });
    samples += sampled;

    // Of guesses, only those count that became tokens; so the last known token is never a computed one.
    const Tokens computed = std::min(std::exchange(sequence.granted, 0), sequence.uncomputed() - (sampled > 0 ? 1 : 0));
    count_computed(sequence, computed);
    state_->layout->commit(sequence);
    if (sequence.retained) sequence.retained->signals.take_in(sequence.computed);
    state_->wiring.listeners.send(
        Advanced{sequence, computed, sequence.generated - generated_before, state_->report.duration, drafts});

    if (ends) {
      state_->end(sequence, stops(sequence) ? Ending::stop : Ending::length);
    } else if (const Tokens room = state_->room_to_reach(sequence, sequence.known());
               room > sequence.holding.room && room > state_->pool_tokens()) {
      state_->end(sequence, Ending::refused, too_long_for_pool(room, *state_));
    } else if (thinning_is_due(*state_, sequence)) {
      try_to_thin(*state_, sequence);  // If there is no room for it now, its next grant has to find some.
    }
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

bool Executor::stops(const Sequence& sequence) const {
  const Submission& submission = *sequence.submission;
  const auto among = [token = sequence.text.back()](const std::vector<TokenId>& ids) {
    return !ids.empty() && std::ranges::find(ids, token) != ids.end();
  };
  return among(submission.stop_tokens) || (!submission.ignore_eos && among(state_->model.stop_tokens));
}

}  // namespace serve::detail
