#pragma once

#include <cstdint>

#include <serve/core/submission.hpp>
#include <serve/core/types.hpp>

namespace serve {
namespace detail {

struct Sequence;

/// The engine's way from a Request, or from a copy of one, back to its own record.
struct Handle {
  Sequence* sequence = nullptr;
  std::uint64_t stamp = 0;  ///< Renewed at every change of stage, which is how a walk knows who has left.
  std::size_t record = 0;   ///< A small number that no other live request has, for tables by request.
};

}  // namespace detail

enum class Stage {
  waiting,   ///< Holds none of the pool: it is new, or it was preempted.
  resident,  ///< Holds its pages and its state, whether or not it runs in this step.
  ended,
};

/// A request as a policy sees it. A reference stays good, and up to date, until the request's Finished event.
///
/// There are no phases. A request has known tokens, of which some are computed; a step narrows the gap, and closing
/// it yields one more known token. Preemption sets `computed` back to 0 and keeps what was generated.
struct Request : Labels {
  RequestId id{};
  std::int64_t arrival_rank = 0;  ///< How many requests reached the engine before it.
  Time arrival;
  Time first_token = never;
  Time last_token = never;
  Tokens prompt_length = 0;
  OutputLimit max_tokens;  ///< Cut to what the model's length leaves.
  Tokens generated = 0;
  Tokens computed = 0;  ///< Before this step, prefix hits included.
  Tokens swapped = 0;   ///< While it waits: what it had computed, if that is kept on the host.
  Tokens granted = 0;   ///< In this step, so far, with any draft tokens.
  int preemptions = 0;
  Stage stage = Stage::waiting;
  detail::Handle handle;

  Tokens known() const { return prompt_length + generated; }
  Tokens uncomputed() const { return known() - computed; }
  /// Whether all that it has to compute is the token that it generated last.
  bool decoding() const { return generated > 0 && uncomputed() == 1; }
  /// The most tokens that it can come to have computed: the last one generated never is.
  Tokens longest() const { return prompt_length + max_tokens - 1; }
};

/// Consecutive tokens of one request in one step.
struct Work {
  RequestId request{};
  Tokens start = 0;  ///< How many tokens come before them.
  Tokens count = 0;
  bool samples = true;  ///< Whether they reach the last known token, and so need logits.
  Tokens dropped = 0;   ///< Of those before them, how many KV eviction has taken from the average KV head.
  Tokens drafts = 0;    ///< How many of them, at the end, are draft tokens.
  bool drafts_from_mtp = false;
  Tokens sparse = 0;  ///< How many of them, at the end, read only some pages.
};

/// Why a request did not run.
enum class Obstacle {
  none,
  token_budget,  ///< The step had no tokens left for it.
  sequence_cap,  ///< `max_num_seqs` requests were running.
  memory,
  scheduler,     ///< Nothing stood in the way, but the scheduler did not ask.
  step_running,  ///< It arrived during a step.
  copy,          ///< What it reuses was on its way from a lower tier, or from another replica.
};

enum class Ending {
  length,  ///< It reached its output limit, or the model's length.
  stop,    ///< It generated a stop token.
  cancelled,
  refused,      ///< It can never fit, or the scheduler rejected it.
  handed_over,  ///< It goes on in another replica of a fleet. Only this engine's policies see such an ending.
};

const char* name_of(Obstacle obstacle);
const char* name_of(Ending ending);

}  // namespace serve
