#pragma once
#include <cmath>
#include <vector>

#include <serve/policies/scheduler/vllm_v1.hpp>

namespace serve {

/// `vllm-v1`, with the draft length that promises the most tokens a second: long in an empty batch, 0 in a full one.
/// Liu et al., "Optimizing Speculative Decoding for Serving Large Language Models Using Goodput", 2024.
/// A step's time comes from Step::estimate, so the device profile has to fit. Where the paper turns drafting off for
/// good, our acceptance rate drifts back to its prior while nothing is verified, so that drafts get another try.
struct Smartspec {
  using Events = Listen<Advanced, Stepped>;

  VllmV1 batching;
  double prior = 0.6;
  double memory = 200;

  auto parts() { return std::tie(batching); }
  void declare(Parameters& p) {
    p.add("prior", prior, "chance that a draft token is right, until some have been judged").between(0, 1);
    p.add("memory", memory, "steps over which the measured chance is averaged").at_least(1);
  }
  void measure(Measurements& m) { m.series("draft-length", length_); }

  void schedule(Step& step) {
    double best = 0;
    length_ = 0;
    for (Tokens tried = 0; step.draft_tokens() > 0 && tried <= step.draft_tokens(); ++tried) {
      step.limit_drafts(tried);
      const double promised = goodput(step);
      if (promised <= best) continue;
      best = promised;
      length_ = tried;
    }
    step.limit_drafts(length_);
    batching.schedule(step);
  }

  /// Draft tokens after the first wrong one are never judged.
  void on(const Advanced& event) {
    if (event.drafts == 0) return;
    right_ += event.generated - 1;
    judged_ += std::min(event.generated, event.drafts);
  }

  void on(const Stepped& /*event*/) {
    right_ *= 1 - 1 / memory;
    judged_ *= 1 - 1 / memory;
  }

 private:
  /// Of the decoding requests, under the present limit.
  double goodput(Step& step) {
    const double chance = (right_ + prior) / (judged_ + 1);
    double tokens = 0;
    decodes_.clear();
    for (const Request& resident : step.resident()) {
      if (!resident.decoding()) continue;
      decodes_.push_back(step.work(resident));
      for (Tokens guesses = 0; guesses <= decodes_.back().drafts; ++guesses) {
        tokens += std::pow(chance, guesses);
      }
    }
    return decodes_.empty() ? 0 : tokens / seconds(step.estimate(decodes_));
  }

  Tokens length_ = 0;
  double right_ = 0;
  double judged_ = 0;
  std::vector<Work> decodes_;
};

}  // namespace serve
