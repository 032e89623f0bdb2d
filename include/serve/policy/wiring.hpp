#pragma once
// How the engine finds what a policy offers beyond its one required method.

#include <functional>
#include <memory>
#include <string>
#include <tuple>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <vector>

#include <serve/core/parameters.hpp>
#include <serve/policy/cache.hpp>
#include <serve/policy/drafter.hpp>
#include <serve/policy/events.hpp>
#include <serve/policy/hooks.hpp>
#include <serve/policy/quant.hpp>
#include <serve/policy/scheduler.hpp>
#include <serve/policy/setup.hpp>

namespace serve::detail {

template <class List>
class ListenersOf;

template <class... Event>
class ListenersOf<Listen<Event...>> {
 public:
  template <class E, class Policy>
  void add(Policy& policy) {
    std::get<List<E>>(lists_).push_back({&policy, [](void* self, const E& e) { static_cast<Policy*>(self)->on(e); }});
  }

  /// Whether an event that is costly to make would reach anybody.
  template <class E>
  bool want() const {
    return !std::get<List<E>>(lists_).empty();
  }

  template <class E>
  void send(const E& event) const {
    for (const Listener<E>& listener : std::get<List<E>>(lists_)) {
      listener.call(listener.policy, event);
    }
  }

 private:
  template <class E>
  struct Listener {
    void* policy;
    void (*call)(void*, const E&);
  };
  template <class E>
  using List = std::vector<Listener<E>>;

  std::tuple<List<Event>...> lists_;
};

using Listeners = ListenersOf<AllEvents>;

/// Everything that an engine's policies offer. It points into them, so they must not move.
struct Wiring {
  template <class Signature>
  struct Hook {
    std::string policy;
    std::function<Signature> call;
  };

  struct Retention {
    std::string policy;
    std::function<Budget(int)> budget;
    std::function<Signals()> signals;
    std::function<void(Selection&)> select;
    bool is_thread_safe = false;
  };

  struct Drafter {
    std::string policy;
    std::function<void(Draft&)> draft;
    bool uses_mtp = false;
  };

  struct Offloading {
    std::string policy;
    std::function<void(Offload&)> offload;
    std::function<Fetch(const Hit&, const Tiers&)> fetch;  ///< May be empty, as may the next.
    std::function<void(Prefetch&)> prefetch;
  };

  struct Start {
    Tier tier;
    std::function<void(Setup&)> call;
  };

  /// The parts within Host or Disk.
  struct Lower {
    Listeners listeners;  ///< Of TierEvents.
    std::vector<Hook<Eviction(const Shortage&)>> evictions;
    std::vector<Hook<void(CodecTable&)>> codecs;
  };

  Parameters parameters;
  Measurements measurements;
  Listeners listeners;
  std::vector<Start> starts;
  std::vector<Hook<Eviction(const Shortage&)>> evictions;
  std::vector<Offloading> offloadings;
  ByTier<Lower> lower;
  Tier tier = Tier::device;            ///< Of the part that is being wired.
  std::vector<std::string> misplaced;  ///< Parts within Host or Disk that are for the device alone.
  std::vector<Hook<void(Placement&)>> placements;
  std::vector<Retention> retentions;
  std::vector<std::function<SparseRead()>> sparse_reads;  ///< Asked once the parameters have been set.
  std::vector<Drafter> drafters;
  std::vector<std::shared_ptr<void>> owned;  ///< Policies of which an engine has no member: a drafter, and defaults.
  bool oracle = false;
  bool needs_length_hints = false;
  bool has_users_policy = false;  ///< Of which the engine cannot know what it reads.

