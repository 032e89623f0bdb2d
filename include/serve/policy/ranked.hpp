#pragma once
// The shape of schedulers in which a newcomer can overtake a running request.

#include <limits>
#include <set>
#include <tuple>

#include <serve/policy/greedy.hpp>

namespace serve {
namespace detail {

/// The requests that have been preempted, and have generated nothing since.
class Recomputing {
 public:
  using Events = Listen<Preempted, Advanced, Finished>;

  bool has(const Request& request) const { return ids_.contains(request.id); }

  void on(const Preempted& event) { ids_.insert(event.request.id); }
  void on(const Advanced& event) {
    if (event.generated > 0) ids_.erase(event.request.id);
  }
  void on(const Finished& event) { ids_.erase(event.request.id); }

 private:
  std::set<RequestId> ids_;
};

}  // namespace detail

enum class Victims {
  as_configured,  ///< By `--preemption-mode`.
  swap,           ///< If there is a host tier they are swapped out, and a waiting request displaces those behind it.
};

/// Serves running requests and waiting requests in one order, which needs a `key`. A running request that is passed
/// over is paused and keeps its memory. When memory ends, the last in the order is preempted, so there is no victim
/// rule. As in Greedy, admission stops at the first that does not fit, and once the step has preempted.
template <class O, class A, class C, Victims victims = Victims::as_configured>
struct Ranked {
  template <class Other>
  using WithOrder = Ranked<Other, A, C, victims>;
  template <class Other>
  using WithAdmission = Ranked<O, Other, C, victims>;
  template <class Other>
  using WithChunking = Ranked<O, A, Other, victims>;

  O order;
  A admission;
  C chunking;
  std::int64_t batch = 0;
  bool displace = false;

  auto parts() { return std::tie(order, admission, chunking, recomputing_); }

  void declare(Parameters& p) {
    const char* who = C::first == First::neither ? "most requests that run in a step; 0 is no limit"
                                                 : "most prompts that a step reads; 0 is no limit";
    p.add("batch", batch, who).at_least(0);
    p.add("displace", displace, "whether one that lacks a batch slot or memory preempts those ranked behind it");
  }

  void schedule(Step& step) {
    static_assert(!detail::SoundOrder<O> || KeyOrder<O>,
                  "Ranked compares running requests with waiting requests, so its order needs a public "
                  "`auto key(serve::Step&, const serve::Request&)`. See docs/schedulers.md.");
    if constexpr (detail::blocks_fit<O, A, C>() && KeyOrder<O>) {
      if (swaps(step)) step.set_preemption_mode(PreemptionMode::swap);
      const Requests queue = waiting_in(order, step);
      const Requests residents = step.resident().sorted_by([&](const Request& one) { return order.key(step, one); });
      const auto last = [&](Step& /*step*/) -> const Request& { return residents.back(); };
      if (C::first == First::decodes) run_decodes(step, residents, last);
      walk(step, queue, residents, last);
      if (C::first == First::prefills && step.prefill_tokens() == 0) run_decodes(step, residents, last);
    }
  }

 private:
  static bool swaps(Step& step) { return victims == Victims::swap && step.tiers().has(Tier::host); }

  /// Merges the two walks, each of which is in order.
  void walk(Step& step, const Requests& queue, const Requests& residents, const auto& victim) {
    std::int64_t places = batch > 0 ? batch : std::numeric_limits<std::int64_t>::max();
    auto waiter = queue.begin();
    const auto admit_those_before = [&](const Request* resident) {
      while (places > 0 && waiter != queue.end() && (resident == nullptr || precedes(step, *waiter, *resident))) {
        const bool admitted = admit(step, *waiter, residents);
        places -= admitted ? 1 : 0;
        waiter = admitted ? std::next(waiter) : queue.end();
      }
    };
    for (const Request& resident : residents) {
      if (C::first != First::neither && resident.decoding()) continue;
      admit_those_before(&resident);
      if (places > 0 && resident.stage == Stage::resident && try_continue(step, resident, chunking, victim)) --places;
    }
    admit_those_before(nullptr);
  }

  bool admit(Step& step, const Request& waiter, const Requests& residents) {
    if (step.has_preempted() || step.tokens_left() == 0) return false;
    if (displace || swaps(step)) make_room(step, waiter, residents);
    return static_cast<bool>(try_admit(step, waiter, admission, chunking));
  }

  void make_room(Step& step, const Request& waiter, const Requests& residents) {
    const auto fits = [&] { return step.seats_left() > 0 && admission.admits(step, waiter); };
    if (fits()) return;
    // Under an order that changes, two could undo each other's recompute for ever, so one that is at it is spared.
    const auto is_behind = [&](const Request& one) { return !recomputing_.has(one) && precedes(step, waiter, one); };
    const Requests behind = residents.where(is_behind);
    Memory at_best = step.available();
    for (const Request& one : behind) {
      at_best += step.held_by(one);
    }
    if (step.need(waiter, waiter.known()) > at_best) return;
    while (!behind.empty() && !fits()) {
      step.preempt(behind.back());
    }
  }

  bool precedes(Step& step, const Request& a, const Request& b) {
    const auto place = [&](const Request& one) {
      return detail::Ticket::of(one, detail::rank_of(order.key(step, one)));
    };
    return place(a) < place(b);
  }

  detail::Recomputing recomputing_;
};

}  // namespace serve
