#pragma once
// How the engine finds what a policy offers beyond its one required method.

#include <functional>
#include <memory>
#include <string>
#include <tuple>
#include <type_traits>
#include <typeinfo>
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
  };

  struct Drafter {
    std::string policy;
    std::function<void(Draft&)> draft;
    bool uses_mtp = false;
  };

  Parameters parameters;
  Measurements measurements;
  Listeners listeners;
  std::vector<std::function<void(Setup&)>> starts;
  std::vector<Hook<Eviction(const Shortage&)>> evictions;
  std::vector<Hook<void(Placement&)>> placements;
  std::vector<Retention> retentions;
  std::vector<Drafter> drafters;
  std::shared_ptr<void> own_drafter;  ///< An engine has no member of that type.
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
void wire_event(Policy& policy, Listeners& listeners) {
  if constexpr (ListsEvent<Policy, E>) listeners.add<E>(policy);
}

template <class Policy, class... Event>
void wire_events(Policy& policy, Listeners& listeners, Listen<Event...> /*all*/) {
  (wire_event<Event>(policy, listeners), ...);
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
  if constexpr (Starts<Policy>) wiring.starts.emplace_back([&policy](Setup& setup) { policy.start(setup); });

  if constexpr (PrefixEviction<Policy>) {
    wiring.evictions.push_back({name, [&policy](const Shortage& shortage) { return policy.evict(shortage); }});
  }
  if constexpr (CheckpointPlacement<Policy>) {
    wiring.placements.push_back({name, [&policy](Placement& placement) { policy.place(placement); }});
  }
  if constexpr (TokenRetention<Policy>) {
    wiring.retentions.push_back({name, [&policy](int layers) { return policy.budget(layers); },
                                 [&policy] { return signals_of(policy); },
                                 [&policy](Selection& layer) { policy.select(layer); }});
  }
  if constexpr (Drafter<Policy>) {
    constexpr bool uses_mtp = requires { requires Policy::uses_mtp; };
    wiring.drafters.push_back({name, [&policy](Draft& draft) { policy.draft(draft); }, uses_mtp});
  }

  if constexpr (requires { Policy::oracle; }) wiring.oracle = wiring.oracle || policy.oracle;
  if constexpr (requires { requires Policy::needs_length_hints; }) wiring.needs_length_hints = true;
  if (!is_shipped(typeid(Policy))) wiring.has_users_policy = true;
}

/// Wires a policy and, under the same name, the building blocks that its `parts()` returns as a tuple.
template <bool in_cache, class Policy>
void wire_as(Policy& policy, Wiring& wiring, const std::string& name) {
  if constexpr (hooks_fit<Policy, in_cache>()) {
    wire_methods(policy, wiring, name);
    wire_events(policy, wiring.listeners, AllEvents{});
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
  } else if constexpr (is_joined<Policy>) {
    std::apply([&](auto&... part) { ((name += (name.empty() ? "" : "+") + wire(part, wiring)), ...); }, policy.parts());
    if (name.empty()) name = "none";
  } else {
    if constexpr (HasName<Policy>) {
      name = policy.name;
    } else {
      name = policy_name(typeid(Policy));
    }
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
