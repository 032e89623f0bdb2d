#include "src/sweep/study.hpp"

#include <algorithm>

#include "src/core/words.hpp"
#include "src/sweep/experiment.hpp"

namespace serve::detail::studies {
namespace {

std::set<const Part*> chosen_parts(const Manifest& manifest, const std::vector<std::string>& words) {
  std::set<const Part*> chosen;
  std::vector<std::string> names;
  for (const Part& part : manifest.parts) {
    names.push_back(part.name);
    if (words.empty() && !part.optional) chosen.insert(&part);
  }
  for (const std::string& word : words) {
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
  if (chosen.empty()) throw InputError("every part of this study is optional; name some with --part");
  return chosen;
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

}  // namespace

StudyResults run_study(const Manifest& manifest, const Catalogue& policies, const StudyOptions& options) {
  Runner runner(policies, {options.out / "runs", options.jobs, options.progress, options.notice});
  std::map<const Part*, std::unique_ptr<Experiment>> experiments;  // In the order of the manifest's vector.
  for (const Part* part : chosen_parts(manifest, options.parts)) {
    experiments[part] = std::make_unique<Experiment>(*part, options.overrides, runner);
  }

  // A parameter of --with is for whichever parts have its policy.
  for (const auto& [key, setting] : options.overrides) {
    const auto uses_it = [&parameter = key](const auto& entry) { return entry.second->uses(parameter); };
    if (setting.is_parameter() && std::ranges::none_of(experiments, uses_it)) refuse_unused(key, setting.origin);
  }

  StudyResults results{&manifest, options.overrides, {}, {}, std::make_unique<OutFolder>(options.out)};
  for (const auto& [part, experiment] : experiments) {
    experiment->start();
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

}  // namespace serve::detail::studies
