#pragma once
#include <serve/policy/scheduler.hpp>

/// Keeps an agent job's prefix in the cache while its tool runs, so that its next turn need not compute it again.
struct PinToolCalls {
  using Events = serve::Listen<serve::Admitted>;

  double grace = 5;
  std::int64_t hits = 0;
  std::int64_t misses = 0;
  serve::Time pins_end;

  void declare(serve::Parameters& p) { p.add("grace", grace, "seconds for which a pin outlasts the tool call"); }
  void measure(serve::Measurements& m) {
    m.counter("hits", hits);
    m.counter("misses", misses);
  }

  void schedule(serve::Step& step) {
    step.continue_residents();
    // Later turns go first: each that is admitted turns a pin back into useful memory.
    for (const serve::Request& request : step.waiting_by([](const serve::Request& r) { return r.turn == 0; })) {
      if (step.has_preempted() || must_wait(step, request) || !step.run(request)) break;
    }
    // Any running request may end in this step, and its pin begins then.
    for (const serve::Request& request : step.resident()) {
      const double tool = request.attributes.number("expected_tool_seconds");
      if (tool <= 0) continue;
      const serve::Time until = step.now() + serve::Duration{tool + grace};
      step.pin(request, until);
      pins_end = std::max(pins_end, until);
    }
    if (step.resident_count() == 0 && pins_end > step.now()) step.wake_at(pins_end);
  }

  /// The engine would drop a pin to make room, so a new job waits for as long as the pool is more than half held.
  bool must_wait(serve::Step& step, const serve::Request& request) const {
    return request.turn == 0 && pins_end > step.now() && step.available() < step.capacity() * 0.5;
  }

  void on(const serve::Admitted& event) {
    const serve::Request& request = event.request;
    if (request.turn > 0 && request.preemptions == 0) ++(request.computed > 0 ? hits : misses);
  }
};
