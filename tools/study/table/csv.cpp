#include "tools/study/table/csv.hpp"

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "src/support/words.hpp"
#include "tools/study/run/run_file.hpp"
#include "tools/study/table/wording.hpp"

namespace serve::detail::studies {
namespace {

std::string csv_cell(const Value& value) {
  if (!std::holds_alternative<std::string>(value)) return text_of(value);
  std::string text = printable(text_of(value));
  if (trim(text).find_first_of("=+-@") == 0) text.insert(0, "'");
  if (text.find_first_of(",;\"#") == std::string::npos) return text;
  return '"' + replace_all(text, "\"", "\"\"") + '"';
}

/// What tells runs apart comes first, and then the manifest's own columns.
std::vector<std::string> result_columns(const std::vector<const PartResults*>& parts) {
  std::vector<std::string> columns;
  std::set<std::string> seen;
  const auto add = [&](const std::string& column) {
    if (!is_wall_clock(column) && seen.insert(column).second) columns.push_back(column);
  };
  add("part");
  for (const PartResults* results : parts) {
    for (const Point& point : results->plan.points) {
      std::ranges::for_each(point.coordinates, add, &Point::Coordinate::column);
    }
  }
  for (const char* column : {"seed", "run", "failure"}) {
    add(column);
  }
  for (const PartResults* results : parts) {
    std::ranges::for_each(results->part->columns, add, &NamedFormula::name);
  }
  for (const PartResults* results : parts) {
    std::ranges::for_each(results->runs.columns(), add);
  }
  return columns;
}

}  // namespace

std::string csv_line(const std::vector<Value>& cells) {
  std::string line;
  for (std::size_t i = 0; i < cells.size(); ++i) {
    line += (i == 0 ? "" : ",") + csv_cell(cells[i]);
  }
  return line + '\n';
}

std::string results_csv(const std::vector<const PartResults*>& parts) {
  const std::vector<std::string> columns = result_columns(parts);
  std::vector<Value> cells(columns.begin(), columns.end());
  std::string text = csv_line(cells);
  for (const PartResults* results : parts) {
    for (std::size_t row = 0; row < results->runs.size(); ++row) {
      std::ranges::transform(columns, cells.begin(), [&](const auto& column) { return results->runs.at(row, column); });
      text += csv_line(cells);
    }
  }
  return text;
}

std::string comparison_csv(const std::vector<const PartResults*>& parts) {
  std::string text = "part,point,measure,published,ours,relative_error,fitted,source\n";
  for (const PartResults* results : parts) {
    for (const Comparison& comparison : results->comparisons) {
      const PublishedValue& published = comparison.published;
      const std::string file = std::filesystem::path(published.row.file).filename();
      text += csv_line({results->part->name, results->plan.points[published.point].label(), published.measure,
                        published.value, comparison.ours, value_or_missing(comparison.error()), published.fitted,
                        fmt::format("{}:{}", file, published.row.line)});
    }
  }
  return text;
}

std::string claims_csv(const std::vector<const PartResults*>& parts) {
  using namespace std::string_literals;
  std::string text = csv_line(
      {"part"s, "claim"s, "case"s, "published_low"s, "published_high"s, "ours"s, "margin"s, "neutral"s, "verdict"s});
  for (const PartResults* results : parts) {
    for (const Judgement& each : judge_claims(*results)) {
      text += csv_line({results->part->name, each.claim->text, each.subject, each.claim->low, each.claim->high,
                        each.ours ? Value(each.ours->mean) : Value{},
                        each.ours ? value_or_missing(each.ours->margin) : Value{}, value_or_missing(each.neutral),
                        std::string(name_of(each.verdict))});
    }
  }
  return text;
}

}  // namespace serve::detail::studies
