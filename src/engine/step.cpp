// Step's methods: each checks what the scheduler passed, and then asks the planner.

#include <serve/memory/token_hash.hpp>
#include <serve/policy/step.hpp>

#include "src/engine/planner.hpp"

namespace serve {

Time Step::now() const { return planner_->moment_.now; }

std::int64_t Step::number() const { return planner_->plan().number; }

Requests Step::waiting() const { return planner_->requests_.waiting_in_order(); }

Requests Step::indexed(const std::type_info& type, std::string_view identity,
                       const std::function<detail::Rank(const Request&)>& rank) const {
  return planner_->requests_.waiting_by(type, identity, rank);
}

void Step::rekey(const Request& request) {
  detail::Sequence& sequence = planner_->own(request, "rekey");
  if (sequence.stage == Stage::waiting) planner_->requests_.enqueue(sequence);
}

Requests Step::resident() const { return Requests(planner_->requests_.running()); }

const Request& Step::newest_resident() const {
  const Request* newest = planner_->requests_.newest_running();
  if (newest == nullptr) planner_->break_rule("asked for the newest running request, and there is none");
  return *newest;
}

std::span<const Request* const> Step::changed() const { return planner_->plan().changed; }
std::int64_t Step::waiting_count() const { return planner_->requests_.waiting_count(); }
std::int64_t Step::resident_count() const { return planner_->requests_.running_count(); }

Tokens Step::token_budget() const { return planner_->config_.info.max_num_batched_tokens; }
Tokens Step::tokens_left() const { return planner_->tokens_left(); }
Tokens Step::prefill_tokens() const { return planner_->plan().prefill_tokens; }
std::int64_t Step::seats_left() const { return planner_->seats_left(); }
bool Step::has_preempted() const { return !planner_->plan().preempted.empty(); }
Tokens Step::max_model_len() const { return planner_->config_.info.max_model_len; }
bool Step::chunks_prompts() const { return planner_->config_.info.enable_chunked_prefill; }
Tokens Step::block_size() const { return planner_->config_.info.block_size; }
Tokens Step::draft_tokens() const { return planner_->config_.info.draft_tokens; }

Memory Step::capacity() const { return {planner_->pool_.capacity()}; }
Memory Step::available() const { return {planner_->pool_.available()}; }
Memory Step::page() const { return {planner_->pool_.page()}; }
Memory Step::slot() const { return {planner_->pool_.slot()}; }

Memory Step::need(const Request& request, Tokens total) const {
  return {planner_->need(planner_->own(request, "need"), total)};
}

Memory Step::need_alone(const Request& request, Tokens total) const {
  const Tokens first_compaction = planner_->own(request, "need_alone").first_compaction;
  const Tokens room =
      planner_->config_.retention.peak_room(first_compaction, 0, std::clamp<Tokens>(total, 0, max_model_len()));
  return slot() + Memory{planner_->pool_.spare_states() + ceil_div(room, block_size()) * page().bytes};
}

Memory Step::held_by(const Request& request) const {
  return {planner_->lifecycle_.bytes_held_by(planner_->own(request, "held_by"))};
}

bool Step::may_be_compacted(const Request& request) const {
  return planner_->own(request, "may_be_thinned").first_compaction != all_tokens;
}

Match Step::probe(const Request& request) const { return planner_->probe(planner_->own(request, "probe")); }
bool Step::reuses_prefixes() const { return planner_->config_.reuses_prefixes; }
std::uint64_t Step::prefix_hash(const Request& request, Tokens length) const {
  detail::Sequence& sequence = planner_->own(request, "prefix_hash");
  planner_->config_.require_prefix_cache("prefix_hash", planner_->moment_);
  detail::spell_out(sequence, planner_->config_);
  std::vector<TokenId> ids(std::clamp<Tokens>(length, 0, sequence.known() - (sequence.awaits_token ? 1 : 0)));
  sequence.known_text().spell(0, ids);
  const std::uint64_t salt = std::hash<std::string>{}(sequence.submission->cache_salt);
  return detail::hash_tokens(salt, ids);
}

Tiers Step::tiers() const { return Tiers(planner_->offloader_.hierarchy()); }

Work Step::work(const Request& request, Tokens at_most) const {
  return planner_->work(planner_->own(request, "work"), at_most);
}

Work Step::uncut_work(const Request& request, Tokens at_most) const {
  detail::Sequence& sequence = planner_->own(request, "uncut_work");
  return planner_->uncut_work(sequence, planner_->probe(sequence), at_most);
}

Duration Step::estimate(std::span<const Work> extra) const {
  StepLoad load = planner_->settled_plan().load;
  for (const Work& work : extra) {
    load.add(work);
  }
  return planner_->estimate(load);
}

Duration Step::estimate_alone(const Work& work) const {
  StepLoad load = planner_->config_.no_load;
  load.add(work);
  return planner_->estimate(load);
}

Duration Step::swap_cost(const Request& request) const {
  const detail::Sequence& sequence = planner_->own(request, "swap_cost");
  return planner_->can_swap(sequence) ? planner_->offloader_.swap_cost(sequence) : forever;
}

Duration Step::recompute_cost(const Request& request) const {
  const Tokens computed = planner_->own(request, "recompute_cost").computed;
  return computed > 0 ? estimate_alone({.request = request.id, .count = computed, .samples = false}) : Duration{};
}

Tokens Step::output_length(const Request& request) const {
  if (!planner_->is_oracle_) {
    planner_->break_rule("asked for a true output length without declaring `static constexpr bool oracle = true`");
  }
  return planner_->own(request, "output_length").output_length;
}

Grant Step::run(const Request& request, Tokens at_most) {
  return planner_->run(planner_->own(request, "run"), at_most);
}

void Step::limit_drafts(Tokens most) { planner_->limit_drafts(most); }

void Step::limit_drafts(const Request& request, Tokens most) {
  detail::DraftTokens& offer = planner_->own(request, "limit_drafts").draft;
  offer.limit = most;
  offer.limited_in = planner_->plan().number;
}

void Step::preempt(const Request& request) {
  planner_->preempt(planner_->own(request, "preempt"), planner_->plan().preemption_mode);
}

bool Step::swap_out(const Request& request) {
  return planner_->preempt(planner_->own(request, "swap_out"), PreemptionMode::swap);
}

void Step::set_preemption_mode(PreemptionMode mode) { planner_->plan_.preemption_mode = mode; }

void Step::reject(const Request& request, std::string reason) {
  planner_->reject(planner_->own(request, "reject"), std::move(reason));
}

void Step::pin(const Request& request, Time until) {
  planner_->config_.require_prefix_cache("pin", planner_->moment_);
  planner_->own(request, "pin").pin_until = until;
}

void Step::wake_at(Time time) { planner_->wake_at(time); }
void Step::blame(Obstacle obstacle) { planner_->blame(obstacle); }

void Step::continue_residents() {
  continue_residents([](Step& step) -> const Request& { return step.newest_resident(); });
}

}  // namespace serve
