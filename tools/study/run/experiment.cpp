#include "tools/study/run/experiment.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include <fmt/format.h>

#include <serve/backend/backends.hpp>

#include "src/workload/flags.hpp"
#include "tools/eval/eval.hpp"
#include "tools/study/run/run_file.hpp"

namespace serve::detail::studies {

Bisection::Bisection(const SearchRange& range, std::optional<double> guess) : range_(range), guess_(guess) {}

/// Few digits, so that a probe's settings can be read and typed, and come out the same on every machine.
double Bisection::rounded(double value) const {
  const double scale = range_.whole ? 1 : std::pow(10, 1 - std::floor(std::log10(value * range_.tolerance)));
  return std::round(value * scale) / scale;
}

/// The first stride is a little under the tolerance, so that rounding leaves its two ends close enough.
double Bisection::stride_from(double value, double end) const {
  const double factor = std::pow(1 + 0.8 * range_.tolerance, std::ldexp(1, probes_ - 1));
  const double least = range_.whole ? 1 : 0;
  if (end > value) return std::min(std::max(rounded(value * factor), value + least), end);
  return std::max(std::min(rounded(value / factor), value - least), end);
}

std::optional<double> Bisection::next() const {
  if (guess_ && !met_ && !missed_) return guess_;
  if (guess_ && !missed_ && met_ && met_ != range_.hard) return stride_from(*met_, range_.hard);
  if (guess_ && !met_ && missed_ && missed_ != range_.easy) return stride_from(*missed_, range_.easy);

  const double low = std::min(met_.value_or(range_.easy), missed_.value_or(range_.hard));
  const double high = std::max(met_.value_or(range_.easy), missed_.value_or(range_.hard));
  if (high > low * (1 + range_.tolerance) && (!range_.whole || high - low > 1)) {
    const double middle = rounded(std::sqrt(low * high));
    return range_.whole ? std::clamp(middle, low + 1, high - 1) : middle;
  }
  if (!met_ && missed_ != range_.easy) return range_.easy;
  if (!missed_ && met_ != range_.hard) return range_.hard;
  return std::nullopt;
}

void Bisection::record(double value, bool met) {
  (met ? met_ : missed_) = value;
  ++probes_;
}

CapacitySearch::CapacitySearch(const SearchRange& range, std::optional<std::int64_t> most_prompts,
                               std::int64_t least_prompts)
    : range_(range), most_prompts_(most_prompts), least_prompts_(least_prompts), round_(range) {}

void CapacitySearch::record(double value, std::int64_t prompts, bool met) {
  round_.record(value, met);
  if (round_.next()) return;
  settled_ = !most_prompts_ || (last_round_ && agrees_with(*last_round_));
  const std::int64_t longer = std::max(2 * prompts, least_prompts_);
  if (settled_ || longer > most_prompts_) return;
  prompts_ = longer;
  if (prompts >= least_prompts_) last_round_ = round_;
  round_ = Bisection(range_, round_.capacity().value_or(range_.easy));
}

/// An overloaded run's excess falls as one over its length, so what the answer last moved by is what it may still err
/// by.
bool CapacitySearch::agrees_with(const Bisection& earlier) const {
  constexpr double least_drift = 0.02;  // Two samples of a tail latency seldom agree more closely.
  const std::optional<double> before = earlier.capacity();
  const std::optional<double> now = round_.capacity();
  if (!before || !now) return !before && !now;
  const auto [low, high] = std::minmax(*before, *now);
  return high <= low * (1 + std::max(range_.tolerance, least_drift));
}

int CapacitySearch::expected_probes() const {
  constexpr int in_later_rounds = 10;
  const double intervals = std::abs(std::log(range_.hard / range_.easy)) / std::log1p(range_.tolerance);
  return std::max(1, static_cast<int>(std::ceil(std::log2(intervals)))) + (most_prompts_ ? in_later_rounds : 0);
}

namespace {

/// Fewer tell too little of a tail latency for two searches to agree by more than chance. On a real back end they would
/// take too long, so there the manifest's count stands.
constexpr std::int64_t least_simulated_prompts = 2000;

/// The length of a search's runs. A trace that keeps its own times starts with its whole window, whose busiest part
/// sets its capacity, and any trace is played again when the search needs more than it has.
void set_length(BenchSettings& run, std::optional<std::int64_t> prompts) {
  WorkloadOptions& load = run.workload;
  const bool is_trace = !load.trace.source.empty();
  if (!prompts && !backend_traits(run.engine.options.backend).simulated) return;
  if (!prompts && is_trace && !load.request_rate) {
    load.num_prompts.reset();
    load.trace.repeat = false;
    return;
  }
  load.num_prompts = prompts.value_or(std::max(load.num_prompts.value_or(0), least_simulated_prompts));
  load.trace.repeat = is_trace;
}

CapacitySearch search_for(const CapacitySpec& spec, const Settings& point) {
  const SearchRange range{spec.from, spec.to, spec.tolerance, takes_whole_numbers(spec.vary)};
  if (spec.vary == "num-prompts") return {range, std::nullopt};
  const bool is_simulated = backend_traits(bench_settings(point).engine.options.backend).simulated;
  return {range, static_cast<std::int64_t>(spec.max_prompts), is_simulated ? least_simulated_prompts : 0};
}

Value column_of(const Record& record, const std::string& column) {
  const auto found = std::ranges::find(record, column, &Record::value_type::first);
  return found == record.end() ? Value{} : found->second;
}

}  // namespace

void refuse_unused(const std::string& parameter, const Origin& origin) {
  origin.refuse(fmt::format("no run has the policy {}", parameter.substr(0, parameter.find('.'))));
}

Experiment::Experiment(const Part& part, const Settings& overrides, Runner& runner)
    : part_(part), runner_(runner), plan_(make_plan(part, overrides)) {
  std::vector<std::optional<std::int64_t>> seeds(part.seeds.begin(), part.seeds.end());
  if (seeds.empty() || overrides.contains("seed")) seeds = {std::nullopt};
  const std::optional<CapacitySpec>& spec = part.capacity;
  if (spec && overrides.contains(spec->vary)) {
    overrides.at(spec->vary).origin.refuse("a capacity search varies " + spec->vary);
  }
  for (std::size_t point = 0; point < plan_.points.size(); ++point) {
    const auto search = spec ? std::optional(search_for(*spec, plan_.points[point].settings)) : std::nullopt;
    for (const std::optional<std::int64_t> seed : seeds) {
      trials_.push_back({point, seed, search});
    }
  }
  check_points(overrides);
  plan_quality();
}

/// A point whose policies would never act gets no figures, which would all say that nothing is lost.
void Experiment::plan_quality() {
  for (std::size_t point = 0; point < plan_.points.size(); ++point) {
    std::optional<EvalSettings> settings = quality_settings(plan_.points[point].settings);
    if (!settings) continue;
    IdlePolicies idle;
    try {
      idle = idle_policies(*settings, runner_.policies());
    } catch (const Error&) {
      idle = {};  // The run will fail, and say why.
    }
    if (!idle.everywhere.empty()) {
      unmeasured_[point] = "its quality is not measured, as " + idle.everywhere;
      continue;
    }
    if (!idle.in_windows.empty()) {
      unmeasured_[point] = "only its tasks are measured, as " + idle.in_windows;
      settings->eval = settings->eval.without_windows();
    }
    quality_plan_.emplace(point, *settings);
  }
  if (quality_plan_.empty() && !unmeasured_.empty())
    part_.origin.refuse("at every point " + unmeasured_.begin()->second);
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

BenchSettings Experiment::next_run(const Trial& trial) const {
  BenchSettings run = bench_settings(settings_of(trial, trial.search ? trial.search->next() : std::nullopt));
  if (trial.search && part_.capacity && part_.capacity->vary != "num-prompts") set_length(run, trial.search->prompts());
  return run;
}

void Experiment::start(const std::function<bool(const RunSettings&)>& wanted) {
  for (Trial& trial : trials_) {
    if (!wanted(next_run(trial))) continue;
    runner_.expect(trial.search ? trial.search->expected_probes() : 1);
    advance(trial);
  }
  measure_quality(wanted);
}

void Experiment::survey(const std::function<void(const RunSettings&, bool)>& tell) {
  only_stored_ = true;
  for (Trial& trial : trials_) {
    const BenchSettings first = next_run(trial);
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
  for (const auto& planned : quality_plan_) {
    const std::size_t point = planned.first;
    const EvalSettings& settings = planned.second;
    if (!wanted(settings)) continue;
    lacks_a_run_ = lacks_a_run_ || (only_stored_ && !runner_.is_stored(settings));
    if (lacks_a_run_) return;
    runner_.expect(1);
    runner_.submit(settings, "quality of " + label_of({point}),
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
    const std::filesystem::path measured = quality_plan_.at(point).engine.model;
    caveats = text_of(caveats) + "; " + text_of(value) + ", of " + measured.filename().string();
  }
  return outcome;
}

void Experiment::advance(Trial& trial) {
  const std::optional<double> value = trial.search ? trial.search->next() : std::nullopt;
  if (trial.search && !value) return;
  const BenchSettings settings = next_run(trial);
  if (only_stored_ && !runner_.is_stored(settings)) {
    lacks_a_run_ = true;
    return;
  }
  runner_.submit(settings, label_of(trial), [this, &trial, value](const RunOutcome& outcome) {
    Attempt& attempt = trial.attempts.emplace_back(Attempt{value, {}, outcome});
    if (!trial.search || !value || !outcome.failure.empty()) return;
    attempt.prompts = trial.search->prompts();
    attempt.met = meets_slo(trial, outcome);
    const double prompts = number_in(column_of(outcome.record, "num_prompts")).value_or(0);
    trial.search->record(*value, static_cast<std::int64_t>(prompts), attempt.met);
    advance(trial);
  });
}

/// A run that refuses or truncates requests could meet every limit by doing less, and an overloaded one by ending soon.
bool Experiment::meets_slo(const Trial& trial, const RunOutcome& outcome) const {
  Record record = identity_of(trial);
  record.insert(record.end(), outcome.record.begin(), outcome.record.end());
  Table run;
  run.add_row(record);
  return part_.capacity && part_.capacity->meets.holds(run_scope(run, 0, runner_.file_of(outcome.key))) &&
         number_in(run.at(0, "failed")) == 0 && number_in(run.at(0, "truncated")) == 0 &&
         run.at(0, "overloaded") == Value(false);
}

void Experiment::add_rows(Trial& trial, PartRuns& results) const {
  std::optional<std::size_t> sample;
  std::optional<std::int64_t> round;
  for (Attempt& attempt : trial.attempts) {
    const RunOutcome outcome = with_quality(std::move(attempt.outcome), trial.point);
    Record record = identity_of(trial);
    record.insert(record.end(), {{"run", outcome.key}, {"failure", value_from(outcome.failure)}});
    if (attempt.value && part_.capacity) {
      record.insert(record.end(), {{column_name(part_.capacity->vary), *attempt.value},
                                   {"meets", attempt.met},
                                   {"capacity", {}},
                                   {"capacity_requests_per_s", {}}});
    }
    record.insert(record.end(), outcome.record.begin(), outcome.record.end());
    const std::size_t row = results.runs.add_row(record);
    if (!outcome.failure.empty()) return results.failures.push_back(label_of(trial) + ": " + outcome.failure);
    if (std::exchange(round, attempt.prompts) != attempt.prompts) sample.reset();
    if (!trial.search || attempt.met) sample = row;
  }
  if (trial.search) conclude_search(*trial.search, sample, trial, results);
  results.samples[trial.point].push_back(sample.value_or(results.runs.size() - 1));
}

void Experiment::conclude_search(const CapacitySearch& search, std::optional<std::size_t> sample, const Trial& trial,
                                 PartRuns& results) const {
  if (!part_.capacity) return;
  const CapacitySpec& spec = *part_.capacity;
  const auto warn = [&](const std::string& text) { results.warnings.push_back(label_of(trial) + ": " + text); };
  const std::optional<double> capacity = search.answer().capacity();
  if (!search.settled()) {
    return warn(
        fmt::format("its search had not settled within max-prompts {}, so it has no capacity", spec.max_prompts));
  }
  if (!capacity || !sample)
    return warn(fmt::format("misses the SLO even at {} {}, so it has no capacity", spec.vary, spec.from));
  if (!search.answer().found_a_miss()) {
    warn(fmt::format("meets the SLO even at {} {}, so its capacity is only a bound", spec.vary, spec.to));
    results.bounded.insert(trial.point);
  }
  results.runs.set(*sample, "capacity", *capacity);
  const Value offered = results.runs.at(*sample, "arrival_rate");
  results.runs.set(*sample, "capacity_requests_per_s",
                   is_missing(offered) ? results.runs.at(*sample, "request_throughput") : offered);
}

PartRuns Experiment::results() && {
  PartRuns results;
  results.part = &part_;
  results.folder = runner_.file_of("").parent_path();
  results.samples.resize(plan_.points.size());
  for (Trial& trial : trials_) {
    add_rows(trial, results);
  }
  for (const auto& [point, why] : unmeasured_) {
    results.warnings.push_back(label_of({point}) + ": " + why);
  }
  std::set<std::string> machines;
  for (std::size_t row = 0; row < results.runs.size(); ++row) {
    if (is_missing(results.runs.at(row, "failure"))) machines.insert(machine_of(text_of(results.runs.at(row, "run"))));
  }
  machines.erase("");
  if (machines.size() > 1) {
    results.warnings.push_back(
        fmt::format("its runs were timed on {} kinds of machine or back end; the CSV's column caveats names each",
                    machines.size()));
  }
  results.plan = std::move(plan_);
  return results;
}

}  // namespace serve::detail::studies
