#pragma once

#include <memory>
#include <string>
#include <vector>

#include <serve/engine/result.hpp>
#include <serve/memory/layout.hpp>
#include <serve/policy/wiring.hpp>
#include <serve/sim/cost_model.hpp>

#include "src/engine/roster.hpp"
#include "src/engine/simulated_drafter.hpp"

namespace serve::detail {

/// What the planning of a step and its execution both work on.
struct EngineState {
  Model model;
  EngineInfo info;
  Wiring wiring;
  Setup setup;
  Moment moment;
  std::shared_ptr<Backend> backend;
  std::unique_ptr<CostModel> cost_model;  ///< Null on a GPU that has no profile.
  std::unique_ptr<Layout> layout;
  RetentionPlan retention;
  SimulatedDrafter simulated_drafter;
  Roster roster;
  StepReport report;          ///< Of the step in progress, or of the last one.
  std::vector<Outcome> news;  ///< Endings that no report has carried yet.

  bool truncates = false;  ///< Whether an output may end at the model length, as it does once the user has set that.
  Tokens compacted_tokens = 0;  ///< Since the last step, which the next one pays for.
  Witness hindsight_was_read = std::make_shared<bool>(false);

  bool reuses_prefixes() const { return !wiring.evictions.empty(); }
  /// The most tokens that a sequence can hold with the pool to itself.
  Tokens pool_tokens() const { return (layout->capacity() - layout->slot()) / layout->page() * info.block_size; }
  /// The most room, in tokens, that a sequence needs on its way to `total` tokens, from where it is.
  Tokens room_to_reach(const Sequence& sequence, Tokens total) const {
    return retention.peak_room(sequence.first_thinning, sequence.holding.thinned_at, total);
  }
  Bytes bytes_held_by(const Sequence& sequence) const {
    if (sequence.stage != Stage::resident) return 0;
    return ceil_div(sequence.holding.room, info.block_size) * layout->page() + layout->slot();
  }
  /// `count` tokens of a sequence from position `start` on. Those beyond the known ones are guesses.
  Work work(const Sequence& sequence, Tokens start, Tokens count) const {
    const Tokens drafts = start + count - sequence.known();
    return {.request = sequence.id,
            .start = start,
            .count = count,
            .samples = drafts >= 0,
            .dropped = retention.mean_dropped(sequence.holding.thinned_at),
            .drafts = std::max<Tokens>(drafts, 0),
            .drafts_from_mtp = drafts > 0 && sequence.guesses.from_mtp};
  }

  /// Fills a sequence's `text` and `forced`. It is put off until they are needed, which keeps a long queue small.
  void spell_out(Sequence& sequence) const;
  /// Frees whatever a sequence holds, tells the policies and files its outcome.
  void end(Sequence& sequence, Ending ending, std::string reason = {});
};

}  // namespace serve::detail
