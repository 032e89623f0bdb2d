#pragma once
// The moves that Greedy and Ranked are made of, for a scheduler that walks the requests in a way of its own.

#include <serve/policy/blocks/admission.hpp>
#include <serve/policy/blocks/chunking.hpp>

namespace serve {

/// Admits a waiting request if the test and the chunk rule let it in. It never preempts.
template <AdmissionTest A, ChunkRule C>
Grant try_admit(Step& step, const Request& request, A& admission, C& chunking) {
  if (step.seats_left() == 0) return {.obstacle = Obstacle::sequence_cap};
  if (step.tokens_left() == 0) return {.obstacle = Obstacle::token_budget};
  if (!admission.admits(step, request) && step.resident_count() > 0) {
    step.blame(Obstacle::memory);
    return {.obstacle = Obstacle::memory};
  }
  const Tokens chunk = chunking.chunk(step, request);
  return step.run(request, chunk > 0 && !step.chunks_prompts() ? all_tokens : chunk);
}

/// Gives a running request its next token or chunk, and preempts `victim(step)` for as long as memory is in the way.
template <ChunkRule C, class Victim>
Grant try_continue(Step& step, const Request& resident, C& chunking, Victim&& victim) {
  return step.run_or_preempt(resident, resident.decoding() ? 1 : chunking.chunk(step, resident), victim);
}

/// Gives each of `residents` that is decoding its token, as far as the budget goes.
template <class Victim>
void run_decodes(Step& step, const Requests& residents, Victim&& victim) {
  for (const Request& request : residents) {
    if (request.decoding()) step.run_or_preempt(request, 1, victim);
  }
}

}  // namespace serve
