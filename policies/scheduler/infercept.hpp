#pragma once
#include <algorithm>
#include <vector>

#include <serve/policy/blocks/grants.hpp>
#include <serve/policy/blocks/programs.hpp>

namespace serve {

/// InferCept: a request that pauses for a tool keeps its memory, is swapped out or is let go, whichever wastes least.
/// Abhyankar et al., "InferCept: Efficient Intercept Support for Augmented Large Language Model Inference", ICML 2024.
/// Waste is in token-seconds, and a pause is expected to last as long again as it has. What is let go stays in the
/// prefix cache until it is evicted, where the paper discards it. It swaps with `--host-memory`, best under
/// `swap-only`.
class Infercept {
 public:
  using Events = Listen<Arrived, Finishing>;

  auto parts() { return std::tie(admission_, chunking_); }
  void declare(Parameters& p) { p.add("longest", longest_, "seconds after which any pause is let go").at_least(0); }
  void measure(Measurements& m) {
    m.counter("pauses", pauses_);
    m.counter("swapped", swapped_);
    m.counter("let_go", let_go_);
  }

  void schedule(Step& step) {
    step.continue_residents();
    settle_pauses(step);
    if (step.has_preempted()) return;
    // A request that goes on after a tool call keeps its first place in the queue.
    for (const Request& request : step.waiting_by([this](const Request& one) { return programs_.arrival_of(one); })) {
      if (!try_admit(step, request, admission_, chunking_)) break;
    }
  }

  void on(const Arrived& event) {
    const std::optional<AgentKey> agent = agent_of(event.request);
    std::erase_if(paused_, [&](const Pause& pause) { return pause.agent == agent; });
  }

  void on(const Finishing& event) {
    int turns = 0;
    Programs::Program* program = programs_.finish(event, turns);
    if (program == nullptr) return;
    program->hold = event.hold(Duration(longest_));
    paused_.push_back({agent_of(event.request), program->hold, event.now});
    ++pauses_;
  }

 private:
  struct Pause {
    std::optional<AgentKey> agent;
    Hold hold;
    Time since;
    double keeping = 0;
    double discarding = 0;
  };

  void settle_pauses(Step& step) {
    std::erase_if(paused_, [](const Pause& pause) { return !pause.hold; });
    if (paused_.empty()) return;
    weigh_pauses(step);
    std::ranges::stable_sort(paused_, std::greater{},
                             [](const Pause& one) { return std::min(one.keeping, one.discarding); });
    const Duration hidden = step.estimate();  // So much copying hides behind this step.
    for (const Pause& pause : paused_) {
      if (step.tiers().backlog(Route::device_to_host) < hidden && pause.hold.swap_out()) {
        ++swapped_;
      } else if (pause.discarding < pause.keeping) {
        pause.hold.release();
        ++let_go_;
      }
    }
  }

  /// A recompute goes in chunks that fill the steps up. It wastes its own memory while it grows, and all that the
  /// running requests hold for as long as it slows them down.
  void weigh_pauses(Step& step) {
    const auto budget = static_cast<double>(step.token_budget());
    const double full_step = seconds(step.estimate_alone({.count = step.token_budget()}));
    const double per_token = (full_step - seconds(step.estimate_alone({.count = 1}))) / budget;
    const Tokens chunk = std::max<Tokens>(1, step.tokens_left());
    double running = 0;
    for (const Request& request : step.resident()) {
      running += static_cast<double>(request.computed);
    }
    for (Pause& pause : paused_) {
      const Tokens tokens = pause.hold.tokens();
      const auto whole_chunks = static_cast<double>(ceil_div(tokens, chunk) - 1);
      const double in_whole_chunks = whole_chunks * static_cast<double>(chunk);
      const double rest = static_cast<double>(tokens) - in_whole_chunks;
      pause.keeping = static_cast<double>(tokens) * seconds(step.now() - pause.since);
      pause.discarding = full_step * in_whole_chunks * (whole_chunks + 1) / 2 +
                         per_token * (in_whole_chunks * running + rest * (running + rest));
    }
  }

  double longest_ = 600;
  admission::LeavingOnePercent admission_;
  chunking::ToBudget<First::neither> chunking_;
  Programs programs_;
  std::vector<Pause> paused_;
  std::int64_t pauses_ = 0;
  std::int64_t swapped_ = 0;
  std::int64_t let_go_ = 0;
};

}  // namespace serve