  bool reads_length_hints() const { return needs_length_hints || has_users_policy; }
};

/// `serve::StaticBatch` is "static-batch".
std::string policy_name(const std::type_info& type);

/// Whether a type is in the namespace `serve`.
bool is_shipped(const std::type_info& type);

template <class E, class Policy>
void wire_event(Policy& policy, Wiring& wiring) {
  if constexpr (ListsEvent<Policy, E>) {
    const bool of_lower_tier = wiring.tier != Tier::device && lists<E>(TierEvents{});
    (of_lower_tier ? wiring.lower[wiring.tier].listeners : wiring.listeners).add<E>(policy);
  }
}

template <class Policy, class... Event>
void wire_events(Policy& policy, Wiring& wiring, Listen<Event...> /*all*/) {
  (wire_event<Event>(policy, wiring), ...);
}

template <TierPolicy Policy>
void wire_offloading(Policy& policy, Wiring& wiring, const std::string& name) {
  Wiring::Offloading hooks{name, [&policy](Offload& offload) { policy.offload(offload); }};
  if constexpr (Fetches<Policy>) {
    hooks.fetch = [&policy](const Hit& hit, const Tiers& tiers) { return policy.fetch(hit, tiers); };
  }
  if constexpr (Prefetches<Policy>) hooks.prefetch = [&policy](Prefetch& prefetch) { policy.prefetch(prefetch); };
  wiring.offloadings.push_back(std::move(hooks));
}

template <class Policy>
void wire_methods(Policy& policy, Wiring& wiring, const std::string& name) {
  if constexpr (Declares<Policy>) {
    wiring.parameters.begin_policy(name);
    policy.declare(wiring.parameters);
  }
  if constexpr (Measures<Policy>) {
    wiring.measurements.begin_policy(name);
    policy.measure(wiring.measurements);
  }
  if constexpr (Starts<Policy>)
    wiring.starts.push_back({wiring.tier, [&policy](Setup& setup) { policy.start(setup); }});

  if constexpr (PrefixEviction<Policy>) {
    auto& evictions = wiring.tier == Tier::device ? wiring.evictions : wiring.lower[wiring.tier].evictions;
    evictions.push_back({name, [&policy](const Shortage& shortage) { return policy.evict(shortage); }});
  }
  if constexpr (TierPolicy<Policy>) wire_offloading(policy, wiring, name);
  if constexpr (TierPolicy<Policy> || CheckpointPlacement<Policy> || TokenRetention<Policy> || SparseReads<Policy>) {
    if (wiring.tier != Tier::device) wiring.misplaced.push_back(name);
  }
  if constexpr (CheckpointPlacement<Policy>) {
    wiring.placements.push_back({name, [&policy](Placement& placement) { policy.place(placement); }});
  }
  if constexpr (TokenRetention<Policy>) {
    wiring.retentions.push_back({name, [&policy](int layers) { return policy.budget(layers); },
                                 [&policy] { return signals_of(policy); },
                                 [&policy](Selection& layer) { policy.select(layer); }, SelectsOnAnyThread<Policy>});
  }
  if constexpr (SparseReads<Policy>)
    wiring.sparse_reads.push_back([&policy, name] { return sparse_read_of(policy, name); });
  if constexpr (Drafter<Policy>) {
    constexpr bool uses_mtp = requires { requires Policy::uses_mtp; };
    wiring.drafters.push_back({name, [&policy](Draft& draft) { policy.draft(draft); }, uses_mtp});
  }

  if constexpr (requires { Policy::oracle; }) wiring.oracle = wiring.oracle || policy.oracle;
  if constexpr (requires { requires Policy::needs_length_hints; }) wiring.needs_length_hints = true;
  if (!is_shipped(typeid(Policy))) wiring.has_users_policy = true;
}

/// Calls `wire_part`, which returns a name, for what is within Host or Disk.
template <Tier lower, class Part>
std::string wire_in_tier(InTier<lower, Part>& policy, Wiring& wiring, const auto& wire_part) {
  static_assert(CachePolicy<Part> || QuantScheme<Part>,
                "Host and Disk take an eviction order or a quantization scheme. See docs/caches.md.");
  const Tier outer = std::exchange(wiring.tier, lower);
  const std::string name = wire_part(policy.part);
  wiring.tier = outer;
  if constexpr (QuantScheme<Part>) {
    wiring.lower[lower].codecs.push_back({name, [&policy](CodecTable& table) { policy.part.choose(table); }});
  }
  return name;
}

/// Wires a policy and, under the same name, the building blocks that its `parts()` returns as a tuple.
template <bool in_cache, class Policy>
void wire_as(Policy& policy, Wiring& wiring, const std::string& name) {
  if constexpr (is_in_tier<Policy>) {
    wire_in_tier(policy, wiring, [&](auto& part) {
      wire_as<in_cache>(part, wiring, name);
      return name;
    });
  } else if constexpr (hooks_fit<Policy, in_cache>()) {
    wire_methods(policy, wiring, name);
    wire_events(policy, wiring, AllEvents{});
    if constexpr (HasParts<Policy>) {
      std::apply([&](auto&... part) { (wire_as<in_cache>(part, wiring, name), ...); }, policy.parts());
    }
  }
}

template <class Policy>
inline constexpr bool is_joined = false;
template <class... Parts>
inline constexpr bool is_joined<Cache<Parts...>> = true;
template <class... Parts>
inline constexpr bool is_joined<Quant<Parts...>> = true;

/// Wires a policy and returns its name, which is its type's unless it has a `static constexpr` `name`.
template <class Policy>
std::string wire(Policy& policy, Wiring& wiring) {
  std::string name;
  if constexpr (requires { policy.wire_erased(wiring); }) {
    name = policy.wire_erased(wiring);
  } else if constexpr (is_in_tier<Policy>) {
    name = wire_in_tier(policy, wiring, [&](auto& part) { return wire(part, wiring); });
  } else if constexpr (is_joined<Policy>) {
    std::apply([&](auto&... part) { ((name += (name.empty() ? "" : "+") + wire(part, wiring)), ...); }, policy.parts());
    if (name.empty()) name = "none";
  } else {
    if constexpr (HasName<Policy>) {
      name = policy.name;
    } else {
      name = policy_name(typeid(Policy));
    }
    if (wiring.tier != Tier::device) name = name_of(wiring.tier) + (":" + name);
    wire_as<CachePolicy<Policy> && !Scheduler<Policy>>(policy, wiring, name);
  }
  return name;
}

template <class Policy>
std::string name_of_policy() {
  Policy policy{};
  Wiring wiring;
  return wire(policy, wiring);
}

}  // namespace serve::detail
