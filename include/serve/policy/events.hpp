#pragma once
// What any policy can be told. It lists `using Events = Listen<Arrived, Finished>` and has an `on` for each.

#include <optional>
#include <span>
#include <string_view>

#include <serve/core/request.hpp>
#include <serve/policy/hold.hpp>
#include <serve/policy/prefix.hpp>

namespace serve {

template <class... Event>
struct Listen {};

/// A request has joined the queue for the first time.
struct Arrived {
  const Request& request;
};

/// A request has been admitted, within Step::run. Its `computed` is its prefix hit.
struct Admitted {
  const Request& request;
};

/// A request is back in the queue, within Step::preempt or Step::swap_out.
struct Preempted {
  const Request& request;
  Tokens lost;  ///< What it had computed; 0 if that is swapped out.
};

/// A request's tokens have been computed. It comes before Finished, with the request already brought up to date.
struct Advanced {
  const Request& request;
  Tokens computed;
  Tokens generated;
  Duration step_time;
  Tokens drafts = 0;  ///< Draft tokens that were verified. All of `generated` but one were among them.
};

/// A request has all its tokens, and is about to let go of its memory. Finished follows.
struct Finishing {
  const Request& request;
  std::string_view tool;  ///< That its output calls; empty if it calls none.
  Time now;
  detail::Holds* holds;

  /// Holds its memory for so long, which may be `forever`. Without a prefix cache it is a PolicyError.
  Hold hold(Duration duration) const;
};

/// A hold or a pin has ended. It is sent between two decisions, so a policy may act on other holds.
struct HoldEnded {
  RequestId request;
  std::optional<std::int64_t> conversation;
  int agent;
  HoldEnd why;
};

/// A request that had arrived has ended, in whatever way. Forget any reference to it.
struct Finished {
  const Request& request;
  Ending ending;
};

/// A step is over, and all its other events have been sent.
struct Stepped {
  std::span<const Work> batch;
  Time start;
  Duration duration;
};

/// Before a run, for an oracle only: each of its requests, in the order in which they are due.
struct PrefixForeseen {
  RequestId request;
  std::span<const PageKey> keys;  ///< Of the pages of its prompt that it could reuse.
};

/// A request is being admitted, and nothing has been evicted for it yet.
struct PrefixSought {
  const Request& request;
  std::span<const PageKey> keys;  ///< Of all the pages that it could reuse. The tree has those up to the known path.
  Match match;
};

/// A node has been cut in two. `lower` keeps its id and its state.
struct PrefixSplit {
  const Prefix& upper;
  const Prefix& lower;
};

/// A node has come into the tier. If an eviction has brought it there, `request` is a blank one, whose id is -1.
struct PrefixInserted {
  const Prefix& node;
  const Request& request;
};

/// A request has been admitted with everything up to the end of `node` reused.
struct PrefixHit {
  const Prefix& node;
  const Request& request;
};

/// A request has let go of everything up to the end of `node`.
struct PrefixReleased {
  const Prefix& node;
  const Request& request;
};

/// A node that can be evicted, or could until now, has changed in any way.
struct PrefixChanged {
  const Prefix& node;
};

/// A node is about to leave the tier. Its id will be used again.
struct PrefixEvicted {
  const Prefix& node;
};

namespace detail {
/// Each tier sends its own.
using TierEvents =
    Listen<PrefixSought, PrefixSplit, PrefixInserted, PrefixHit, PrefixReleased, PrefixChanged, PrefixEvicted>;
using AllEvents =
    Listen<Arrived, Admitted, Preempted, Advanced, Finishing, Finished, HoldEnded, Stepped, PrefixForeseen,
           PrefixSought, PrefixSplit, PrefixInserted, PrefixHit, PrefixReleased, PrefixChanged, PrefixEvicted>;
}  // namespace detail

}  // namespace serve
