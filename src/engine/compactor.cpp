#include "src/engine/compactor.hpp"

#include "src/engine/thinning.hpp"

namespace serve::detail {

bool Compactor::reserve(Sequence& running) {
  const RetentionPlan& plan = config_.retention;
  const Tokens room = plan.room(running.first_thinning, running.computed, running.computed);
  if (!pool_.can_rehouse(running, room)) return false;
  const auto kept_since = [&](Tokens position) { return running.computed - plan.mean_dropped(position); };
  moved_tokens_ += kept_since(running.holding.thinned_at) + kept_since(running.computed);
  const Bytes available = pool_.available();
  if (config_.has_tensors()) moves_.push_back({&running, running.holding.pages});
  pool_.rehouse(running, room);
  if (config_.has_tensors()) pool_.collect(moves_.back().vacated);
  ++compactions_;
  freed_ += pool_.available() - available;
  return true;
}

/// In their order, since one's new pages may be an earlier one's old.
void Compactor::move_tokens() {
  for (const Move& move : moves_) {
    if (move.sequence->retained) {
      carry_out(move);
    } else {
      backend_->edit({})->rewrite({}, {}, move.vacated);  // It has been preempted or rejected since.
    }
  }
  moves_.clear();
}

void Compactor::carry_out(const Move& move) {
  Sequence& sequence = *move.sequence;
  RetentionRecord& record = *sequence.retained;
  const std::unique_ptr<KvEditor> editor = backend_->edit(record.tokens.table(move.old_pages, sequence.computed));
  record.tokens.list_up_to(sequence.computed);
  Thinning thinning{config_.retention, moment_, sequence, sequence.seed, record, *editor};
  timed(moment_.cache_time, [&] { thinning.choose(policy_->select); });

  KeptTokens left = record.tokens.thinned(thinning.survivors);
  editor->rewrite(thinning.survivors, left.table(sequence.holding.pages, sequence.computed), move.vacated);
  record.tokens = std::move(left);
  record.signals.thin(thinning.survivors);
}

void Compactor::describe(Sequence& sequence, bool admitted, Segment& segment) const {
  if (admitted) sequence.retained = std::make_unique<RetentionRecord>(config_.retention);
  segment.kv = sequence.retained->tokens.table(sequence.holding.pages, segment.start + segment.count);
  const Tokens next = config_.retention.next_thinning(sequence.first_thinning, sequence.holding.thinned_at);
  segment.watch = sequence.retained->signals.watch(segment, next);
}

}  // namespace serve::detail
