#pragma once
// The engine's side of speculative decoding: getting guesses, and keeping the record of what became of them.

#include "src/engine/state.hpp"

namespace serve::detail {

/// Refuses what cannot be exact, and gives the model its MTP head if the drafter uses that.
void set_up_speculation(EngineState& state, const CodecTable& codecs, const EngineOptions& options);

/// How many guesses a decoding resident has. The drafter is asked if it has not been at this position.
Tokens guesses_on_offer(EngineState& state, Sequence& sequence);

/// Reports what became of its guesses. Call it before the sequence takes in its new tokens.
void record_verdict(EngineState& state, const Sequence& sequence, Tokens verified, Tokens accepted);

}  // namespace serve::detail
