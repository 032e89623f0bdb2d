#pragma once
// Policies chosen at run time. `Engine<AnyScheduler, AnyCache, AnyQuant>` gives the same results as the engine that
// names the same policies as types, for the price of one indirect call a step.

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <serve/policy/cache.hpp>
#include <serve/policy/quant.hpp>
#include <serve/policy/scheduler.hpp>
#include <serve/policy/wiring.hpp>

namespace serve {
namespace detail {

/// Owns policies of any type, and wires them as if they were joined.
class ErasedParts {
 public:
  ErasedParts() = default;
  // A policy has state, so two engines must not share one.
  ErasedParts(const ErasedParts&) = delete;
  ErasedParts& operator=(const ErasedParts&) = delete;
  ErasedParts(ErasedParts&&) = default;
  ErasedParts& operator=(ErasedParts&&) = default;

  std::string wire_erased(Wiring& wiring) const {
    std::string name;
    for (const auto& wire_part : parts_) {
      name += (name.empty() ? "" : "+") + wire_part(wiring);
    }
    return name.empty() ? "none" : name;
  }

 protected:
  template <class Policy>
  Policy& keep(Policy policy) {
    const auto kept = std::make_shared<Policy>(std::move(policy));
    parts_.emplace_back([kept](Wiring& wiring) { return wire(*kept, wiring); });
    return *kept;
  }

 private:
  std::vector<std::function<std::string(Wiring&)>> parts_;
};

}  // namespace detail

class AnyScheduler : public detail::ErasedParts {
 public:
  AnyScheduler() = default;  ///< To be assigned to.
  template <class S>
    requires(!std::same_as<S, AnyScheduler> && Scheduler<S>)
  explicit AnyScheduler(S scheduler)
      : schedule_([&kept = keep(std::move(scheduler))](Step& step) { kept.schedule(step); }) {}

  void schedule(Step& step) const { schedule_(step); }

 private:
  std::function<void(Step&)> schedule_;
};

class AnyCache : public Cache<>, public detail::ErasedParts {
 public:
  template <CachePolicy C>
  void add(C part) {
    keep(std::move(part));
  }
};

class AnyQuant : public detail::ErasedParts {
 public:
  template <QuantScheme Q>
  void add(Q part) {
    choices_.emplace_back([&kept = keep(std::move(part))](CodecTable& table) { kept.choose(table); });
  }

  void choose(CodecTable& table) const {
    for (const auto& choose_part : choices_) {
      choose_part(table);
    }
  }

 private:
  std::vector<std::function<void(CodecTable&)>> choices_;
};

/// A drafter of any type, or none. It can be copied, as options are: each engine gets a copy of the drafter too.
class AnyDrafter {
 public:
  AnyDrafter() = default;
  template <class D>
    requires(!std::same_as<D, AnyDrafter>)
  explicit AnyDrafter(D drafter) {
    static_assert(Drafter<D>, "A drafter needs a public `void draft(serve::Draft&)`. See docs/speculation.md.");
    wire_ = [drafter = std::move(drafter)](detail::Wiring& wiring) {
      const auto own = std::make_shared<D>(drafter);
      wiring.owned.push_back(own);
      return detail::wire(*own, wiring);
    };
  }

  std::string wire_erased(detail::Wiring& wiring) const { return wire_ ? wire_(wiring) : "none"; }

 private:
  std::function<std::string(detail::Wiring&)> wire_;
};

}  // namespace serve
