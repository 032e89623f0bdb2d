#include "src/engine/executor.hpp"

#include <algorithm>
#include <utility>

#include <serve/memory/token_hash.hpp>

namespace serve::detail {
namespace {

/// Where a sequence's next token goes. It is nearer than prefetch_ahead() reaches, so that its record has come by now.
[[gnu::always_inline]] inline void prefetch_text(std::span<Sequence* const> granted, std::size_t place) {
  constexpr std::size_t distance = 4;
  if (place + distance < granted.size()) __builtin_prefetch(std::to_address(granted[place + distance]->text.end()));
}

/// The text has the token already.
void emit(Sequence& sequence, Sample&& sample, StepReport& report) {
  sequence.digest = hash_token(sequence.digest, sample.token);
  sequence.last_token = report.end();
  if (sequence.first_token == never) {
    sequence.first_token = sequence.last_token;
    report.first_tokens.push_back(sequence.id);
  }
  report.tokens.push_back({sequence.id, std::move(sample)});
}

}  // namespace

const BatchOutput& Executor::launch(const Plan& plan, StepReport& report) {
  batch_.load = plan.load;
  compactor_.hand_work_to(batch_.load);
  pool_.planned();
  batch_.segments.resize(plan.granted.size());
  for (std::size_t i = 0; i < plan.granted.size(); ++i) {
    prefetch_ahead(plan.granted, i);
    if (!config_.saves_within_grants) save_state_if_due(*plan.granted[i], report);
    describe(*plan.granted[i], batch_.segments[i], report);
  }
  report.load = batch_.load;
  report.pool = pool_.use();

  Carrier* carrier = offloader_.hierarchy().carrier();
  batch_.copies.clear();
  if (carrier != nullptr) carrier->hand_copies_to(batch_, plan.loaded > moment_.now);

  if (runs_ahead_) {
    pool_.collect(batch_.vacated);
    backend_->execute_ahead(batch_, output_.samples);
    batch_.vacated = {};
    return output_;
  }
  // A step that only preempts costs a simulated device its overhead, and gives a real one nothing to do.
  if (batch_.segments.empty() && batch_.copies.empty() && config_.has_tensors()) return output_ = {};
  pool_.collect(batch_.vacated);
  backend_->execute(batch_, output_);
  if (carrier != nullptr) carrier->finish(batch_, output_);
  batch_.vacated = {};
  return output_;
}

void Executor::save_state_if_due(Sequence& sequence, StepReport& report) {
  if (sequence.checkpoints.empty() || sequence.checkpoints.back() != sequence.computed + sequence.granted) return;
  sequence.checkpoints.pop_back();
  if (pool_.reserve_checkpoint(sequence)) {
    ++report.checkpoints_saved;
    ++batch_.load.state_copies;
  } else {
    ++report.checkpoints_skipped;
  }
}

void Executor::save_passed_windows(Sequence& sequence, StepReport& report) {
  for (; !sequence.checkpoints.empty() && sequence.checkpoints.back() <= sequence.computed;
       sequence.checkpoints.pop_back()) {
    ++(pool_.save_windows(sequence, sequence.checkpoints.back()) ? report.checkpoints_saved
                                                                 : report.checkpoints_skipped);
  }
}

void Executor::describe(Sequence& sequence, Segment& segment, StepReport& report) {
  const std::span<const TokenId> text = sequence.text;
  const bool samples = sequence.granted >= sequence.uncomputed();
  const bool admitted = std::exchange(sequence.admitted, false);
  const bool starts_afresh = admitted && !std::exchange(sequence.swapped_in, false);
  segment.request = sequence.id;
  segment.start = sequence.computed;
  segment.count = sequence.granted;
  describe_tokens(sequence, segment);
  segment.kv = {.pages = sequence.holding.pages};
  segment.watch = nullptr;
  segment.sparse_from = sequence.sparse_from;
  if (sequence.first_compaction != all_tokens && config_.has_tensors()) {
    compactor_.describe(sequence, starts_afresh, segment);
  }
  segment.state.slot = sequence.holding.slot;
  segment.state.admitted = starts_afresh;
  segment.state.restore.reset();
  if (starts_afresh) segment.state.restore = pool_.state_to_restore(sequence);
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

  report.batch.push_back(sequence.work(config_.retention, segment.start, segment.count));
  if (admitted) report.admitted.push_back(sequence.id);
}

/// Fills in a segment's ids, and its draft tokens if it goes beyond the known tokens.
void Executor::describe_tokens(const Sequence& sequence, Segment& segment) const {
  const DraftTokens& offer = sequence.draft;
  const Tokens end = segment.start + segment.count;
  segment.drafts = std::max<Tokens>(0, end - sequence.known());
  segment.drafts_from_mtp = segment.drafts > 0 && offer.from_mtp;
  segment.right_drafts = segment.drafts > 0 ? std::min(offer.right, segment.drafts) : 0;
  if (!config_.has_tensors()) return;
  segment.tokens = segment.drafts > 0 ? std::span(offer.tokens).first(segment.count)
                                      : std::span(sequence.text).subspan(segment.start, segment.count);
  segment.next_token = end < sequence.known() ? sequence.text[end] : 0;
}

void Executor::await_token(Sequence& sequence, const StepReport& report) {
  const bool is_forced = sequence.generated < std::ssize(sequence.forced);
  sequence.text.push_back(is_forced ? sequence.forced[sequence.generated]
                                    : pending_token(static_cast<int>(awaiting_.size()) - 1));
  sequence.awaits_token = true;
  sequence.last_token = report.end();  // Policies take the two times to be set, so they are, until it comes.
  if (++sequence.generated == 1) sequence.first_token = report.end();
}

void Executor::deliver_awaited_tokens(StepReport& report) {
  for (std::size_t i = 0; i < awaiting_.size(); ++i) {
    Sequence& sequence = *awaiting_[i];
    if (!std::exchange(sequence.awaits_token, false)) continue;
    sequence.text.back() = output_.samples[i].token;
    if (sequence.generated == 1) sequence.first_token = never;
    emit(sequence, std::move(output_.samples[i]), report);
    sequence.unheard_ending = ending_of(sequence);
    if (!sequence.unheard_ending) continue;
    lifecycle_.file_outcome(sequence, *sequence.unheard_ending);
    unheard_.push_back(&sequence);
  }
  awaiting_.clear();
}

void Executor::hear_of_previous_step() {
  for (Sequence* sequence : unheard_) {
    if (sequence->stage == Stage::resident) pool_.settle(*sequence);
    if (sequence->stage == Stage::ended || !sequence->unheard_ending) continue;
    lifecycle_.retire(*sequence, *sequence->unheard_ending);
    watchdog_.progressed();
  }
  unheard_.clear();
  has_unheard_endings_ = false;
}

void Executor::complete(const Plan& plan, StepReport& report) {
  std::span<Sample> samples = output_.samples;
  for (std::size_t i = 0; i < plan.granted.size(); ++i) {
    prefetch_ahead(plan.granted, i);
    prefetch_text(plan.granted, i);
    const int sampled = runs_ahead_ ? 0 : output_.sample_counts[i];
    if (runs_ahead_ && batch_.segments[i].order.sampling != nullptr) awaiting_.push_back(plan.granted[i]);
    if (Sequence& sequence = *plan.granted[i]; sequence.stage != Stage::ended) {
      advance(sequence, samples.first(sampled), batch_.segments[i].drafts, report);
      end_or_compact(sequence);
    }
    samples = samples.subspan(sampled);
  }
}

void Executor::advance(Sequence& sequence, std::span<Sample> samples, Tokens drafts, StepReport& report) {
  if (drafts > 0) speculation_.record_verdict(sequence, drafts, std::ssize(samples) - 1);
  const Tokens generated_before = sequence.generated;
  const bool has_news_for_tiers = offloader_.is_active() && !sequence.decoding();
  for (Sample& sample : samples) {
    sequence.text.push_back(sample.token);
    ++sequence.generated;
    emit(sequence, std::move(sample), report);
    if (ending_of(sequence)) break;
  }
  if (runs_ahead_ && sequence.granted == sequence.uncomputed()) await_token(sequence, report);
  const bool has_sampled = sequence.generated > generated_before;

  // Of draft tokens, only those count that became tokens; so the last known token is never a computed one.
  const Tokens computed = std::min(std::exchange(sequence.granted, 0), sequence.uncomputed() - (has_sampled ? 1 : 0));
  count_computed(sequence, computed);
  pool_.commit(sequence);
  if (config_.saves_within_grants) save_passed_windows(sequence, report);
  if (has_news_for_tiers) offloader_.computed(sequence);
  if (is_async_) sequence.in_flight = {moment_.plans, computed, has_sampled};
  if (sequence.retained) sequence.retained->signals.take_in(sequence.computed);
  listeners_.send(Advanced{sequence, computed, sequence.generated - generated_before, report.duration, drafts});
}

void Executor::count_computed(Sequence& sequence, Tokens count) {
  if (sequence.computed > sequence.furthest) {
    sequence.prefix_hit_tokens += sequence.computed - sequence.furthest;
    sequence.hits_from_below += std::exchange(sequence.loaded, {});
  }
  sequence.recomputed_tokens += std::clamp<Tokens>(sequence.furthest - sequence.computed, 0, count);
  sequence.computed += count;
  watchdog_.advanced(sequence);
  sequence.furthest = std::max(sequence.furthest, sequence.computed);
}

void Executor::end_or_compact(Sequence& sequence) {
  const std::optional<Ending> ending = ending_of(sequence);
  // Even an asynchronous engine parts with it at once, so that no later plan can preempt what is being handed over.
  if (ending == Ending::length && sequence.until != Leg::Until::end) {
    lifecycle_.end(sequence, Ending::handed_over);
    return;
  }
  if (is_async_ && (ending || sequence.computed == sequence.holding.room)) unheard_.push_back(&sequence);
  if (ending && is_async_) {
    if (!runs_ahead_) lifecycle_.file_outcome(sequence, *ending);
    sequence.unheard_ending = ending;
    sequence.checkpoints.clear();
    has_unheard_endings_ = true;
  } else if (ending) {
    lifecycle_.end(sequence, *ending);
  } else if (!lifecycle_.refuse_if_outgrown(sequence) && compactor_.is_due(sequence)) {
    // If there is no room for it now, its next grant has to find some.
    if (compactor_.reserve(sequence)) compactor_.move_tokens();
  }
}

/// It runs twice for every token, and as a call takes a fifteenth of a simulation.
[[gnu::always_inline]] inline std::optional<Ending> Executor::ending_of(const Sequence& sequence) const {
  if (sequence.generated == 0) return std::nullopt;
  if (sequence.may_stop) {
    const Submission& submission = *sequence.submission;
    const auto among = [&](const std::vector<TokenId>& ids) {
      return std::ranges::count(ids, sequence.text.back()) > 0;
    };
    if (among(submission.stop_tokens) || (!submission.ignore_eos && among(config_.model.stop_tokens)))
      return Ending::stop;
  }
  return sequence.generated == sequence.output_length ? std::optional(Ending::length) : std::nullopt;
}

}  // namespace serve::detail
