#pragma once
// Engines for tests: policies by name or as a lambda, and runs that keep every step's report.

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <serve/policy/any.hpp>
#include <serve/study/any_engine.hpp>

#include "tests/support/support.hpp"

namespace serve::test {

using Script = std::function<void(Step&)>;

struct Run {
  Result result;
  std::vector<StepReport> steps;  ///< Those that ran.
  PoolUse pool_after;

  const RequestRecord& operator[](std::size_t request) const { return result.requests.at(request); }
  /// Each step's grants as `request:tokens`, and its victims as `!request`, as in "0:8 1:4 | 0:1 !1".
  std::string schedule() const;
  /// The size of each of a request's grants.
  std::vector<Tokens> grants(std::int64_t request) const;
  std::int64_t completed() const;
};

struct Rig {
  Model model;
  EngineOptions options;
  PolicyNames policies;                         ///< With no cache unless one is named.
  Script script;                                ///< If set, it is the scheduler.
  std::optional<CodecTable> table;              ///< If set, it is the quantization scheme.
  std::function<void(AnyCache&)> add_to_cache;  ///< If set, it adds parts to those that are named.

  std::unique_ptr<AnyEngine> make() const;
  Run run(const Workload& workload) const;

  CodecTable codecs() const;
  /// Sizes the pool for so many pages and recurrent states.
  void size_pool(std::int64_t pages, std::int64_t states = 0);
};

/// On the `unit` device, where step n is second n.
Rig plain_on_paper();
Rig hybrid_on_paper();
/// One of seeded_models() on a back end with tensors, with room for 4,096 tokens.
Rig real(const std::string& model, const std::string& backend = "cpu");

Run run_on(AnyEngine& engine, const Workload& workload);
/// Steps until the engine is idle, and returns the endings.
std::vector<Outcome> drain(AnyEngine& engine);

/// A prompt made up from `seed`, and exactly `output` tokens.
Submission request(std::uint64_t seed, Tokens prompt, Tokens output);
Workload together(const std::vector<Submission>& requests);
/// Each is sent when the one before it has ended.
Workload in_turn(const std::vector<Submission>& requests);

/// First come, first served, as `vllm-v1` does it.
void serve_in_order(Step& step);

/// A lawful scheduler with no sense: it cuts, pauses, preempts, pins and admits out of order, all drawn from `seed`.
Script erratic(std::uint64_t seed, Duration longest_pin = Duration(30));

/// Requests whose prompts share prefixes of all lengths, under two salts, arriving over `span`.
Workload overlapping_prompts(std::uint64_t seed, int count, Tokens longest_prompt, Duration span = {});

}  // namespace serve::test
