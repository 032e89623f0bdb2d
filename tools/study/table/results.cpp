#include "tools/study/table/results.hpp"

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>

#include <boost/math/distributions/students_t.hpp>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "src/support/words.hpp"
#include "tools/study/run/run_file.hpp"

namespace serve::detail::studies {

double student_t95(std::size_t degrees_of_freedom) {
  return quantile(boost::math::students_t(static_cast<double>(degrees_of_freedom)), 0.975);
}

Estimate estimate(std::span<const double> samples) {
  if (std::ranges::count(samples, samples.front()) == std::ssize(samples)) return {samples.front()};
  const auto count = static_cast<double>(samples.size());
  const double mean = std::accumulate(samples.begin(), samples.end(), 0.0) / count;
  if (!std::isfinite(mean)) return {mean};
  double squares = 0;
  for (const double sample : samples) {
    squares += (sample - mean) * (sample - mean);
  }
  return {mean, student_t95(samples.size() - 1) * std::sqrt(squares / (count - 1) / count)};
}

std::optional<double> Comparison::error() const {
  if (published.value != 0) return ours / published.value - 1;
  return ours == 0 ? std::optional(0.0) : std::nullopt;
}

bool PartResults::has_samples() const { return !std::ranges::all_of(samples, &std::vector<std::size_t>::empty); }

Scope PartResults::scope_of_run(std::size_t point, std::size_t row) const {
  Scope scope = run_scope(runs, row, folder / (text_of(runs.at(row, "run")) + ".json"));
  scope.outer = &point_scopes_[point];
  return scope;
}

PartResults::PartResults(PartRuns made) : PartRuns(std::move(made)) {
  for (const Point& point : plan.points) {
    const std::size_t row = points.add_row({{"part", part->name}});
    point_scopes_.emplace_back(scope_of_part()).row = row;
    for (const Point::Coordinate& coordinate : point.coordinates) {
      points.set(row, coordinate.column, coordinate.value);
    }
  }
  if (!has_samples()) return;
  warn_of_notes();
  for (const std::string& column : runs.columns()) {
    average(column);
  }
  // Each search lengthens its runs as far as it needs, and a formula may count on the points' sharing this setting.
  for (std::size_t point = 0; point < plan.points.size() && part->capacity; ++point) {
    const auto stated = plan.points[point].settings.find("num-prompts");
    if (stated != plan.points[point].settings.end())
      points.set(point, "num_prompts", value_from(stated->second.text()));
  }
  for (const auto& [name, formula] : part->columns) {
    if (runs.has(name)) formula.origin().refuse(fmt::format("there is a column {} already", name));
    for (std::size_t point = 0; point < samples.size(); ++point) {
      for (const std::size_t row : samples[point]) {
        runs.set(row, name, formula.value(scope_of_run(point, row)));
      }
    }
    average(name);
  }
  compare();
}

/// A point has a value only if all its seeds have: a mean of the others would be biased.
void PartResults::average(const std::string& column) {
  for (std::size_t point = 0; point < samples.size(); ++point) {
    if (samples[point].empty()) continue;
    Value value = runs.at(samples[point].front(), column);
    std::vector<double> numbers;
    bool differs = false;
    for (const std::size_t row : samples[point]) {
      differs = differs || runs.at(row, column) != value;
      if (const std::optional<double> number = number_in(runs.at(row, column))) numbers.push_back(*number);
    }
    if (differs) value = numbers.size() == samples[point].size() ? Value(estimate(numbers).mean) : Value{};
    points.set(point, column, value);
  }
}

void PartResults::compare() {
  for (const PublishedSpec& spec : part->published) {
    for (const auto& [name, formula] : spec.measures) {
      const std::string measure = column_name(name);
      if (!points.has(measure) && failures.empty())
        formula.origin().refuse(unknown_name("column", name, points.columns()));
      for (const char* prefix : {"published.", "fitted.", "error."}) {
        points.set(0, prefix + measure, {});
      }
    }
  }
  std::map<std::pair<std::size_t, std::string>, std::vector<const PublishedValue*>> repeats;
  for (const PublishedValue& published : plan.published) {
    const std::optional<double> ours = number_in(points.at(published.point, published.measure));
    if (ours) comparisons.push_back({published, *ours});
    repeats[{published.point, published.measure}].push_back(&published);
  }
  for (const auto& [place, values] : repeats) {
    const auto& [point, measure] = place;
    Comparison mean;
    for (const PublishedValue* each : values) {
      mean.published.value += each->value / static_cast<double>(values.size());
      mean.published.fitted = mean.published.fitted || each->fitted;
    }
    const std::optional<double> ours = number_in(points.at(point, measure));
    mean.ours = ours.value_or(0);
    const std::optional<double> error = ours ? mean.error() : std::nullopt;
    points.set(point, "published." + measure, mean.published.value);
    points.set(point, "fitted." + measure, mean.published.fitted);
    points.set(point, "error." + measure, value_or_missing(error));
  }
}

std::vector<std::size_t> PartResults::all_points() const {
  std::vector<std::size_t> all(samples.size());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

bool PartResults::any_counts(std::size_t point, const std::string& column) const {
  return std::ranges::any_of(samples[point], [&](std::size_t row) { return number_in(runs.at(row, column)) > 0; });
}

bool PartResults::left_work_undone(std::size_t point) const {
  return any_counts(point, "failed") || any_counts(point, "truncated");
}

bool PartResults::seeds_differ() const {
  return std::ranges::any_of(samples, [&](const std::vector<std::size_t>& rows) {
    const auto differs = [&](const char* column) {
      return std::ranges::any_of(
          rows, [&](std::size_t row) { return runs.at(row, column) != runs.at(rows.front(), column); });
    };
    return differs("duration") || differs("mean_e2el_ms") || differs("mean_ttft_ms");
  });
}

bool PartResults::counts_jobs() const {
  for (std::size_t row = 0; row < runs.size(); ++row) {
    if (runs.at(row, "has_turns") == Value(true)) return true;
  }
  return false;
}

std::vector<std::string> PartResults::parts_of(const std::string& column, char separator,
                                               const std::vector<std::size_t>& of_points) const {
  std::vector<std::string> in_order;
  std::set<std::string> seen;
  for (const std::size_t point : of_points) {
    for (const std::size_t row : samples[point]) {
      for (const std::string& text : split(text_of(runs.at(row, column)), separator)) {
        if (const std::string one(trim(text)); !one.empty() && seen.insert(one).second) in_order.push_back(one);
      }
    }
  }
  return in_order;
}

std::vector<std::string> PartResults::notes(const std::vector<std::size_t>& of_points) const {
  return parts_of("notes", note_separator, of_points);
}

/// A note that several points share, as about their trace, is told once.
void PartResults::warn_of_notes() {
  std::map<std::string, std::vector<std::size_t>> points_with;
  for (const std::size_t point : all_points()) {
    for (const std::string& note : notes({point})) {
      points_with[note].push_back(point);
    }
  }
  std::vector<std::string> told;
  for (const std::string& note : notes(all_points())) {
    const std::vector<std::size_t>& with = points_with.at(note);
    std::string where = plan.points[with.front()].label();
    if (with.size() > 1)
      where = with.size() == samples.size() ? "" : fmt::format("{}, and {} more", where, with.size() - 1);
    told.push_back(where.empty() ? fmt::format("{}: {}", part->name, note)
                                 : fmt::format("{} ({}): {}", part->name, where, note));
  }
  warnings.insert(warnings.begin(), told.begin(), told.end());
}

std::string PartResults::caveats(const std::vector<std::size_t>& of_points) const {
  std::vector<std::string> all = parts_of("caveats", ';', of_points);
  // A sweep over GPUs or checkpoints would bury its figure under their names. The CSV still has each run's.
  for (const auto& [lead, kinds] :
       {std::pair{"simulated on ", "profiles"}, {"weights as published: ", "sets of formats"}}) {
    constexpr std::ptrdiff_t most_named = 3;
    const auto has_lead = [lead = lead](const std::string& caveat) { return caveat.starts_with(lead); };
    const auto alike = std::ranges::count_if(all, has_lead);
    if (alike <= most_named) continue;
    const auto first = std::ranges::find_if(all, has_lead);
    *first = fmt::format("{}{} {}", lead, alike, kinds);
    all.erase(std::remove_if(first + 1, all.end(), has_lead), all.end());
  }
  const auto count = [&](const char* what, const auto& applies) {
    const auto affected = std::ranges::count_if(of_points, applies);
    if (affected > 0) all.push_back(fmt::format("{} at {} of {} points", what, affected, of_points.size()));
  };
  count("requests failed", [&](std::size_t point) { return any_counts(point, "failed"); });
  count("outputs were truncated", [&](std::size_t point) { return any_counts(point, "truncated"); });
  count("the capacity is only a bound", [&](std::size_t point) { return bounded.contains(point); });
  if (!failures.empty())
    all.push_back(fmt::format("{} failed run{} left out", failures.size(), failures.size() == 1 ? " is" : "s are"));
  return fmt::format("{}", fmt::join(all, "; "));
}

std::string PartResults::caveats() const { return caveats(all_points()); }

StudyResults::StudyResults(StudyRuns runs)
    : manifest(runs.manifest),
      overrides(std::move(runs.overrides)),
      counts(runs.counts),
      folder(std::move(runs.folder)) {
  for (PartRuns& part : runs.parts) {
    parts.push_back(std::make_unique<PartResults>(std::move(part)));
  }
}

namespace {

/// The points once more for each sample: as one seed alone gave them, or with one row of a table within their runs.
/// A formula that compares points then compares like with like. Empty unless all the points have every sample.
std::vector<Table> sample_tables(const ClaimSpec& claim, const PartResults& results,
                                 const std::vector<std::size_t>& points) {
  std::vector<Table> tables;
  for (const std::size_t point : points) {
    const std::vector<std::size_t>& rows = results.samples[point];
    if (rows.empty()) return {};
    const Scope first = results.scope_of_run(point, rows.front());
    const Table* details = claim.over.empty() ? nullptr : &first.details(claim.over);
    const std::size_t count = details != nullptr ? details->size() : rows.size();
    if (point == points.front()) tables.resize(count);
    if (count != tables.size()) return {};
    for (std::size_t sample = 0; sample < count; ++sample) {
      Record record = details != nullptr ? details->row(sample) : Record{};
      std::ranges::copy(results.runs.row(rows[details != nullptr ? 0 : sample]), std::back_inserter(record));
      tables[sample].add_row(record);
    }
  }
  return tables;
}

Verdict verdict_of(const ClaimSpec& claim, double ours, double neutral, const Estimate& effect) {
  const bool rises = claim.low > neutral;
  if (!rises && claim.high >= neutral) return Verdict::not_reproduced;  // Doing nothing meets the claim too.
  const double published = rises ? claim.low - neutral : neutral - claim.high;
  const double scale = neutral != 0 ? std::abs(neutral) : published;
  const double least = claim.least_effect.value_or(std::min(0.05 * scale, published / 2));

  const double mean = rises ? effect.mean : -effect.mean;
  const double margin = effect.margin.value_or(0);
  if (mean + margin < least || mean + margin <= 0) return Verdict::not_reproduced;
  if (mean < least || mean - margin <= 0) return Verdict::inconclusive;

  const auto leeway = [&](double end) { return std::isinf(end) ? 0 : claim.tolerance * std::abs(end - neutral); };
  const bool agrees = ours >= claim.low - leeway(claim.low) && ours <= claim.high + leeway(claim.high);
  return agrees ? Verdict::reproduced : Verdict::same_direction;
}

Judgement judge(const ClaimSpec& claim, std::string subject, const std::vector<Table>& samples) {
  Judgement judgement{&claim, std::move(subject)};
  std::vector<double> ours;
  std::vector<double> neutrals;
  std::vector<double> effects;
  for (const Table& table : samples) {
    const Scope scope{.table = &table, .points = &table};
    const std::optional<double> value = claim.ours.number(scope);
    const std::optional<double> neutral = claim.neutral.number(scope);
    if (!value || !neutral) return judgement;
    ours.push_back(*value);
    neutrals.push_back(*neutral);
    effects.push_back(*value - *neutral);
  }
  if (samples.empty()) return judgement;
  const Estimate mean = estimate(ours);
  const double neutral = estimate(neutrals).mean;
  return {&claim, judgement.subject, mean, neutral, verdict_of(claim, mean.mean, neutral, estimate(effects))};
}

}  // namespace

const char* name_of(Verdict verdict) {
  if (verdict == Verdict::reproduced) return "reproduced";
  if (verdict == Verdict::same_direction) return "same direction";
  if (verdict == Verdict::inconclusive) return "inconclusive";
  return verdict == Verdict::not_reproduced ? "not reproduced" : "undecided";
}

std::vector<Judgement> judge_claims(const PartResults& results) {
  std::vector<Judgement> judgements;
  for (const ClaimSpec& claim : results.part->claims) {
    std::vector<std::string> subjects;
    std::map<std::string, std::vector<std::size_t>> points;
    for (std::size_t point = 0; point < results.plan.points.size(); ++point) {
      const Point::Coordinate* place = results.plan.points[point].coordinate(claim.cases);
      const std::string subject = place != nullptr ? place->label : "";
      if (!points.contains(subject)) subjects.push_back(subject);
      points[subject].push_back(point);
    }
    for (const std::string& subject : subjects) {
      // Without a failed run's seed, the others would be paired wrongly. A point that did less work would win unfairly.
      const bool is_whole = results.failures.empty() && std::ranges::none_of(points[subject], [&](std::size_t point) {
                              return results.left_work_undone(point) || results.bounded.contains(point);
                            });
      judgements.push_back(
          judge(claim, subject, is_whole ? sample_tables(claim, results, points[subject]) : std::vector<Table>{}));
    }
  }
  return judgements;
}

}  // namespace serve::detail::studies
