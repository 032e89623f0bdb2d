#include "src/sweep/results.hpp"

#include <algorithm>
#include <memory>
#include <numeric>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "src/core/words.hpp"
#include "src/sweep/run_file.hpp"

namespace serve::detail::studies {

std::optional<double> Comparison::error() const {
  if (published.value != 0) return ours / published.value - 1;
  return ours == 0 ? std::optional(0.0) : std::nullopt;
}

Scope run_scope(const Table& runs, std::size_t row, const std::filesystem::path& file) {
  const auto tables = std::make_shared<std::map<std::string, Table>>();
  const std::string quality_run = text_of(runs.at(row, "quality.run"));
  const auto details = [tables, file, quality_run](const std::string& name) -> const Table& {
    if (std::ranges::count(detail_names(), name) == 0) throw InputError(unknown_name("table", name, detail_names()));
    const bool of_quality = is_of_quality(name) && !quality_run.empty();
    const std::filesystem::path source = of_quality ? file.parent_path() / (quality_run + ".json") : file;
    if (!tables->contains(name)) tables->emplace(name, read_details(source, name));
    return tables->at(name);
  };
  return {.table = &runs, .row = row, .details = details};
}

bool PartResults::has_samples() const { return !std::ranges::all_of(samples, &std::vector<std::size_t>::empty); }

Scope PartResults::scope_of_run(std::size_t point, std::size_t row) const {
  Scope scope = run_scope(runs, row, folder / (text_of(runs.at(row, "run")) + ".json"));
  scope.outer = &point_scopes_[point];
  return scope;
}

void PartResults::summarise() {
  for (const Point& point : plan.points) {
    const std::size_t row = points.add_row({{"part", part->name}});
    point_scopes_.emplace_back(scope_of_part()).row = row;
    for (const Point::Coordinate& coordinate : point.coordinates) {
      points.set(row, coordinate.column, coordinate.value);
    }
  }
  if (!has_samples()) return;
  for (const std::string& column : runs.columns()) {
    average(column);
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

std::string PartResults::caveats(const std::vector<std::size_t>& of_points) const {
  std::vector<std::string> all;
  for (const std::size_t point : of_points) {
    for (const std::string& text : split(text_of(points.at(point, "caveats")), ';')) {
      const std::string caveat(trim(text));
      if (!caveat.empty() && std::ranges::count(all, caveat) == 0) all.push_back(caveat);
    }
  }
  return fmt::format("{}", fmt::join(all, "; "));
}

std::string PartResults::caveats() const {
  std::vector<std::size_t> all(points.size());
  std::iota(all.begin(), all.end(), 0);
  return caveats(all);
}

}  // namespace serve::detail::studies
