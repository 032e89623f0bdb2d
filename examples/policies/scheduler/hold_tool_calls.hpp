#pragma once
#include <serve/policies/scheduler/vllm_v1.hpp>

/// vLLM's scheduler, but a turn that calls a tool keeps its memory for a while.
struct HoldToolCalls {
  using Events = serve::Listen<serve::Finishing, serve::HoldEnded>;

  serve::VllmV1 vllm;
  double ttl = 5;
  std::int64_t resumed = 0;

  auto parts() { return std::tie(vllm); }
  void declare(serve::Parameters& p) { p.add("ttl", ttl, "seconds for which memory is held").at_least(0); }
  void measure(serve::Measurements& m) { m.counter("resumed", resumed); }
  void schedule(serve::Step& step) { vllm.schedule(step); }

  void on(const serve::Finishing& event) const {
    if (!event.tool.empty()) event.hold(serve::Duration{ttl});
  }
  void on(const serve::HoldEnded& event) { resumed += event.why == serve::HoldEnd::resumed ? 1 : 0; }
};
