#pragma once
// The shape of most published schedulers, and the blocks that fill it in. docs/schedulers.md lists them.

#include <tuple>

#include <serve/core/members.hpp>
#include <serve/policy/blocks/grants.hpp>
#include <serve/policy/blocks/order.hpp>
#include <serve/policy/blocks/victim.hpp>

namespace serve {
namespace detail {

template <class O>
using KeyHook = decltype(&O::key);
template <class O>
using QueueHook = decltype(&O::queue);

/// An order has one of its two methods or both, and a wrong one beside a right one would never be called.
template <class O>
concept SoundOrder = Order<O> && (KeyOrder<O> || !HasMethod<O, KeyHook>) && (QueueOrder<O> || !HasMethod<O, QueueHook>);

/// One message for the first block that is wrong, and none for those after it.
template <class O, class A, class C, class V = victim::Newest>
constexpr bool blocks_fit() {
  static_assert(SoundOrder<O>,
                "An order needs a public `auto key(serve::Step&, const serve::Request&)` or "
                "`serve::Requests queue(serve::Step&)`. See docs/schedulers.md.");
  static_assert(!SoundOrder<O> || AdmissionTest<A>,
                "An admission test needs a public `bool admits(serve::Step&, const serve::Request&)`. "
                "See docs/schedulers.md.");
  static_assert(!SoundOrder<O> || !AdmissionTest<A> || ChunkRule<C>,
                "A chunk rule needs a public `static constexpr serve::First first` and "
                "`serve::Tokens chunk(serve::Step&, const serve::Request&)`. See docs/schedulers.md.");
  static_assert(!SoundOrder<O> || !AdmissionTest<A> || !ChunkRule<C> || VictimRule<V>,
                "A victim rule needs a public `const serve::Request& choose(serve::Step&)`. See docs/schedulers.md.");
  return SoundOrder<O> && AdmissionTest<A> && ChunkRule<C> && VictimRule<V>;
}

}  // namespace detail

/// Serves the running requests, and then admits from the queue until one does not fit. A step that has preempted admits
/// nobody. Each block may have parameters, measurements and events, as a policy does, under the scheduler's name.
template <class O, class A, class C, class V>
struct Greedy {
  /// The same scheduler with one block swapped, as in `struct Mine : Sarathi::WithVictim<Cheapest> {}`.
  template <class Other>
  using WithOrder = Greedy<Other, A, C, V>;
  template <class Other>
  using WithAdmission = Greedy<O, Other, C, V>;
  template <class Other>
  using WithChunking = Greedy<O, A, Other, V>;
  template <class Other>
  using WithVictim = Greedy<O, A, C, Other>;

  O order;
  A admission;
  C chunking;
  V victim;

  auto parts() { return std::tie(order, admission, chunking, victim); }

  void schedule(Step& step) {
    if constexpr (detail::blocks_fit<O, A, C, V>()) {
      const auto choose = [this](Step& same) -> const Request& { return victim.choose(same); };
      const Requests residents = step.resident();
      if (C::first == First::decodes) run_decodes(step, residents, choose);
      for (const Request& request : residents) {
        if (C::first != First::neither && request.decoding()) continue;
        if (!try_continue(step, request, chunking, choose)) break;
      }
      admit_waiting(step);
      if (C::first == First::prefills && step.prefill_tokens() == 0) run_decodes(step, residents, choose);
    }
  }

 private:
  void admit_waiting(Step& step) {
    if (step.has_preempted() || step.waiting_count() == 0 || step.seats_left() == 0 || step.tokens_left() == 0) return;
    for (const Request& request : waiting_in(order, step)) {
      if (!try_admit(step, request, admission, chunking)) break;
    }
  }
};

}  // namespace serve
