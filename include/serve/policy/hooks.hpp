#pragma once
// The compile error for a member that has a hook's name, but that the engine would never call, or would call in vain.

#include <concepts>
#include <string>
#include <tuple>
#include <type_traits>

#include <serve/core/members.hpp>
#include <serve/core/parameters.hpp>
#include <serve/policy/cache.hpp>
#include <serve/policy/drafter.hpp>
#include <serve/policy/events.hpp>
#include <serve/policy/quant.hpp>
#include <serve/policy/setup.hpp>

namespace serve::detail {
namespace hook {

// clang-format off
template <class P> using Declare = decltype(&P::declare);
template <class P> using Measure = decltype(&P::measure);
template <class P> using Start = decltype(&P::start);
template <class P> using Parts = decltype(&P::parts);
template <class P> using On = decltype(&P::on);
template <class P> using Name = decltype(&P::name);
template <class P> using Oracle = decltype(&P::oracle);
template <class P> using NeedsLengthHints = decltype(&P::needs_length_hints);
template <class P> using Evict = decltype(&P::evict);
template <class P> using Place = decltype(&P::place);
template <class P> using Offload = decltype(&P::offload);
template <class P> using Fetch = decltype(&P::fetch);
template <class P> using Prefetch = decltype(&P::prefetch);
template <class P> using Budget = decltype(&P::budget);
template <class P> using Select = decltype(&P::select);
template <class P> using Signals = decltype(&P::signals);
template <class P> using UsesMtp = decltype(&P::uses_mtp);
template <class P> using PerLayer = decltype(&P::per_layer);
// clang-format on

}  // namespace hook

template <class P>
concept Declares = requires(P policy, Parameters& parameters) { policy.declare(parameters); };

template <class P>
concept Measures = requires(P policy, Measurements& measurements) { policy.measure(measurements); };

template <class P>
concept Starts = requires(P policy, Setup& setup) { policy.start(setup); };

template <class Tuple>
inline constexpr bool refers_to_parts = std::is_lvalue_reference_v<Tuple>;
template <class... Part>
inline constexpr bool refers_to_parts<std::tuple<Part&...>> = true;

/// Copies of the parts would be gone before the engine called them.
template <class P>
concept HasParts = requires(P policy) { requires refers_to_parts<decltype(policy.parts())>; };

template <class P>
concept HasName = requires { std::string(P::name); };

template <class Policy>
struct EventsOf {
  using Type = Listen<>;
};

template <class Policy>
  requires requires { typename Policy::Events; }
struct EventsOf<Policy> {
  using Type = typename Policy::Events;
};

template <class E, class... Listed>
constexpr bool lists(Listen<Listed...> /*list*/) {
  return (std::is_same_v<E, Listed> || ...);
}

template <class P, class E>
concept ListsEvent = lists<E>(typename EventsOf<P>::Type{});

template <class P, class E>
concept HandlesEvent = requires(P policy, const E& event) { policy.on(event); };

/// Whether the policy has an `on` that is meant for the event, be its signature right or wrong.
template <class P, class E>
concept AwaitsEvent = requires(P policy, E& event) { policy.on(event); } || requires(P policy, E& event) {
  policy.on(&event);
} || requires(P policy, E&& event) { policy.on(static_cast<E&&>(event)); };

/// Such a hook compiles, and whatever it does to its argument is lost.
template <class P, class Argument>
concept TakesByValue =
    (std::same_as<Argument, Parameters> && (requires { static_cast<void (P::*)(Argument)>(&P::declare); } ||
                                            requires { static_cast<void (P::*)(Argument) const>(&P::declare); })) ||
    (std::same_as<Argument, Measurements> && (requires { static_cast<void (P::*)(Argument)>(&P::measure); } ||
                                              requires { static_cast<void (P::*)(Argument) const>(&P::measure); })) ||
    (std::same_as<Argument, Draft> && (requires { static_cast<void (P::*)(Argument)>(&P::draft); } ||
                                       requires { static_cast<void (P::*)(Argument) const>(&P::draft); })) ||
    (std::same_as<Argument, CodecTable> && requires { static_cast<void (P::*)(Argument) const>(&P::choose); });

enum class Mistake {
  none,
  declare,
  measure,
  start,
  parts,
  name,
  flag,
  unknown_event,
  unhandled_event,
  unlisted_event,
  foresight,
  evict,
  place,
  offload,
  fetch,
  prefetch,
  retention,
  signals,
  sparse_reads,
  draft,
  choose,
};

template <class P, class... Event, class... Listed>
constexpr Mistake mistake_in_events(Listen<Event...> /*all*/, Listen<Listed...> /*listed*/) {
  if (!(lists<Listed>(Listen<Event...>{}) && ...)) return Mistake::unknown_event;
  if (((ListsEvent<P, Event> && !HandlesEvent<P, Event>) || ...)) return Mistake::unhandled_event;
  if (((AwaitsEvent<P, Event> && !ListsEvent<P, Event>) || ...)) return Mistake::unlisted_event;
  if (sizeof...(Listed) == 0 && HasMethod<P, hook::On>) return Mistake::unlisted_event;
  if (ListsEvent<P, PrefixForeseen> && !requires { requires P::oracle; }) return Mistake::foresight;
  return Mistake::none;
}

template <class P>
constexpr bool flags_are_constants() {
  const bool oracle = !HasMember<P, hook::Oracle> || requires(P policy) { policy.oracle ? 0 : 1; };
  const bool hints = !HasMember<P, hook::NeedsLengthHints> || requires { std::bool_constant<P::needs_length_hints>{}; };
  const bool mtp = !HasMember<P, hook::UsesMtp> || requires { std::bool_constant<P::uses_mtp>{}; };
  const bool per_layer = !HasMember<P, hook::PerLayer> || requires { std::bool_constant<P::per_layer>{}; };
  return oracle && hints && mtp && per_layer;
}

/// Outside a cache policy these names are free for a policy's own use, as in a scheduler's `evict(Step&)`. There a
/// member counts as meant for the engine only if it takes the engine's argument.
template <class P, bool in_cache>
constexpr Mistake mistake_in_cache_hooks() {
  const bool evicts = in_cache ? HasMethod<P, hook::Evict> : requires(P policy, Shortage& why) { policy.evict(why); };
  if (evicts && !PrefixEviction<P>) return Mistake::evict;
  if (in_cache && HasMethod<P, hook::Place> && !CheckpointPlacement<P>) return Mistake::place;
  if (in_cache && HasMethod<P, hook::Offload> && !TierPolicy<P>) return Mistake::offload;
  if (TierPolicy<P> && HasMethod<P, hook::Fetch> && !Fetches<P>) return Mistake::fetch;
  if (TierPolicy<P> && HasMethod<P, hook::Prefetch> && !Prefetches<P>) return Mistake::prefetch;
  if (in_cache && !TierPolicy<P> && (Fetches<P> || Prefetches<P>)) return Mistake::offload;
  const bool retains = in_cache ? HasMethod<P, hook::Select> || HasMethod<P, hook::Budget>
                                : requires(P policy, Selection& layer) { policy.select(layer); };
  if (retains && !TokenRetention<P>) return Mistake::retention;
  if (MeantForSparseReads<P> && !SparseReads<P>) return Mistake::sparse_reads;
  return in_cache && HasMember<P, hook::Signals> && !AsksForSignals<P> ? Mistake::signals : Mistake::none;
}

template <class P, bool in_cache, class Known>
constexpr Mistake first_mistake() {
  if ((HasMember<P, hook::Declare> && !Declares<P>) || TakesByValue<P, Parameters>) return Mistake::declare;
  if ((HasMember<P, hook::Measure> && !Measures<P>) || TakesByValue<P, Measurements>) return Mistake::measure;
  if (HasMember<P, hook::Start> && !Starts<P>) return Mistake::start;
  if (HasMethod<P, hook::Parts> && !HasParts<P>) return Mistake::parts;
  if (HasMethod<P, hook::Name> && !HasName<P>) return Mistake::name;
  if (!flags_are_constants<P>()) return Mistake::flag;
  if (TakesByValue<P, Draft>) return Mistake::draft;
  if (TakesByValue<P, CodecTable>) return Mistake::choose;
  const Mistake in_events = mistake_in_events<P>(Known{}, typename EventsOf<P>::Type{});
  return in_events != Mistake::none ? in_events : mistake_in_cache_hooks<P, in_cache>();
}

/// One message for the first mistake, and none for those after it. `in_cache` is for a cache policy and its parts.
/// `Known` has the events of its kind of policy.
template <class P, bool in_cache, class Known = AllEvents>
constexpr bool hooks_fit() {
  constexpr Mistake mistake = first_mistake<P, in_cache, Known>();
  static_assert(mistake != Mistake::declare,
                "Expected a public `void declare(serve::Parameters&)`. See docs/policies.md.");
  static_assert(mistake != Mistake::measure,
                "Expected a public `void measure(serve::Measurements&)`. See docs/policies.md.");
  static_assert(mistake != Mistake::start, "Expected a public `void start(serve::Setup&)`. See docs/policies.md.");
  static_assert(mistake != Mistake::parts,
                "Expected a public `auto parts()` that returns `std::tie` of members. See docs/policies.md.");
  static_assert(mistake != Mistake::name, "Expected a public `static constexpr auto name`. See docs/policies.md.");
  static_assert(mistake != Mistake::flag,
                "`oracle`, `needs_length_hints`, `uses_mtp` and `per_layer` are each a public `static constexpr bool`. "
                "See docs/policies.md.");
  static_assert(mistake != Mistake::unknown_event,
                "`Events` lists a type that is no event of this kind of policy. See docs/policies.md.");
  static_assert(mistake != Mistake::unhandled_event,
                "The policy lists an event in `Events` but has no public `void on(const Event&)` for it. "
                "See docs/policies.md.");
  static_assert(mistake != Mistake::unlisted_event,
                "The policy has an `on` for an event that it does not list. Add the event to a public "
                "`using Events = serve::Listen<...>`. See docs/policies.md.");
  static_assert(mistake != Mistake::foresight,
                "Only a policy with `static constexpr bool oracle = true` may see the future. See docs/caches.md.");
  static_assert(mistake != Mistake::evict,
                "Expected a public `serve::Eviction evict(const serve::Shortage&)`. See docs/caches.md.");
  static_assert(mistake != Mistake::place, "Expected a public `void place(serve::Placement&)`. See docs/caches.md.");
  static_assert(mistake != Mistake::offload, "Expected a public `void offload(serve::Offload&)`. See docs/caches.md.");
  static_assert(mistake != Mistake::fetch,
                "Expected a public `serve::Fetch fetch(const serve::Hit&, const serve::Tiers&)`. See docs/caches.md.");
  static_assert(mistake != Mistake::prefetch,
                "Expected a public `void prefetch(serve::Prefetch&)`. See docs/caches.md.");
  static_assert(mistake != Mistake::retention,
                "Expected both a public `serve::Budget budget(int)` and `void select(serve::Selection&)`. "
                "See docs/kv-eviction.md.");
  static_assert(mistake != Mistake::signals,
                "Expected a public `serve::Signals signals() const`. See docs/kv-eviction.md.");
  static_assert(mistake != Mistake::sparse_reads,
                "Expected a public `static constexpr int summary_vectors` above 0, `serve::ReadBudget reads`, "
                "`void summarise(serve::KeysOfPage, float*) const` and `void probe(const float*, int, float*) const`. "
                "See docs/kv-eviction.md.");
  static_assert(mistake != Mistake::draft, "Expected `void draft(serve::Draft&)`. See docs/speculation.md.");
  static_assert(mistake != Mistake::choose, "Expected `void choose(auto& table) const`. See docs/quantization.md.");
  return mistake == Mistake::none;
}

}  // namespace serve::detail
