#include "src/engine/retention.hpp"

#include "src/engine/thinning.hpp"
#include "src/support/timed.hpp"

namespace serve::detail {
namespace {

void thin_tensors(EngineState& state, Sequence& resident, Tokens room) {
  RetentionRecord& record = *resident.retained;
  const std::vector<PageId> old_pages = resident.holding.pages;
  const std::unique_ptr<KvEditor> editor = state.backend->edit(record.tokens.table(old_pages, resident.computed));
  record.tokens.list_up_to(resident.computed);
  Thinning thinning{state.retention, state.moment, resident, resident.seed, record, *editor};
  timed(state.moment.cache_time, [&] { thinning.choose(state.wiring.retentions.front().select); });

  state.layout->rehouse(resident, room);
  Vacated vacated;
  state.layout->collect(vacated);
  KeptTokens left = record.tokens.thinned(thinning.survivors);
  editor->rewrite(thinning.survivors, left.table(resident.holding.pages, resident.computed), vacated);
  record.tokens = std::move(left);
  record.signals.thin(thinning.survivors);
}

}  // namespace

void describe_retention(const EngineState& state, Sequence& sequence, bool admitted, Segment& segment) {
  if (admitted) sequence.retained = std::make_unique<RetentionRecord>(state.retention);
  segment.kv = sequence.retained->tokens.table(sequence.holding.pages, segment.start + segment.count);
  const Tokens next = state.retention.next_thinning(sequence.first_thinning, sequence.holding.thinned_at);
  segment.watch = sequence.retained->signals.watch(segment, next);
}

bool try_to_thin(EngineState& state, Sequence& resident) {
  const Tokens room = state.retention.room(resident.first_thinning, resident.computed, resident.computed);
  if (!state.layout->can_rehouse(resident, room)) return false;
  const Bytes available = state.layout->available();
  const auto kept_since = [&](Tokens thinned_at) {
    return resident.computed - state.retention.mean_dropped(thinned_at);
  };
  state.compacted_tokens += kept_since(resident.holding.thinned_at) + kept_since(resident.computed);
  if (state.info.backend.has_tensors) {
    thin_tensors(state, resident, room);
  } else {
    state.layout->rehouse(resident, room);
  }
  ++state.report.thinnings;
  state.report.freed_by_thinning += state.layout->available() - available;
  return true;
}

}  // namespace serve::detail
