#include "tools/study/table/csv.hpp"

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "src/support/files.hpp"
#include "src/support/json.hpp"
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

namespace {

/// The values at the top level of `text`, each as strict JSON. Python writes `Infinity` and `NaN`, which JSON lacks.
std::vector<std::string> strict_documents(std::string_view text) {
  std::vector<std::string> documents(1);
  int depth = 0;
  bool in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const std::string_view rest = text.substr(at);
    std::string& document = documents.back();
    if (!in_string && (rest.starts_with("Infinity") || rest.starts_with("NaN"))) {
      document += rest.starts_with("NaN") ? "null" : "\"inf\"";
      at += rest.starts_with("NaN") ? 2 : 7;
      continue;
    }
    document += rest.front();
    if (in_string && rest.size() > 1 && rest.front() == '\\') document += text[++at];
    if (rest.front() == '"') in_string = !in_string;
    if (!in_string && rest.front() == '{') ++depth;
    if (!in_string && rest.front() == '}' && --depth == 0) documents.emplace_back();
  }
  if (documents.size() > 1 && trim(documents.back()).empty()) documents.pop_back();
  return documents;
}

Record client_record(const Json& result) {
  Record record{{"caveats", std::string("measured by a client")}};
  for (const auto& [key, value] : result.items()) {
    if (value.is_number()) record.emplace_back(column_name(key), value.get<double>());
    if (value.is_string()) record.emplace_back(column_name(key), value_from(value.get<std::string>()));
  }
  return record;
}

}  // namespace

void for_each_result(const std::filesystem::path& file,
                     const std::function<void(const std::string& text, const std::string& name)>& take) {
  const std::vector<std::string> documents = strict_documents(read_text(file, max_run_size));
  for (std::size_t i = 0; i < documents.size(); ++i) {
    take(documents[i], documents.size() > 1 ? fmt::format("{} #{}", file.string(), i + 1) : file.string());
  }
}

void add_results(const std::filesystem::path& file, Table& table) {
  for_each_result(file, [&](const std::string& text, const std::string& name) {
    const Json result = parse_json(text, name);
    if (!result.is_object() || !(result.contains("provenance") || result.contains("output_throughput"))) {
      throw InputError(name + ": not a result of servelab or of `vllm bench serve`");
    }
    Record record;
    if (result.contains("provenance")) {
      require_known_version(result, name);
      record = parse_run(text, name);
    }
    if (!result.contains("kind")) std::ranges::copy(client_record(result), std::back_inserter(record));
    table.set(table.add_row(record), "file", name);
  });
}

}  // namespace serve::detail::studies
