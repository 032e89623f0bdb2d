#include "tools/study/run/study.hpp"

#include <algorithm>

#include <serve/backend/backends.hpp>

#include "src/support/words.hpp"
#include "tools/study/plan/plan.hpp"
#include "tools/study/run/experiment.hpp"

namespace serve::detail::studies {
namespace {

using Experiments = std::map<const Part*, std::unique_ptr<Experiment>>;  ///< In the order of the manifest's vector.

bool is_simulated(const Part& part, const Settings& overrides) {
  return std::ranges::all_of(make_plan(part, overrides).points, [](const Point& point) {
    return backend_traits(bench_settings(point.settings).engine.options.backend).simulated &&
           !quality_settings(point.settings);
  });
}

RunnerOptions runner_options(const StudyOptions& options, bool any_machine) {
  return {options.out / "runs", options.jobs, options.progress, options.notice, any_machine};
}

Experiments plan_experiments(const Manifest& manifest, const StudyOptions& options, Runner& runner) {
  Experiments experiments;
  for (const Part* part : chosen_parts(manifest, options)) {
    experiments[part] = std::make_unique<Experiment>(*part, options.overrides, runner);
  }
  if (experiments.empty()) {
    throw InputError(options.only_simulated ? "none of the chosen parts is simulated"
                                            : "every part of this study is optional; name some with --part");
  }
  refuse_unread_settings(manifest, options.overrides, runner.policies());
  // A parameter of --with is for whichever parts have its policy.
  for (const auto& [key, setting] : options.overrides) {
    const auto uses_it = [&parameter = key](const auto& entry) { return entry.second->uses(parameter); };
    if (setting.is_parameter() && std::ranges::none_of(experiments, uses_it)) refuse_unused(key, setting.origin);
  }
  return experiments;
}

/// Null if the part would need a run, or can no longer be planned: it was not asked for, so neither is an error.
std::unique_ptr<Experiment> recalled(const Part& part, const Settings& overrides, Runner& runner) {
  try {
    auto experiment = std::make_unique<Experiment>(part, overrides, runner);
    return experiment->recall() ? std::move(experiment) : nullptr;
  } catch (const Error&) {
    return nullptr;
  }
}

StudyRuns carry_out(const Manifest& manifest, const StudyOptions& options, Runner& runner,
                    const std::vector<std::string>& other_folders) {
  Experiments experiments = plan_experiments(manifest, options, runner);
  StudyRuns results{
      &manifest, options.overrides, {}, {}, std::make_unique<OutFolder>(options.out, OutFolder::Use::report)};
  for (const std::string& other : other_folders) {
    results.folder->take_runs(other);
  }
  for (const auto& [part, experiment] : experiments) {
    experiment->start([](const RunSettings&) { return true; });
  }
  runner.drain();
  for (const Part& part : manifest.parts) {
    if (experiments.contains(&part) || std::ranges::count(results.folder->reported_parts(), part.name) == 0) continue;
    if (auto experiment = recalled(part, options.overrides, runner)) experiments[&part] = std::move(experiment);
  }

  results.counts = runner.counts();
  for (auto& [part, experiment] : experiments) {
    results.parts.push_back(std::move(*experiment).results());
  }
  return results;
}

/// Deals the pieces of a study out in turn. Every shard sees the same pieces in the same order, so they agree without a
/// word between them. Pieces that begin with the same run go together, so that it is made once.
class Dealer {
 public:
  Dealer(Runner& runner, int count) : runner_(runner), count_(count) {}

  int shard_of(const RunSettings& first_run) {
    const int next = static_cast<int>(shards_.size() % count_) + 1;
    return shards_.try_emplace(work_of(runner_.key_of(first_run)), next).first->second;
  }

 private:
  Runner& runner_;
  int count_;
  std::map<std::string, int> shards_;
};

}  // namespace

std::set<const Part*> chosen_parts(const Manifest& manifest, const StudyOptions& options) {
  std::set<const Part*> chosen;
  std::vector<std::string> names;
  for (const Part& part : manifest.parts) {
    names.push_back(part.name);
    if (options.parts.empty() && !part.optional) chosen.insert(&part);
  }
  for (const std::string& word : options.parts) {
    const std::string name = canonical_name(word);
    const bool is_exact = std::ranges::count(names, name) > 0;
    bool any = false;
    for (const Part& part : manifest.parts) {
      if (is_exact ? part.name != name : name != "all" && !part.name.starts_with(name + "-")) continue;
      chosen.insert(&part);
      any = true;
    }
    if (!any) throw InputError("--part: " + unknown_name("part", word, names));
  }
  if (options.only_simulated) {
    std::erase_if(chosen, [&](const Part* part) { return !is_simulated(*part, options.overrides); });
  }
  return chosen;
}

StudyRuns run_study(const Manifest& manifest, const Catalogue& policies, const StudyOptions& options) {
  Runner runner(policies, runner_options(options, false));
  return carry_out(manifest, options, runner, {});
}

StudyRuns merge_study(const Manifest& manifest, const Catalogue& policies, const StudyOptions& options,
                      const std::vector<std::string>& others) {
  RunnerOptions merging = runner_options(options, true);
  merging.only_stored = true;
  Runner runner(policies, std::move(merging));
  return carry_out(manifest, options, runner, others);
}

Runner::Counts run_shard(const Manifest& manifest, const Catalogue& policies, const StudyOptions& options,
                         Shard shard) {
  Runner runner(policies, runner_options(options, true));
  const Experiments experiments = plan_experiments(manifest, options, runner);
  const OutFolder folder(options.out, OutFolder::Use::shard);
  Dealer dealer(runner, shard.count);
  for (const auto& [part, experiment] : experiments) {
    experiment->start([&](const RunSettings& first_run) { return dealer.shard_of(first_run) == shard.number; });
  }
  runner.drain();
  return runner.counts();
}

std::set<int> unfinished_shards(const Manifest& manifest, const Catalogue& policies, const StudyOptions& options,
                                int count) {
  Runner runner(policies, runner_options(options, true));
  const Experiments experiments = plan_experiments(manifest, options, runner);
  const OutFolder folder(options.out, OutFolder::Use::shard);
  Dealer dealer(runner, count);
  std::set<int> unfinished;
  for (const auto& [part, experiment] : experiments) {
    experiment->survey([&](const RunSettings& first_run, bool is_whole) {
      const int number = dealer.shard_of(first_run);
      if (!is_whole) unfinished.insert(number);
    });
  }
  return unfinished;
}

}  // namespace serve::detail::studies
