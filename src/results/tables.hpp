#pragma once
// What both the terminal and the result file say of a run.

#include <string>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include <serve/core/drafts.hpp>
#include <serve/engine/result.hpp>
#include <serve/sim/profile.hpp>

namespace serve::detail {

/// Of all the links between a fleet's replicas.
struct BusiestLink {
  std::string name;  ///< As in "into replica 3".
  double share = 0;  ///< Of the run.
};

BusiestLink busiest_link(const Result& result);

/// The simulator's known error, for each role if they differ in it.
std::string accuracy_summary(const EngineInfo& engine);

/// What anybody who quotes a run's figures has to say with them.
inline std::vector<std::string> caveats(const EngineInfo& engine) {
  std::vector<std::string> notes;
  if (!engine.replayed_steps.empty()) {
    notes.push_back("simulated with the step times of " + engine.replayed_steps);
  } else if (!engine.backend.has_tensors) {
    notes.push_back("simulated on " + engine.profile->name);
    if (!engine.profile->calibrated) notes.emplace_back("uncalibrated profile");
    if (engine.profile->has_derived_rates) notes.emplace_back("rates that it leaves out are derived");
  } else if (engine.synthetic_weights) {
    notes.emplace_back("synthetic weights");
  }
  if (engine.draft_tokens > 0 && !engine.backend.has_tensors) {
    notes.emplace_back(engine.simulates_drafts ? "acceptance of draft tokens as given" : "no draft tokens");
  }
  if (!engine.stored_formats.empty()) notes.push_back("weights as published: " + engine.stored_formats);
  const bool orders_pages_only = engine.pool_layout == PoolLayout::vllm_0_36 && engine.footprint.recurrent() > 0;
  if (orders_pages_only && !engine.cache.starts_with("lru") && !engine.cache.starts_with("none")) {
    notes.emplace_back("states give way in vLLM's order, whatever the cache policy");
  }
  if (engine.fleet && engine.backend.has_tensors) notes.emplace_back("the replicas take turns on one device");
  if (engine.fleet && !engine.fleet->protocol.empty()) {
    const EngineInfo& prefill = engine.fleet->groups.front().engine;
    if (prefill.profile->name != engine.profile->name) notes.push_back("prefill on " + prefill.profile->name);
    notes.emplace_back("no public run validates disaggregation");
  }
  if (engine.oracle) notes.emplace_back("an oracle saw the future");
  return notes;
}

/// The keys `spec_decode_*`. Lists have an entry for each of `positions`.
nlohmann::ordered_json draft_keys(const DraftTotals& totals, Tokens positions);

/// One line, which ends with the flags that make `sim` draft alike.
std::string describe_drafts(const DraftTotals& totals, Tokens positions);

}  // namespace serve::detail
