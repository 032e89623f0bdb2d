#pragma once
// What any policy can be told. It lists `using Events = Listen<Arrived, Finished>` and has an `on` for each.

#include <span>

#include <serve/core/request.hpp>
#include <serve/policy/prefix.hpp>

namespace serve {

template <class... Event>
struct Listen {};

/// A request has joined the queue for the first time.
struct Arrived {
  const Request& request;
};

/// A request has become resident, within Step::run. Its `computed` is its prefix hit.
struct Admitted {
  const Request& request;
};

/// A request is back in the queue, within Step::preempt.
struct Preempted {
  const Request& request;
  Tokens lost;  ///< What it had computed.
};

/// A request's tokens have been computed. It comes before Finished, with the request already brought up to date.
struct Advanced {
  const Request& request;
  Tokens computed;
  Tokens generated;
  Duration step_time;
  Tokens drafts = 0;  ///< Draft tokens that were verified. All of `generated` but one were among them.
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

/// A request has put a new node into the prefix tree.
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

/// A node is about to leave the tree. Its id will be used again.
struct PrefixEvicted {
  const Prefix& node;
};

namespace detail {
using AllEvents = Listen<Arrived, Admitted, Preempted, Advanced, Finished, Stepped, PrefixForeseen, PrefixSought,
                         PrefixSplit, PrefixInserted, PrefixHit, PrefixReleased, PrefixChanged, PrefixEvicted>;
}

}  // namespace serve
