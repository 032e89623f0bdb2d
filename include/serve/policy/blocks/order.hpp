#pragma once
// Orders: who is admitted next.

#include <cmath>
#include <concepts>

#include <serve/core/random.hpp>
#include <serve/policy/scheduler.hpp>

namespace serve {

/// Ranks by a key, lowest first. As in Step::waiting_by, a waiting request's key is computed only once.
template <class O>
concept KeyOrder = requires(O order, Step& step, const Request& request) { order.key(step, request); };

/// Lays out the queue itself, at every step.
template <class O>
concept QueueOrder = requires(O order, Step& step) {
  { order.queue(step) } -> std::same_as<Requests>;
};

template <class O>
concept Order = KeyOrder<O> || QueueOrder<O>;

/// The waiting by an order's key. The index belongs to that very object, so keep it in one place.
template <KeyOrder O>
Requests waiting_by_key(O& order, Step& step) {
  return step.waiting_by([&](const Request& request) { return order.key(step, request); },
                         detail::bytes_of_key(&order));
}

/// The waiting in an order of either kind. One that is both has its `queue` asked.
template <Order O>
Requests waiting_in(O& order, Step& step) {
  if constexpr (QueueOrder<O>) {
    return order.queue(step);
  } else {
    return waiting_by_key(order, step);
  }
}

namespace order {

/// First come, first served. A preempted request goes back to the front.
struct Fcfs {
  Requests queue(Step& step) const { return step.waiting(); }
};

/// First come, first served, but a preempted request goes to the back.
struct BackOfQueue {
  Time key(Step& step, const Request& request) const { return request.preemptions > 0 ? step.now() : request.arrival; }
};

/// The most urgent priority first.
struct Priority {
  int key(Step& /*step*/, const Request& request) const { return request.priority; }
};

/// The earliest deadline first: that of the first token, or of the last if it is sooner. Without an SLO there is none.
struct Deadline {
  Time key(Step& /*step*/, const Request& request) const {
    return request.arrival + std::min(request.slo.ttft, request.slo.e2el);
  }
};

/// The fewest predicted output tokens first. The prediction is a request's length hint, or else a limit of its own.
struct ShortestOutput {
  static constexpr bool needs_length_hints = true;

  double noise = 0;
  double ageing = 0;
  std::uint64_t seed = 0;

  void declare(Parameters& p) {
    p.add("noise", noise, "standard deviation of the logarithm of a prediction's error").between(0, 10);
    p.add("ageing", ageing, "tokens forgiven per second of waiting").at_least(0);
  }
  void start(Setup& setup) { seed = scramble(setup.seed); }

  // Everybody ages at the same rate, so charging for a late arrival gives the same order with a key that stays put.
  double key(Step& /*step*/, const Request& request) const {
    const Tokens hint = request.length_hint ? *request.length_hint : Tokens{request.max_tokens};
    const double predicted = hint * std::exp(noise * random_normal(random_bits(seed, number(request.id))));
    return predicted - request.generated + ageing * seconds(request.arrival);
  }
};

/// The least time first that a request would still take if it ran alone. It is an oracle: it knows true lengths.
struct ShortestRemaining {
  static constexpr bool oracle = true;

  Duration key(Step& step, const Request& request) const {
    const Tokens later_steps = step.output_length(request) - request.generated - 1;
    const Work decode{.request = request.id, .start = request.known(), .count = 1};
    return step.estimate_alone(step.uncut_work(request)) + later_steps * step.estimate_alone(decode);
  }
};

}  // namespace order
}  // namespace serve
