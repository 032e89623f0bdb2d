#include "src/engine/state.hpp"

#include <algorithm>

namespace serve::detail {

void EngineState::spell_out(Sequence& sequence) const {
  if (std::exchange(sequence.spelled_out, true)) return;
  const Submission& submission = *sequence.submission;
  if (info.backend.has_tensors || reuses_prefixes()) sequence.text = submission.prompt.spell(model.text_vocabulary);
  constexpr Tokens most_room_ahead = 1024;  // A server's limit may be far beyond any answer.
  sequence.text.reserve(sequence.text.size() + std::min(sequence.output_length, most_room_ahead));
  sequence.forced = submission.forced_output.spell(model.text_vocabulary);
}

void EngineState::end(Sequence& sequence, Ending ending, std::string reason) {
  const bool policies_know = sequence.stage != Stage::ended;  // One that is refused on arrival never waited.
  const Bytes cache_bytes = bytes_held_by(sequence);
  if (sequence.stage == Stage::resident) {
    if (sequence.pin_until > moment.now) layout->pin(sequence, sequence.pin_until);
    layout->release(sequence);
  }
  roster.retire(sequence);
  const Submission& submission = *sequence.submission;
  const Tokens wanted = submission.output_length.value_or(submission.max_tokens);
  news.push_back({.id = sequence.id,
                  .ending = ending,
                  .preemptions = sequence.preemptions,
                  .reason = std::move(reason),
                  .arrival = sequence.arrival,
                  .first_token = sequence.first_token,
                  .end = moment.now,
                  .prompt_length = sequence.prompt_length,
                  .generated = sequence.generated,
                  .prefix_hit_tokens = sequence.prefix_hit_tokens,
                  .recomputed_tokens = sequence.recomputed_tokens,
                  .cache_bytes = cache_bytes,
                  .digest = sequence.digest,
                  .waits = sequence.waits,
                  .truncated = ending == Ending::length && sequence.generated < wanted});
  if (policies_know) wiring.listeners.send(Finished{sequence, ending});

  // The record rests for a while before it is used again; its buffers need not.
  sequence.submission.reset();
  sequence.retained.reset();
  sequence.text = std::vector<TokenId>();
  sequence.forced = std::vector<TokenId>();
}

}  // namespace serve::detail
