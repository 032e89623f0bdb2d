#pragma once
// Token retention's part in a step: the tables and signals of a segment, and the compaction after it.

#include "src/engine/state.hpp"

namespace serve::detail {

/// Sets a segment's tables and its watch, for a sequence that may be thinned on a back end with tensors.
void describe_retention(const EngineState& state, Sequence& sequence, bool admitted, Segment& segment);

inline bool thinning_is_due(const EngineState& state, const Sequence& resident) {
  return resident.computed == state.retention.next_thinning(resident.first_thinning, resident.holding.thinned_at);
}

/// Moves the tokens that the policy keeps into pages of the resident's own, and frees the others. False, with nothing
/// changed, if that takes more memory than is available, as it can when others share its pages.
bool try_to_thin(EngineState& state, Sequence& resident);

}  // namespace serve::detail
