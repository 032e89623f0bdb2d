#include "src/sweep/experiment.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "src/workload/flags.hpp"

namespace serve::detail::studies {

void refuse_unused(const std::string& parameter, const Origin& origin) {
  origin.refuse(fmt::format("no run has the policy {}", parameter.substr(0, parameter.find('.'))));
}

Experiment::Experiment(const Part& part, const Settings& overrides, Runner& runner)
    : part_(part), runner_(runner), plan_(make_plan(part, overrides)) {
  std::vector<std::optional<std::int64_t>> seeds(part.seeds.begin(), part.seeds.end());
  if (seeds.empty() || overrides.contains("seed")) seeds = {std::nullopt};
  std::optional<CapacitySearch> search;
  if (const auto& spec = part.capacity) {
    if (overrides.contains(spec->vary))
      overrides.at(spec->vary).origin.refuse("a capacity search varies " + spec->vary);
    search.emplace(spec->from, spec->to, spec->tolerance, takes_whole_numbers(spec->vary));
  }
  for (std::size_t point = 0; point < plan_.points.size(); ++point) {
    for (const std::optional<std::int64_t> seed : seeds) {
      trials_.push_back({point, seed, search});
    }
  }
  check_points(overrides);
}

void Experiment::check_points(const Settings& overrides) {
  std::map<std::string, Origin> parameters;
  for (std::size_t point = 0; point < plan_.points.size(); ++point) {
    const Settings settings = settings_of({point}, part_.capacity ? std::optional(part_.capacity->from) : std::nullopt);
    runner_.check(settings);
    const BenchSettings bench = bench_settings(settings);
    part_.origin.blame([&] { check_workload_options(bench.workload); });
    if (const auto quality = quality_settings(settings)) part_.origin.blame([&] { quality->eval.check(); });
    for (const auto& [key, setting] : settings) {
      if (setting.is_parameter() && !overrides.contains(key)) parameters[key] = setting.origin;
      if (bench.engine.options.settings.contains(setting.parameter())) used_parameters_.insert(key);
    }
  }
  for (const auto& [key, origin] : parameters) {
    if (!uses(key)) refuse_unused(key, origin);
  }
}

Settings Experiment::settings_of(const Trial& trial, std::optional<double> value) const {
  Settings settings = plan_.points[trial.point].settings;
  if (trial.seed) settings["seed"] = {"seed", {std::to_string(*trial.seed)}, part_.origin};
  if (value && part_.capacity) settings[part_.capacity->vary] = {part_.capacity->vary, {to_text(*value)}, part_.origin};
  return settings;
}

std::string Experiment::label_of(const Trial& trial) const {
  std::string label = plan_.points[trial.point].label();
  if (trial.seed && part_.seeds.size() > 1) label += fmt::format("{}seed {}", label.empty() ? "" : ", ", *trial.seed);
  if (label.empty()) return part_.name;
  return part_.title.empty() ? label : fmt::format("{} ({})", part_.name, label);
}

Record Experiment::identity_of(const Trial& trial) const {
  Record record{{"part", part_.name}};
  for (const Point::Coordinate& coordinate : plan_.points[trial.point].coordinates) {
    record.emplace_back(coordinate.column, coordinate.value);
  }
  record.emplace_back("seed", trial.seed ? Value(static_cast<double>(*trial.seed)) : Value{});
  return record;
}

BenchSettings Experiment::first_run(const Trial& trial) const {
  return bench_settings(settings_of(trial, trial.search ? trial.search->next() : std::nullopt));
}

void Experiment::start(const std::function<bool(const RunSettings&)>& wanted) {
  for (Trial& trial : trials_) {
    if (!wanted(first_run(trial))) continue;
    runner_.expect(trial.search ? trial.search->expected_probes() : 1);
    advance(trial);
  }
  measure_quality(wanted);
}

void Experiment::survey(const std::function<void(const RunSettings&, bool)>& tell) {
  only_stored_ = true;
  for (Trial& trial : trials_) {
    const BenchSettings first = first_run(trial);
    advance(trial);
    tell(first, !std::exchange(lacks_a_run_, false));
  }
  measure_quality([&](const RunSettings& settings) {
    tell(settings, runner_.is_stored(settings));
    return false;
  });
}

bool Experiment::recall() {
  only_stored_ = true;
  for (Trial& trial : trials_) {
    if (!lacks_a_run_) advance(trial);
  }
  measure_quality([](const RunSettings&) { return true; });
  return !lacks_a_run_;
}

/// Once for a point, whatever its seeds and whatever a search varies.
void Experiment::measure_quality(const std::function<bool(const RunSettings&)>& wanted) {
  for (std::size_t point = 0; point < plan_.points.size(); ++point) {
    const std::optional<EvalSettings> settings = quality_settings(plan_.points[point].settings);
    if (!settings || !wanted(*settings)) continue;
    lacks_a_run_ = lacks_a_run_ || (only_stored_ && !runner_.is_stored(*settings));
    if (lacks_a_run_) return;
    runner_.expect(1);
    runner_.submit(*settings, "quality of " + label_of({point}),
                   [this, point](const RunOutcome& outcome) { quality_[point] = outcome; });
  }
}

RunOutcome Experiment::with_quality(RunOutcome outcome, std::size_t point) const {
  if (!quality_.contains(point) || !outcome.failure.empty()) return outcome;
  const RunOutcome& quality = quality_.at(point);
  if (!quality.failure.empty()) outcome.failure = "quality: " + quality.failure;
  outcome.record.emplace_back("quality.run", quality.key);
  for (const auto& [column, value] : quality.record) {
    if (column != "quality.caveats") {
      outcome.record.emplace_back(column, value);
      continue;
    }
    Value& caveats = std::ranges::find(outcome.record, "caveats", &Record::value_type::first)->second;
    caveats = text_of(caveats) + "; " + text_of(value);
  }
  return outcome;
}

void Experiment::advance(Trial& trial) {
  const std::optional<double> value = trial.search ? trial.search->next() : std::nullopt;
  if (trial.search && !value) return;
  const BenchSettings settings = bench_settings(settings_of(trial, value));
  if (only_stored_ && !runner_.is_stored(settings)) {
    lacks_a_run_ = true;
    return;
  }
  runner_.submit(settings, label_of(trial), [this, &trial, value](const RunOutcome& outcome) {
    Attempt& attempt = trial.attempts.emplace_back(Attempt{value, outcome});
    if (!trial.search || !value || !outcome.failure.empty()) return;
    attempt.met = meets_slo(trial, outcome);
    trial.search->record(*value, attempt.met);
    advance(trial);
  });
}

/// A refused request is in no latency, so a run that refuses any could meet every limit by doing less.
bool Experiment::meets_slo(const Trial& trial, const RunOutcome& outcome) const {
  Record record = identity_of(trial);
  record.insert(record.end(), outcome.record.begin(), outcome.record.end());
  Table run;
  run.add_row(record);
  return part_.capacity && part_.capacity->meets.holds(run_scope(run, 0, runner_.file_of(outcome.key))) &&
         number_in(run.at(0, "failed")) == 0;
}

void Experiment::add_rows(Trial& trial, PartResults& results) const {
  const auto warn = [&](const std::string& text) { results.warnings.push_back(label_of(trial) + ": " + text); };
  std::optional<std::size_t> sample;
  for (Attempt& attempt : trial.attempts) {
    const RunOutcome outcome = with_quality(std::move(attempt.outcome), trial.point);
    Record record = identity_of(trial);
    record.insert(record.end(), {{"run", outcome.key}, {"failure", value_from(outcome.failure)}});
    if (attempt.value && part_.capacity) {
      record.insert(record.end(),
                    {{column_name(part_.capacity->vary), *attempt.value}, {"meets", attempt.met}, {"capacity", {}}});
    }
    record.insert(record.end(), outcome.record.begin(), outcome.record.end());
    const std::size_t row = results.runs.add_row(record);
    if (!outcome.failure.empty()) return results.failures.push_back(label_of(trial) + ": " + outcome.failure);
    if (!trial.search || attempt.met) sample = row;
  }
  const std::size_t last = results.runs.size() - 1;
  if (const Value& refused = results.runs.at(last, "failed"); number_in(refused) > 0) {
    warn(fmt::format("{} requests were refused, and are in no latency or throughput", readable(refused)));
  }
  if (trial.search && part_.capacity) {
    const CapacitySpec& spec = *part_.capacity;
    if (!sample) warn(fmt::format("misses the SLO even at {} {}, so it has no capacity", spec.vary, spec.from));
    if (!trial.search->found_a_miss())
      warn(fmt::format("meets the SLO even at {} {}, so its capacity is only a bound", spec.vary, spec.to));
    if (const auto capacity = trial.search->capacity()) results.runs.set(sample.value_or(last), "capacity", *capacity);
  }
  results.samples[trial.point].push_back(sample.value_or(last));
}

std::unique_ptr<PartResults> Experiment::results() && {
  auto results = std::make_unique<PartResults>();
  results->part = &part_;
  results->folder = runner_.file_of("").parent_path();
  results->samples.resize(plan_.points.size());
  for (Trial& trial : trials_) {
    add_rows(trial, *results);
  }
  std::set<std::string> machines;
  for (std::size_t row = 0; row < results->runs.size(); ++row) {
    if (is_missing(results->runs.at(row, "failure")))
      machines.insert(machine_of(text_of(results->runs.at(row, "run"))));
  }
  machines.erase("");
  if (machines.size() > 1) {
    results->warnings.push_back(
        fmt::format("its runs were timed on {} kinds of machine or back end; the CSV's column caveats names each",
                    machines.size()));
  }
  results->plan = std::move(plan_);
  results->summarise();
  return results;
}

}  // namespace serve::detail::studies
