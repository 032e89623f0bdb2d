#pragma once
// Puts the policy under test into engines, among shipped policies of the other two kinds, and plays a trial on them.

#include <memory>

#include <serve/engine.hpp>
#include <serve/testing/conformance.hpp>

#include "src/testing/trial.hpp"

namespace serve::detail {

/// All that a trial's client saw.
struct Playback {
  struct Decisions {
    std::vector<std::pair<RequestId, Tokens>> batch;
    std::vector<RequestId> preempted;

    bool operator==(const Decisions&) const = default;
  };

  std::vector<Decisions> steps;
  std::vector<Duration> step_times;
  std::vector<std::vector<Sample>> outputs;    ///< By request, as is the next.
  std::vector<std::vector<Outcome>> outcomes;  ///< There should be exactly one.
  PoolUse pool_at_end;
  /// Kept alive, so that a second run gets other addresses and a policy that sorts by them shows it.
  std::shared_ptr<void> engine;
};

class Rig {
 public:
  /// The subject and the settings must outlive it.
  Rig(const Subject& subject, const std::map<std::string, std::string>& settings, Trial trial);

  const Trial& trial() const { return trial_; }
  const CodecTable& codecs() const { return codecs_; }
  /// The most tokens that one request can hold with the pool to itself.
  Tokens pool_tokens() const;

  Playback simulate() const;
  Playback run_on_cpu() const;
  /// On `sim`, with the step times of another run.
  Playback replay(std::vector<Duration> step_times) const;
  /// On `cpu` under the same codecs: one request at a time, each whole, with no cache, no limit and no cancellation.
  Playback run_each_alone() const;
  /// A saved state that is rounded makes the text depend on what was cached, by design.
  bool text_may_vary() const { return trial_.reuses_prefixes && trial_.hybrid && codecs_.saved_state().has_value(); }

 private:
  AnyQuant quant() const;
  AnyCache cache() const;
  EngineOptions options(std::string backend) const;
  Playback play(const EngineOptions& options) const;

  const Subject* subject_;
  const std::map<std::string, std::string>* settings_;
  Trial trial_;
  Model model_;
  CodecTable codecs_;
  Footprint sizes_;
};

}  // namespace serve::detail
