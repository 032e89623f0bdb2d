#pragma once
#include <serve/policy/blocks/prefix_order.hpp>
#include <serve/policy/greedy.hpp>

namespace serve {
namespace admission {

/// Reserves a share of the output that each running request may still generate. The share decays while all goes well,
/// and is estimated afresh when a running request has had to be retracted.
class DecayingRatio {
 public:
  using Events = Listen<Preempted, Advanced, Stepped>;

  void declare(Parameters& p) {
    p.add("initial-ratio", initial_, "share of the remaining output that is reserved at first").between(0, 1);
    p.add("least-ratio", least_, "share to which that decays").between(0, 1);
    p.add("decay-steps", decay_steps_, "decode steps that the decay takes").at_least(1);
    p.add("longest-output", longest_output_, "most remaining output that is counted").at_least(0);
  }
  void measure(Measurements& m) { m.series("new-token-ratio", ratio_); }

  bool admits(Step& step, const Request& request) {
    if (step.resident_count() == 0) ratio_ = initial_;
    const auto expected = [&](const Request& one) {
      const Tokens output = std::min(one.longest() - one.known(), longest_output_);
      const bool in_full = one.stage == Stage::waiting || !one.decoding();
      return one.known() + (in_full ? output : static_cast<Tokens>(output * ratio_));
    };
    return left_after(step, request, expected, promised_) >= Memory{};
  }

  void on(const Preempted& /*event*/) { step_.retracted = true; }

  void on(const Advanced& event) {
    const Tokens before = event.request.generated - event.generated;
    step_.decoded = step_.decoded || (before > 0 && event.computed == 1);
    step_.outlook += before + steps_ahead;
    step_.limits += event.request.max_tokens;
  }

  void on(const Stepped& /*event*/) {
    if (step_.retracted && step_.limits > 0) {
      ratio_ = std::min(1.0, static_cast<double>(step_.outlook) / step_.limits);
    } else if (step_.decoded) {
      ratio_ = std::max(least_, ratio_ - std::max(0.0, initial_ - least_) / decay_steps_);
    }
    step_ = {};
  }

 private:
  static constexpr Tokens steps_ahead = 20;

  struct Tally {
    bool retracted = false;
    bool decoded = false;
    Tokens outlook = 0;  ///< What the batch will have generated in `steps_ahead` steps.
    Tokens limits = 0;
  };

  double initial_ = 0.7;
  double least_ = 0.098;
  std::int64_t decay_steps_ = 600;
  Tokens longest_output_ = 4096;
  double ratio_ = initial_;
  Tally step_;
  ResidentSum promised_;
};

}  // namespace admission

namespace order {

/// One of SGLang's three best-known orders, chosen by a parameter.
struct SglangChoice {
  enum class Kind { fcfs, lpm, dfs_weight };
  Kind kind = Kind::lpm;
  BackOfQueue fcfs;
  LongestPrefix lpm;
  DfsWeight dfs_weight;

  auto parts() { return std::tie(lpm, dfs_weight); }
  void declare(Parameters& p) { p.add("order", kind, {"fcfs", "lpm", "dfs-weight"}, "the order of admission"); }

  Requests queue(Step& step) {
    if (kind == Kind::lpm) return lpm.queue(step);
    return kind == Kind::fcfs ? waiting_in(fcfs, step) : dfs_weight.queue(step);
  }
};

}  // namespace order

/// SGLang: prefills first, the longest cached prefix first, and a decaying reservation for outputs.
/// Zheng et al., "SGLang: Efficient Execution of Structured Language Model Programs", NeurIPS 2024; the reservation
/// and the retraction are those of its code. The ratio holds for all requests, where SGLang reserves in full for those
/// that ignore the end-of-text token (as `initial-ratio=1` and `least-ratio=1` do). Retraction frees only what one step
/// needs, and prefills and decodes never mix.
struct Sglang : Greedy<order::SglangChoice, admission::DecayingRatio, chunking::ToBudget<First::prefills>,
                       victim::FewestGenerated> {};

}  // namespace serve
