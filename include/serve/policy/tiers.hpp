#pragma once
// The contract of a tier policy: what is copied from the device to the host and the disk, and what comes back.
// docs/caches.md has a complete example.

#include <concepts>

#include <serve/core/request.hpp>
#include <serve/core/tiers.hpp>
#include <serve/policy/prefix.hpp>
#include <serve/policy/requests.hpp>

namespace serve {
namespace detail {
class Hierarchy;
class Offloader;
struct PrefixNode;
}  // namespace detail

/// What the tiers have of a waiting request.
struct Hit {
  const Request& request;
  /// How many tokens it could reuse from a tier together with those above it. It counts what is still on its way there.
  ByTier<Tokens> tokens;
  /// How long it would take to bring those to the device, behind the copies that are under way.
  ByTier<Duration> load_time;
};

/// How a request gets what the lower tiers have of it.
struct Fetch {
  Tier from = Tier::disk;  ///< The lowest that is used. The rest is recomputed.
  /// It runs at once, and the whole step waits for each layer's keys and values. Otherwise it holds its pages and
  /// waits for all of them, while others run.
  bool layer_by_layer = false;
  /// It stays in the queue, and others pass it, until the host has all that it reuses. Otherwise what is on the disk
  /// goes straight to the device.
  bool via_host = false;
};

/// What any policy can see of the tiers. A scheduler gets it from Step::tiers.
class Tiers {
 public:
  explicit Tiers(detail::Hierarchy& hierarchy) : hierarchy_(&hierarchy) {}

  Time now() const;
  bool has(Tier tier) const { return sizes(tier).capacity > 0; }
  const TierSizes& sizes(Tier tier) const;
  Bytes used(Tier tier) const;  ///< Cached work included.
  /// What so many tokens' pages take in a tier.
  Bytes bytes_of(Tokens tokens, Tier tier) const;

  /// Whether a tier has all of a node's pages, or they are on their way there.
  bool has_pages(const Prefix& node, Tier tier) const;
  bool has_state(const Prefix& node, Tier tier) const;

  /// How long the copies that are under way will keep a link busy.
  Duration backlog(Route route) const;
  /// The time of a copy on idle links.
  Duration copy_time(Tier from, Tier to, Bytes bytes) const;
  /// The time of a step that only computes a sequence's tokens from `start` to `end`.
  Duration compute_time(Tokens start, Tokens end) const;

 protected:
  detail::Hierarchy* hierarchy_;
};

/// A node that could be copied down. A request's nodes are offered from its first token on.
class Offload : public Tiers {
 public:
  enum class Occasion {
    computed,  ///< A step has computed it as part of a prompt, or has reused it for one.
    finished,  ///< Its request has ended, in whatever way.
    preempted,
    evicted,  ///< It is about to lose its state or its last pages. Whoever gets that memory waits for the copy.
  };

  Offload(detail::Hierarchy& hierarchy, detail::PrefixNode& node, Tier tier, Occasion occasion, const Request* request,
          Tokens end)
      : Tiers(hierarchy), node_(&node), tier_(tier), occasion_(occasion), request_(request), end_(end) {}

  Occasion occasion() const { return occasion_; }
  /// Where it is offered from: the device, or the host for what that evicts.
  Tier tier() const { return tier_; }
  const Prefix& node() const;                          ///< As that tier has it.
  const Request* request() const { return request_; }  ///< Null at an eviction.

  /// Copies what a lower tier lacks of the node's pages and state, up to the position `end`, and evicts there to make
  /// room. False if there is no such tier, or not room for it all.
  bool copy_to(Tier tier, Tokens end = all_tokens);
  /// The same without the state.
  bool copy_pages_to(Tier tier);
  /// To the next tier that the engine has.
  bool copy_down() { return copy_to(tier_ == Tier::device && has(Tier::host) ? Tier::host : Tier::disk); }

 private:
  detail::PrefixNode* node_;
  Tier tier_;
  Occasion occasion_;
  const Request* request_;
  Tokens end_;
};

/// The queue, before a step is scheduled.
class Prefetch : public Tiers {
 public:
  Prefetch(detail::Hierarchy& hierarchy, detail::Offloader& offloader) : Tiers(hierarchy), offloader_(&offloader) {}

  /// The preempted, latest first, and then the others by arrival.
  Requests waiting() const;
  Hit hit(const Request& waiting) const;
  /// Starts to copy to the host what only the disk has of a request, as far as there is room.
  void to_host(const Request& waiting);
  /// Counts as a use of what the lower tiers have of a request.
  void touch(const Request& waiting);

 private:
  detail::Offloader* offloader_;
};

/// Decides what is copied down. It may also have `Fetch fetch(const Hit&, const Tiers&)`, which is asked whenever a
/// request is probed that a lower tier could serve, and so should change nothing; and `void prefetch(Prefetch&)`.
template <class P>
concept TierPolicy = requires(P policy, Offload& offload) { policy.offload(offload); };

/// An eviction order or a quantization scheme for a lower tier, as in `Cache<Lru, Host<Arc>, Disk<KvInt8>>`.
template <Tier lower, class Part>
struct InTier {
  static constexpr Tier tier = lower;
  Part part;
};

template <class Part>
using Host = InTier<Tier::host, Part>;
template <class Part>
using Disk = InTier<Tier::disk, Part>;

namespace detail {

template <class P>
concept Fetches = requires(P policy, const Hit& hit, const Tiers& tiers) {
  { policy.fetch(hit, tiers) } -> std::same_as<Fetch>;
};

template <class P>
concept Prefetches = requires(P policy, Prefetch& prefetch) { policy.prefetch(prefetch); };

template <class P>
inline constexpr bool is_in_tier = false;
template <Tier lower, class Part>
inline constexpr bool is_in_tier<InTier<lower, Part>> = true;

}  // namespace detail
}  // namespace serve
