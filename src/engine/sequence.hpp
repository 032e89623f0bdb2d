#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include <serve/engine/leg.hpp>
#include <serve/engine/report.hpp>
#include <serve/memory/layout.hpp>

#include "src/engine/retention_record.hpp"

namespace serve::detail {

/// The latest offer of a drafter.
struct DraftTokens {
  Tokens position = 0;  ///< Of the first. The offer is void once the text has another length.
  Tokens count = 0;
  bool from_mtp = false;
  std::vector<TokenId> tokens;  ///< After the last known token, with which they make a segment.
  Tokens right = 0;             ///< On a back end without tensors.
  std::size_t record = 0;       ///< Its place in StepReport::drafts, in the step that asked for it.
  Tokens limit = 0;             ///< The scheduler's, in the plan whose number follows.
  std::int64_t limited_in = -1;
};

/// What the host keeps of a request that is swapped out, until it runs again.
struct SwapRecord {
  PrefixNode* tip = nullptr;  ///< The host holds the path to it.
  Tokens shared = 0;          ///< Its tokens on that path.
  Tokens room = 0;            ///< With those in pages of its own.
  Time stored;                ///< When the host has those.
  // On a back end with tensors.
  std::vector<PageId> page_ids;  ///< All that it last had on the device.
  std::vector<Parcel> pages;
  Parcel state;
};

/// All that the engine keeps of a request. What a decode reads comes first, from `id` up to `limit`.
struct Sequence : Occupant {
  Tokens output_length = 0;   ///< Where it stops at the latest: at most `limit`.
  bool may_stop = false;      ///< At a stop token. It spares each token a look at the submission, which lies far away.
  bool spelled_out = false;   ///< Until then `text` and `forced` are empty.
  bool admitted = false;      ///< And has not run since.
  bool awaits_copy = false;   ///< It cannot go on before `ready`.
  bool is_penalised = false;  ///< For repetition, or for stopping early.
  /// Under asynchronous scheduling: its client has the last token, and the scheduler will hear of that a plan later.
  std::optional<Ending> unheard_ending;
  std::uint64_t seed = 0;
  std::vector<TokenId> forced;
  std::vector<Tokens> checkpoints;  ///< Still to come, the nearest last.

  Tokens first_compaction = all_tokens;  ///< That many if it ends before one is due.
  /// Made at each admission, if it may be compacted and the back end has tensors.
  std::unique_ptr<RetentionRecord> retained;

  Tokens furthest = 0;  ///< The most that it has ever had computed.
  Tokens prefix_hit_tokens = 0;
  Tokens recomputed_tokens = 0;
  std::uint64_t digest = 0;
  std::size_t place = 0;  ///< Its place among the residents.
  std::size_t grant = 0;  ///< Its place among this step's grants.

  Tokens limit = 0;  ///< `max_tokens`, which the engine must not read: that would count as a policy's doing.
  std::vector<TokenId> stop_tokens;  ///< Its own and the model's, if it has `min_tokens`.
  Time pin_until;
  DraftTokens draft;
  /// The most that it has had computed since any request last passed its furthest, which happened in `regained_era`.
  Tokens regained = 0;
  std::int64_t regained_era = -1;
  /// While it waits, the queue's running totals at its joining are subtracted; they are added again as it leaves.
  Waits waits;

  // With a lower tier.
  Time ready;
  Time awaiting_since;
  std::int64_t awaited_in = -1;    ///< The last plan in which it was told to wait.
  std::int64_t compacted_in = -1;  ///< The last plan in which it was compacted, whose moves come after all reads.
  bool is_staged = false;          ///< In this stay in the queue, the host has been asked to take in what it reuses.
  std::vector<std::pair<Tokens, Tokens>> staged_from_disk;
  bool swapped_in = false;  ///< Beside `admitted`: its slot and its signals are as it left them.
  std::unique_ptr<SwapRecord> swap;
  Tokens offered = 0;     ///< To the tier policy, since its admission.
  ByTier<Tokens> loaded;  ///< For this admission, of tokens that it has never had. They are hits once it runs.
  ByTier<Tokens> hits_from_below;

  // In a fleet.
  Leg::Until until = Leg::Until::end;
  std::optional<Inbound> inbound;  ///< Until it has come.

  // Neighbours among the waiting, in order of joining.
  Sequence* earlier = nullptr;
  Sequence* later = nullptr;

  /// For one that leaves its batch slot before the token has come. If it runs again, it draws that token again.
  void forget_awaited_token() {
    if (!std::exchange(awaits_token, false)) return;
    text.pop_back();
    if (--generated == 0) first_token = never;
    unheard_ending.reset();
  }

  /// `count` of its tokens from position `start` on. Those beyond the known ones are draft tokens.
  Work work(const RetentionPlan& retention, Tokens start, Tokens count) const {
    const Tokens beyond = start + count - known();
    return {.request = id,
            .start = start,
            .count = count,
            .samples = beyond >= 0,
            .dropped = retention.mean_dropped(holding.compacted_at),
            .drafts = std::max<Tokens>(beyond, 0),
            .drafts_from_mtp = beyond > 0 && draft.from_mtp,
            .sparse = std::clamp<Tokens>(start + count - sparse_from, 0, count)};
  }
};

struct EngineConfig;

/// Fills in a sequence's tokens. It is put off until they are needed, which keeps a long queue small.
void spell_out(Sequence& sequence, const EngineConfig& config);

/// For a walk that is at `place` among `sequences`, which may have gaps. A thousand records outgrow a core's own cache,
/// and the processor cannot guess where the next one lies. g++ drops a call that only prefetches, unless it is inlined.
[[gnu::always_inline]] inline void prefetch_ahead(std::span<Sequence* const> sequences, std::size_t place) {
  constexpr std::size_t distance = 8;
  constexpr std::size_t cache_line = 64;
  if (place + distance >= sequences.size()) return;
  if (const Sequence* far = sequences[place + distance]) {
    const auto* end = reinterpret_cast<const char*>(&far->limit);
    for (const auto* line = reinterpret_cast<const char*>(&far->id); line < end + cache_line; line += cache_line) {
      __builtin_prefetch(line);
    }
  }
}

}  // namespace serve::detail
