#include "src/engine/compactor.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/format.h>

namespace serve::detail {

bool Compactor::reserve(Sequence& running) {
  const RetentionPlan& plan = config_.retention;
  const Tokens room = plan.room(running.first_compaction, running.computed, running.computed);
  if (!pool_.can_rehouse(running, room)) return false;
  const auto kept_since = [&](Tokens position) { return running.computed - plan.mean_dropped(position); };
  const Tokens before = kept_since(running.holding.compacted_at);
  moved_tokens_ += std::llround(plan.signals().cost.moved * static_cast<double>(before + kept_since(running.computed)));
  scoring_operations_ += plan.scoring_operations(before, running.computed - running.holding.compacted_at);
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
  if (carrier_ != nullptr && !moves_.empty()) carrier_->flush();  // New pages may be ones that are being copied down.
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
  Compaction compaction{config_.retention, moment_, sequence, sequence.seed, record, *editor};
  timed(moment_.cache_time, [&] { compaction.choose(*policy_); });

  KeptTokens left = record.tokens.compacted(compaction.survivors);
  editor->rewrite(compaction.survivors, left.table(sequence.holding.pages, sequence.computed), move.vacated);
  record.tokens = std::move(left);
  record.signals.thin(compaction.survivors);
}

void Compactor::describe(Sequence& sequence, bool admitted, Segment& segment) const {
  if (admitted) sequence.retained = std::make_unique<RetentionRecord>(config_.retention);
  segment.kv = sequence.retained->tokens.table(sequence.holding.pages, segment.start + segment.count);
  const Tokens next = config_.retention.next_compaction(sequence.first_compaction, sequence.holding.compacted_at);
  segment.watch = sequence.retained->signals.watch(segment, next);
}

void Compaction::choose(const Wiring::Retention& policy) {
  std::vector<Head> heads;
  for (int layer_head = 0; layer_head < plan.layer_heads(); ++layer_head) {
    std::vector<int>& all = survivors.emplace_back(heads.emplace_back(*this, layer_head).size());
    std::iota(all.begin(), all.end(), 0);
  }
  const int kv_heads = plan.attention().kv_heads;
  const auto select = [&](int layer, int /*thread*/) {
    if (excess(layer) <= 0) return;
    Selection selection(*this, std::span(heads).subspan(layer * kv_heads, kv_heads));
    policy.select(selection);
  };
  if (policy.is_thread_safe) kv.threads().for_each(plan.layers(), select);
  for (int layer = 0; layer < plan.layers(); ++layer) {
    if (!policy.is_thread_safe) select(layer, 0);
    if (excess(layer) <= 0) continue;
    break_rule(fmt::format("kept {} tokens more than its budget in attention layer {}", excess(layer), layer));
  }
}

Tokens Compaction::excess(int layer) const {
  const int kv_heads = plan.attention().kv_heads;
  Tokens sum = 0;
  for (const std::vector<int>& kept : std::span(survivors).subspan(layer * kv_heads, kv_heads)) {
    const Tokens over = std::ssize(kept) - std::min(plan.budget().of_layer(layer), sequence.computed);
    sum += plan.budget().heads_share ? over : std::max<Tokens>(over, 0);
  }
  return sum;
}

void Compaction::require_signal(bool declared, const char* name) const {
  if (!declared) break_rule(fmt::format("read the signal {}, which its `signals()` does not declare", name));
}

}  // namespace serve::detail
