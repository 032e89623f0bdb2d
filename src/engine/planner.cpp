#include "src/engine/planner.hpp"

#include <algorithm>

#include <fmt/format.h>

#include <serve/core/moment.hpp>

namespace serve::detail {

void Planner::begin() {
  plan_.granted.clear();
  plan_.changed.clear();
  plan_.preempted.clear();
  plan_ = {.granted = std::move(plan_.granted),
           .changed = std::move(plan_.changed),
           .preempted = std::move(plan_.preempted),
           .number = plan_.number + 1,
           .load = config_.no_load,
           .preemption_mode = config_.info.preemption_mode};
}

const Plan& Planner::settled_plan() {
  if (plan_.grants == std::ssize(plan_.granted)) return plan_;
  std::erase(plan_.granted, nullptr);
  plan_.load = config_.no_load;
  for (std::size_t place = 0; place < plan_.granted.size(); ++place) {
    plan_.granted[place]->grant = place;
    count_in_load(*plan_.granted[place]);
  }
  return plan_;
}

Obstacle Planner::obstacle() const {
  if (requests_.waiting_count() == 0) return Obstacle::none;
  if (plan_.obstacle != Obstacle::none) return plan_.obstacle;
  if (!plan_.preempted.empty()) return Obstacle::memory;
  if (seats_left() == 0) return Obstacle::sequence_cap;
  if (plan_.next_landing != never && tokens_left() > 0) return Obstacle::copy;
  return tokens_left() == 0 ? Obstacle::token_budget : Obstacle::scheduler;
}

Sequence& Planner::own(const Request& request, std::string_view method) const {
  Sequence* sequence = request.handle.sequence;
  if (sequence == nullptr) break_rule(fmt::format("called {}() on a request that the engine never had", method));
  if (sequence->arrival_rank != request.arrival_rank || sequence->stage == Stage::ended) {
    break_rule(fmt::format("called {}() on request {}, which has finished", method, number(request.id)));
  }
  return *sequence;
}

void Planner::break_rule(const std::string& rule) const { detail::break_rule(config_.info.scheduler, moment_, rule); }

Reuse Planner::probe(Sequence& sequence) const {
  if (sequence.stage == Stage::resident) return {{sequence.computed, sequence.computed}};
  return sequence.inbound ? dock_.probe(sequence) : offloader_.probe(sequence);
}

Bytes Planner::need(Sequence& sequence, Tokens total) const {
  total = std::clamp<Tokens>(total, 0, config_.info.max_model_len);
  const Tokens block_size = config_.info.block_size;
  const Tokens first = sequence.first_compaction;
  const Holding& holding = sequence.holding;
  const auto pages_beyond = [&](Tokens room, Tokens held) {
    return ceil_div(std::max<Tokens>(0, room - held), block_size) * pool_.page();
  };
  // Up to its first compaction, which is all the way without token retention.
  const Tokens whole = holding.compacted_at > 0 ? 0 : config_.retention.room(first, 0, std::min(total, first));
  const bool waits = sequence.stage == Stage::waiting;
  const Reuse match = probe(sequence);
  Tokens loaded = sequence.swap ? sequence.swap->room : match.tokens;
  if (sequence.inbound) loaded = room_at(sequence, sequence.inbound->tokens);
  const Bytes before = waits ? pool_.need(sequence, match, std::max(whole, loaded)) : pages_beyond(whole, holding.room);
  if (total <= first) return before + (total > sequence.known() ? pool_.spare_states() : 0);
  // From its first compaction on it shares nothing, and others may go on holding the pages that it shared.
  const Tokens compacted = config_.retention.peak_room(first, std::max(first, holding.compacted_at), total);
  const Tokens own = holding.room - holding.shared_pages * block_size;
  return std::max(before, pages_beyond(compacted, own) + (waits ? pool_.slot() : 0));
}

Work Planner::uncut_work(Sequence& sequence, const Match& match, Tokens at_most) const {
  const Tokens count = std::clamp<Tokens>(at_most, 0, sequence.known() - match.tokens);
  return sequence.work(config_.retention, match.tokens, count + (count > 0 ? allowed_drafts(sequence) : 0));
}

Work Planner::work(Sequence& sequence, Tokens at_most) const {
  const Reuse match = probe(sequence);
  if (sequence.stage == Stage::waiting) place_checkpoints(sequence, match);
  // A compaction that is due comes before the grant, which then ends at the one after it.
  const bool has_run = sequence.stage == Stage::resident || sequence.swap;
  const bool thins_first = has_run && match.tokens == config_.retention.next_compaction(sequence.first_compaction,
                                                                                        sequence.holding.compacted_at);
  const Tokens most = thins_first ? config_.retention.budget().interval : cut_grant(sequence, match.tokens, all_tokens);
  return uncut_work(sequence, match, std::min(at_most, most));
}

Tokens Planner::allowed_drafts(Sequence& sequence) const {
  if (config_.info.draft_tokens == 0 || sequence.stage != Stage::resident || !sequence.decoding()) return 0;
  if (sequence.unheard_ending) return 0;
  Tokens limit = sequence.draft.limited_in == plan_.number ? sequence.draft.limit : plan_.draft_limit;
  // Nobody knows beforehand where a draft will end, so it must not reach a place at which the state is to be saved.
  if (!sequence.checkpoints.empty()) limit = std::min(limit, sequence.checkpoints.back() - sequence.known() - 1);
  return limit <= 0 ? 0 : std::min(limit, speculation_.drafts_on_offer(sequence));
}

Grant Planner::run(Sequence& sequence, Tokens at_most) {
  if (sequence.granted > 0) break_rule(fmt::format("gave request {} a second grant in one step", number(sequence.id)));
  // One that has ended short of its limit is run once more in vain, as nobody can know that yet.
  if (sequence.unheard_ending && (sequence.generated == sequence.limit || sequence.stage == Stage::waiting)) {
    return {.ends = true};
  }
  plan_.changed.push_back(&sequence);
  if (sequence.awaits_copy) [[unlikely]] {
    // A scheduler that asks again in the same step has to get no for an answer, or it might ask for ever.
    if (sequence.awaited_in == plan_.number) return {.obstacle = Obstacle::copy};
    if (sequence.ready > moment_.now) return await_copy(sequence);
    end_wait(sequence);
  }
  if (sequence.stage == Stage::resident) return extend(sequence, at_most);
  const Grant admission = admit(sequence, at_most);
  blame(admission.obstacle);
  return admission;
}

bool Planner::can_swap(const Sequence& sequence) const {
  const bool has_state = !sequence.admitted || sequence.swapped_in;
  return sequence.stage == Stage::resident && has_state && !sequence.unheard_ending &&
         sequence.compacted_in != plan_.number;
}

bool Planner::preempt(Sequence& sequence, PreemptionMode mode) {
  if (sequence.stage != Stage::resident) {
    break_rule(fmt::format("preempted request {}, which is not running", number(sequence.id)));
  }
  plan_.changed.push_back(&sequence);
  const bool swaps = mode == PreemptionMode::swap && can_swap(sequence) && offloader_.swap_out(sequence);
  const Tokens compacted_at = sequence.holding.compacted_at;
  take_back_grant(sequence);
  if (offloader_.is_active()) offloader_.release(sequence, Offload::Occasion::preempted);
  pool_.release(sequence);
  sequence.forget_awaited_token();
  requests_.enqueue(sequence);
  const Tokens computed = std::exchange(sequence.computed, 0);
  if (swaps) {
    sequence.swapped = computed;
    sequence.holding.compacted_at = compacted_at;
  } else {
    offloader_.drop_swap(sequence);
    sequence.retained.reset();
  }
  ++sequence.preemptions;
  plan_.preempted.push_back(sequence.id);
  sequence.in_flight = {};
  sequence.admitted = sequence.swapped_in = sequence.awaits_copy = false;
  sequence.ready = {};
  listeners_.send(Preempted{sequence, swaps ? 0 : computed});
  return swaps;
}

void Planner::reject(Sequence& sequence, std::string reason) {
  plan_.changed.push_back(&sequence);
  take_back_grant(sequence);
  plan_.rejected = true;
  sequence.forget_awaited_token();
  if (sequence.unheard_ending) return lifecycle_.retire(sequence, *sequence.unheard_ending);
  lifecycle_.end(sequence, Ending::refused, std::move(reason)).rejected = true;
}

void Planner::wake_at(Time time) {
  const bool lawful = time > moment_.now && time < never;
  if (!lawful) {
    break_rule(fmt::format("asked to be woken at {} s, which is not a finite time after now, {} s", seconds(time),
                           seconds(moment_.now)));
  }
  plan_.wake = std::min(plan_.wake, time);
}

void Planner::blame(Obstacle obstacle) {
  if (plan_.obstacle == Obstacle::none) plan_.obstacle = obstacle;
}

Grant Planner::extend(Sequence& resident, Tokens at_most) {
  requests_.prefetch_after(resident);
  Tokens count = std::min({resident.uncomputed(), at_most, tokens_left()});
  if (count <= 0) return {.obstacle = Obstacle::token_budget};
  while (compactor_.is_due(resident)) {
    if (compactor_.reserve(resident)) {
      resident.compacted_in = plan_.number;
    } else if (!pool_.unpin_one(never)) {
      return {.obstacle = Obstacle::memory};
    }
  }
  count = cut_grant(resident, resident.computed, count);
  while (!pool_.grow(resident, room_at(resident, resident.computed + count))) {
    // As in vLLM, nobody is preempted while memory is about to come free.
    if (!lifecycle_.leases().empty()) return {.obstacle = Obstacle::copy};
    if (!pool_.unpin_one(never)) return {.obstacle = Obstacle::memory};
  }
  const Tokens drafts = config_.info.draft_tokens > 0 ? fit_drafts(resident) : 0;
  return {.tokens = grant(resident, count + drafts).tokens, .drafts = drafts};
}

/// A draft token is worth less than a token, so it takes only what is spare, and neither ends a pin nor asks for a
/// preemption.
Tokens Planner::fit_drafts(Sequence& resident) {
  const Tokens firm = resident.known();
  const std::int64_t without_grant = requests_.running_count() - plan_.grants;
  Tokens drafts = tokens_left() - without_grant;
  drafts = drafts > 0 ? std::min(drafts, allowed_drafts(resident)) : 0;
  return drafts == 0 || pool_.grow(resident, firm + drafts) ? drafts : resident.holding.room - firm;
}

Grant Planner::admit(Sequence& waiting, Tokens at_most) {
  if (seats_left() == 0) return {.obstacle = Obstacle::sequence_cap};
  if (std::min(at_most, tokens_left()) <= 0) return {.obstacle = Obstacle::token_budget};
  const Reuse match = probe(waiting);
  Grant admission = admit_on(waiting, match, at_most);

  // With nobody resident, waiting frees nothing. So pins give way, and at last the hit itself does: resuming from a
  // saved state takes room for two states.
  const auto stuck = [&] {
    return admission.obstacle == Obstacle::memory && requests_.running_count() == 0 && lifecycle_.leases().empty();
  };
  while (stuck() && pool_.unpin_one(never)) {
    admission = admit_on(waiting, match, at_most);
  }
  if (!stuck() || waiting.inbound) return admission;
  offloader_.drop_swap(waiting);
  return admit_on(waiting, {}, at_most);
}

Grant Planner::admit_on(Sequence& waiting, const Reuse& match, Tokens at_most) {
  const EngineInfo& info = config_.info;
  Tokens count = std::min(waiting.known() - match.tokens, at_most);
  // Even with chunking off, a recompute that no step could hold has to be cut.
  const bool may_cut = info.enable_chunked_prefill || count > info.max_num_batched_tokens;
  if (count > tokens_left() && !may_cut) return {.obstacle = Obstacle::token_budget};
  if (waiting.inbound) return admit_to_receive(waiting, match, *waiting.inbound);
  if (match.loads()) return admit_to_load(waiting, match, at_most);
  if (offloader_.is_active()) {
    // Another request may still be loading what this one reuses.
    waiting.ready = offloader_.ready_at(match);
    if (waiting.ready > std::max(moment_.now, plan_.loaded)) return await_copy(waiting);
  }
  place_checkpoints(waiting, match);
  count = cut_grant(waiting, match.tokens, std::min(count, tokens_left()));
  if (!pool_.admit(waiting, match, room_at(waiting, match.tokens + count))) return {.obstacle = Obstacle::memory};
  start(waiting, match);
  const Grant admission = grant(waiting, count);
  listeners_.send(Admitted{waiting});
  return admission;
}

Grant Planner::admit_to_load(Sequence& waiting, const Reuse& match, Tokens at_most) {
  const Tokens room = waiting.swap ? waiting.swap->room : room_at(waiting, match.tokens);
  if (pool_.need(waiting, match, room) > pool_.available() || !fits_beside_promises(waiting)) {
    return {.obstacle = Obstacle::memory};
  }
  if (match.fetch.via_host && !std::exchange(waiting.is_staged, true)) {
    offloader_.stage(waiting, match);
    return waiting.ready > moment_.now ? await_copy(waiting) : admit(waiting, at_most);
  }
  if (!offloader_.load(waiting, match, room)) return admit(waiting, at_most);

  place_checkpoints(waiting, match);
  start(waiting, match);
  waiting.ready = std::max(waiting.ready, offloader_.ready_at({.node = waiting.holding.tip}));
  Grant admission = match.fetch.layer_by_layer ? extend(waiting, at_most) : Grant{};
  if (admission) {
    plan_.loaded = std::max(plan_.loaded, waiting.ready);
  } else {
    admission = await_copy(waiting);
  }
  listeners_.send(Admitted{waiting});
  return admission;
}

Grant Planner::admit_to_receive(Sequence& waiting, const Reuse& match, const Inbound& inbound) {
  const Tokens room = std::min(room_at(waiting, inbound.tokens), pool_.most_pages() * config_.info.block_size);
  if (!fits_beside_promises(waiting, inbound.spare) || !pool_.admit(waiting, match, room)) {
    return {.obstacle = Obstacle::memory};
  }
  waiting.checkpoints.clear();
  if (inbound.is_prefix) place_checkpoints(waiting, match);
  start(waiting, match);
  waiting.ready = never;
  plan_.reserved.push_back({waiting.id, match.on_device()});
  const Grant admission = await_copy(waiting);
  listeners_.send(Admitted{waiting});
  return admission;
}

bool Planner::fits_beside_promises(Sequence& waiting, Tokens spare) const {
  if (requests_.running_count() == 0) return true;
  Bytes promised = need(waiting, waiting.known());
  promised += (requests_.running_count() + 1) * spare / config_.info.block_size * pool_.page();
  for (Sequence* resident : requests_.running()) {
    if (!resident->decoding() || resident->awaits_copy) promised += need(*resident, resident->known());
  }
  return promised <= pool_.available();
}

void Planner::start(Sequence& waiting, const Reuse& match) {
  spell_out(waiting, config_);
  requests_.start_running(waiting);
  waiting.computed = match.tokens;
  waiting.swapped = 0;
  waiting.admitted = true;
  waiting.swapped_in = match.source == Reuse::Source::swap;
  if (offloader_.is_active()) offloader_.admitted(waiting, match);
  holds_.admitted(waiting);
}

Grant Planner::await_copy(Sequence& sequence) {
  if (!std::exchange(sequence.awaits_copy, true)) sequence.awaiting_since = moment_.now;
  sequence.awaited_in = plan_.number;
  plan_.next_landing = std::min(plan_.next_landing, sequence.ready);
  return {.loads = true};
}

void Planner::end_wait(Sequence& sequence) {
  sequence.awaits_copy = false;
  if (sequence.stage != Stage::resident) return;
  sequence.waits[Obstacle::copy] += moment_.now - sequence.awaiting_since;
  offloader_.drop_swap(sequence);
}

void Planner::place_checkpoints(Sequence& waiting, const Reuse& match) const {
  if (!config_.reuses_prefixes || pool_.slot() == 0 || match.source == Reuse::Source::swap) return;
  std::vector<Tokens>& positions = waiting.checkpoints;
  positions.clear();
  std::vector<std::vector<TokenId>> spelled;  // A policy may keep several spans at once.
  const auto spell = [&waiting, &spelled](Tokens from) -> std::span<const TokenId> {
    from = std::clamp<Tokens>(from, 0, waiting.known());
    waiting.known_text().spell(from, spelled.emplace_back(waiting.known() - from));
    return spelled.back();
  };
  Placement placement(waiting, match, spell, config_.info.block_size, positions);
  if (placements_.empty() && !pool_.places_checkpoints()) {
    placement.save_at(waiting.prompt_length - 1);  // As `prompt-end` does: a hit has to leave one token to compute.
    placement.save_at(match.known_path);           // As `branch-point` does.
  }
  for (const auto& policy : placements_) {
    timed(moment_.cache_time, [&] { policy.call(placement); });
  }
  std::erase_if(positions,
                [&](Tokens position) { return position > std::min(waiting.first_compaction, waiting.sparse_from); });
  std::ranges::sort(positions, std::greater{});
  positions.erase(std::unique(positions.begin(), positions.end()), positions.end());
}

/// A state can be saved, and a sequence compacted, only at the end of a grant.
Tokens Planner::cut_grant(const Sequence& sequence, Tokens start, Tokens count) const {
  const bool stops = !sequence.checkpoints.empty() && !config_.saves_within_grants;
  const Tokens checkpoint = stops ? sequence.checkpoints.back() : all_tokens;
  const Tokens compaction = config_.retention.next_compaction(sequence.first_compaction, sequence.holding.compacted_at);
  count = std::min(count, std::min(checkpoint, compaction) - start);
  return count > 1 ? pool_.cut(sequence, start, count) : count;
}

Tokens Planner::room_at(const Sequence& sequence, Tokens total) const {
  return config_.retention.room(sequence.first_compaction, sequence.holding.compacted_at, total);
}

Grant Planner::grant(Sequence& sequence, Tokens count) {
  sequence.granted = count;
  sequence.grant = plan_.granted.size();
  plan_.granted.push_back(&sequence);
  count_grant(sequence, +1);
  count_in_load(sequence);
  pool_.granted(sequence);
  return {.tokens = count};
}

void Planner::take_back_grant(Sequence& sequence) {
  if (sequence.granted == 0) return;
  count_grant(sequence, -1);
  plan_.granted[sequence.grant] = nullptr;
  sequence.granted = 0;
}

void Planner::count_grant(const Sequence& sequence, int sign) {
  plan_.grants += sign;
  plan_.tokens += sign * sequence.granted;
  if (!sequence.decoding()) plan_.prefill_tokens += sign * sequence.granted;
}

void Planner::count_in_load(const Sequence& sequence) {
  plan_.load.add(sequence.work(config_.retention, sequence.computed, sequence.granted));
  if (sequence.holding.resume != nullptr) ++plan_.load.state_copies;
}

}  // namespace serve::detail
