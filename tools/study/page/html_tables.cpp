#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/format.h>

#include <serve/study/distribution.hpp>

#include "src/support/words.hpp"
#include "tools/study/page/report.hpp"
#include "tools/study/table/wording.hpp"

namespace serve::detail::studies {
namespace {

constexpr const char* style_sheet = R"(
body { font: 16px/1.55 -apple-system, "Segoe UI", Arial, sans-serif; color: #1d2125; background: #fff;
       max-width: 62rem; margin: 3rem auto; padding: 0 1.25rem; }
h1 { font-size: 2rem; line-height: 1.2; margin-bottom: 0.4rem; }
h2 { font-size: 1.35rem; margin: 3rem 0 0.3rem; padding-top: 1.2rem; border-top: 1px solid #d8dce0; }
p, li, figcaption { max-width: 48rem; }
li { margin-bottom: 0.5rem; }
a { color: #005a8e; }
code, pre { font: 0.88em ui-monospace, Consolas, monospace; background: #f3f4f6; border-radius: 3px; }
code { padding: 0.1em 0.3em; }
pre { padding: 1rem; overflow-x: auto; }
.note { color: #59616a; font-size: 0.875rem; margin-top: 0; }
.finding { font-weight: 600; }
.warning { border-left: 4px solid #d55e00; background: #fdf3ec; padding: 0.5rem 1rem; overflow-wrap: anywhere; }
figure { margin: 1.8rem 0; break-inside: avoid; }
.panels { display: flex; flex-wrap: wrap; gap: 1rem 2rem; align-items: flex-end; }
.panel { width: 29.5rem; max-width: 100%; }
.panel.wide { width: 100%; }
.panel img { display: block; width: 100%; }
.panel .note { margin: 0; font-size: 0.8rem; }
figcaption { font-size: 0.92rem; margin-top: 0.6rem; }
.table { overflow-x: auto; margin: 1rem 0; }
table { border-collapse: collapse; font-size: 0.86rem; font-variant-numeric: tabular-nums;
        border-top: 2px solid #1d2125; border-bottom: 2px solid #1d2125; }
th { border-bottom: 1px solid #1d2125; vertical-align: bottom; line-height: 1.25; }
th, td { padding: 0.22rem 0.65rem; text-align: right; }
td { white-space: nowrap; }
.words { text-align: left; white-space: normal; }
tbody tr:nth-child(even) { background: #f6f7f8; }
summary { cursor: pointer; color: #005a8e; font-size: 0.92rem; }
)";

}  // namespace

std::string html_text(const std::string& text) {
  std::string html = printable(text, "\n\t");
  for (const auto& [letter, entity] : {std::pair{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}}) {
    html = replace_all(html, letter, entity);
  }
  return html;
}

std::string inline_html(const std::string& text) {
  const std::vector<std::string> pieces = split(text, '`');
  if (pieces.size() % 2 == 0) return html_text(text);
  std::string html;
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    html += i % 2 == 1 ? "<code>" + html_text(pieces[i]) + "</code>" : html_text(pieces[i]);
  }
  return html;
}

std::string html_table(const Texts& header, const std::vector<Texts>& rows, std::size_t words) {
  constexpr std::size_t most_rows = 2000;
  if (rows.empty()) return {};
  const auto line = [&](const Texts& cells, const char* tag) {
    std::string text = "<tr>";
    for (std::size_t i = 0; i < cells.size(); ++i) {
      text += fmt::format("<{0}{1}>{2}</{0}>", tag, i < words ? " class=\"words\"" : "", html_text(cells[i]));
    }
    return text + "</tr>\n";
  };
  std::string text = "<div class=\"table\"><table>\n<thead>" + line(header, "th") + "</thead><tbody>\n";
  for (std::size_t i = 0; i < std::min(rows.size(), most_rows); ++i) {
    text += line(rows[i], "td");
  }
  text += "</tbody></table></div>\n";
  return rows.size() > most_rows ? text + fmt::format("<p>The CSV files have all {} rows.</p>\n", rows.size()) : text;
}

std::string html_page(const std::string& title, const std::string& body) {
  return fmt::format(
      "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
      "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
      "<title>{}</title>\n<style>{}</style>\n</head>\n<body>\n{}</body>\n</html>\n",
      html_text(title), style_sheet, body);
}

namespace {

std::string percent_text(double share, bool with_sign = false) {
  const std::string text = readable(100 * share, 1) + "%";
  return with_sign && share > 0 && text != "0.0%" ? "+" + text : text;
}

std::vector<Formula> usual_columns(const PartResults& results) {
  const Part& part = *results.part;
  std::vector<Formula> columns;
  if (part.capacity) columns.emplace_back("capacity", part.origin);
  if (part.capacity && (part.capacity->vary != "request-rate" || results.counts_jobs())) {
    columns.emplace_back("capacity_requests_per_s", part.origin);
  }
  for (const char* name : {"request_throughput", "output_throughput", "median_ttft_ms", "mean_tpot_ms", "max_itl_ms",
                           "peak_running", "preemptions"}) {
    columns.emplace_back(name, part.origin);
  }
  return columns;
}

/// Those that the manifest asks for, and whatever else a figure of the points shows. Each is under its heading.
std::vector<NamedFormula> table_columns(const Manifest& manifest, const PartResults& results,
                                        const Texts& coordinates) {
  std::vector<NamedFormula> columns;
  const auto add = [&](const Formula& formula, const std::string& label) {
    const auto same = [&](const NamedFormula& other) {
      return formula.column().empty() ? other.formula.text() == formula.text()
                                      : other.formula.column() == formula.column();
    };
    if (std::ranges::any_of(columns, same) || std::ranges::count(coordinates, formula.column()) > 0) return;
    columns.push_back({label.empty() ? formula_label(manifest, results, formula) : label, formula});
  };
  for (const Formula& formula : results.part->table.value_or(usual_columns(results))) {
    add(formula, "");
  }
  for (const FigureSpec& figure : results.part->figures) {
    for (const PlotSpec& panel : figure.panels) {
      if (!panel.rows.empty() || !results.has_samples()) continue;
      if (panel.x) add(*panel.x, panel.x_label);
      for (const auto& [name, formula] : panel.y) {
        add(formula, name.empty() || panel.y_label.empty() ? name + panel.y_label : panel.y_label + ": " + name);
      }
    }
  }
  return columns;
}

std::string cell_text(const PartResults& results, std::size_t point, const Formula& formula) {
  std::vector<double> numbers;
  for (const std::size_t row : results.samples[point]) {
    const Value value = formula.value(results.scope_of_run(point, row));
    if (!std::holds_alternative<double>(value)) return readable(value);
    numbers.push_back(std::get<double>(value));
  }
  if (numbers.empty()) return "failed";
  return estimate_text(estimate(numbers));
}

/// The points by their first axis, and then by the next; published rows add theirs in any order.
std::vector<std::size_t> sorted_points(const PartResults& results) {
  const auto rank = [&](std::size_t point) {
    std::vector<double> ranks;
    for (const Axis& axis : results.part->axes) {
      const Value& value = results.points.at(point, axis.column());
      const auto place = std::ranges::find(axis.choices, value, &Choice::value) - axis.choices.begin();
      ranks.push_back(std::holds_alternative<double>(value) ? std::get<double>(value) : static_cast<double>(place));
    }
    return ranks;
  };
  std::vector<std::size_t> points(results.points.size());
  std::iota(points.begin(), points.end(), 0);
  std::ranges::stable_sort(points, {}, rank);
  return points;
}

/// The columns that tell the points apart.
Texts coordinate_columns(const PartResults& results) {
  Texts columns;
  for (const Point& point : results.plan.points) {
    for (const Point::Coordinate& each : point.coordinates) {
      if (std::ranges::count(columns, each.column) == 0) columns.push_back(each.column);
    }
  }
  return columns;
}

Texts coordinate_labels(const Manifest& manifest, const PartResults& results) {
  Texts labels = coordinate_columns(results);
  for (std::string& label : labels) {
    label = column_label(manifest, results, label);
  }
  return labels;
}

Texts coordinate_cells(const PartResults& results, std::size_t point, Texts columns) {
  for (std::string& cell : columns) {
    const Point::Coordinate* written = results.plan.points[point].coordinate(cell);
    cell = written == nullptr        ? readable(results.points.at(point, cell))
           : written->label == "inf" ? "∞"
                                     : written->label;
  }
  return columns;
}

Texts compared_measures(const PartResults& results) {
  Texts measures;
  for (const Comparison& each : results.comparisons) {
    if (std::ranges::count(measures, each.published.measure) == 0) measures.push_back(each.published.measure);
  }
  return measures;
}

}  // namespace

std::string points_table(const Manifest& manifest, const PartResults& results) {
  const Texts coordinates = coordinate_columns(results);
  const std::vector<NamedFormula> columns = table_columns(manifest, results, coordinates);
  if (columns.empty()) return {};
  Texts header = coordinate_labels(manifest, results);
  std::ranges::transform(columns, std::back_inserter(header), &NamedFormula::name);
  const std::vector<std::size_t> points = sorted_points(results);
  const bool any_undone =
      std::ranges::any_of(points, [&](std::size_t point) { return results.left_work_undone(point); });
  if (any_undone) header.insert(header.end(), {"Failed requests", "Truncated outputs"});

  std::vector<Texts> rows;
  for (const std::size_t point : points) {
    Texts& row = rows.emplace_back(coordinate_cells(results, point, coordinates));
    for (const NamedFormula& column : columns) {
      row.push_back(cell_text(results, point, column.formula));
    }
    if (!any_undone) continue;
    row.insert(row.end(),
               {readable(results.points.at(point, "failed")), readable(results.points.at(point, "truncated"))});
  }
  return html_table(header, rows, coordinates.size());
}

std::string panel_table(const Plot& plot) {
  constexpr std::size_t most_marks = 64;
  const bool is_cdf = plot.kind == PlotKind::cdf;
  const auto is_long = [](const Series& series) { return series.ours.size() > most_marks; };
  std::vector<Texts> rows;
  if (!is_cdf && std::ranges::none_of(plot.series, is_long)) {
    for (const Series& series : plot.series) {
      for (const Mark& mark : series.ours) {
        const std::string x = plot.categories.empty() ? readable(mark.x) : plot.categories.at(std::llround(mark.x));
        rows.push_back({series.label, x, estimate_text({.mean = mark.y, .margin = mark.margin})});
      }
    }
    return html_table({"", plot.x_label, plot.y_label}, rows, 2);
  }
  for (const Series& series : plot.series) {
    std::vector<Distribution::Entry> values;
    values.reserve(series.sample.size() + series.ours.size());
    for (const double value : series.sample) {
      values.push_back({value});
    }
    for (const Mark& mark : is_cdf ? std::span<const Mark>{} : series.ours) {
      values.push_back({mark.y});
    }
    const Distribution sample(std::move(values));
    Texts& row =
        rows.emplace_back(Texts{series.label, readable(static_cast<double>(sample.count())), readable(sample.mean())});
    for (const double percent : {0, 50, 90, 99, 100}) {
      row.push_back(readable(sample.percentile(percent)));
    }
  }
  return html_table(
      {is_cdf ? plot.x_label : plot.y_label, "Values", "Mean", "Least", "Median", "p90", "p99", "Largest"}, rows, 1);
}

std::string error_summary_table(const Manifest& manifest, const PartResults& results) {
  std::vector<Texts> rows;
  for (const bool fitted : {false, true}) {
    for (const std::string& measure : compared_measures(results)) {
      std::vector<double> sizes;
      for (const Comparison& each : results.comparisons) {
        const std::optional<double> error = each.error();
        if (each.published.measure == measure && each.published.fitted == fitted && error)
          sizes.push_back(std::abs(*error));
      }
      if (sizes.empty()) continue;
      rows.push_back({column_label(manifest, results, measure), fitted ? "fitted" : "predicted",
                      std::to_string(sizes.size()), percent_text(estimate(sizes).mean),
                      percent_text(std::ranges::max(sizes))});
    }
  }
  return html_table({"Against the published values", "", "Values", "Mean error", "Worst error"}, rows, 2);
}

std::string comparison_table(const Manifest& manifest, const PartResults& results) {
  const Texts coordinates = coordinate_columns(results);
  std::multimap<std::size_t, const Comparison*> by_point;
  for (const Comparison& each : results.comparisons) {
    by_point.emplace(each.published.point, &each);
  }
  const std::vector<std::size_t> points = sorted_points(results);
  std::vector<Texts> rows;
  for (const std::string& measure : compared_measures(results)) {
    for (const std::size_t point : points) {
      for (auto [entry, end] = by_point.equal_range(point); entry != end; ++entry) {
        const Comparison& each = *entry->second;
        if (each.published.measure != measure) continue;
        const std::optional<double> error = each.error();
        Texts& row = rows.emplace_back(coordinate_cells(results, point, coordinates));
        row.insert(row.begin(), column_label(manifest, results, measure));
        row.insert(row.end(),
                   {readable(each.published.value), readable(each.ours), error ? percent_text(*error, true) : "",
                    each.published.fitted ? "fitted" : "predicted"});
      }
    }
  }
  Texts header = coordinate_labels(manifest, results);
  header.insert(header.begin(), "Measure");
  header.insert(header.end(), {"Published", "Ours", "Error", ""});
  return html_table(header, rows, coordinates.size() + 1);
}

std::string claims_table(const std::vector<Judgement>& judgements) {
  std::vector<Texts> rows;
  rows.reserve(judgements.size());
  for (const Judgement& each : judgements) {
    rows.push_back({each.claim->text, each.subject, name_of(each.verdict), published_text(*each.claim), ours_text(each),
                    readable(value_or_missing(each.neutral))});
  }
  return html_table({"Claim", "On", "Verdict", "Published", "Ours, with its 95% interval", "With no effect"}, rows, 3);
}

}  // namespace serve::detail::studies
