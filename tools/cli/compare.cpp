#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "src/support/words.hpp"
#include "tools/cli/command.hpp"
#include "tools/study/table/csv.hpp"
#include "tools/study/table/wording.hpp"

namespace serve::detail {
namespace {

constexpr std::string_view usual_measures =
    "completed failed truncated duration request_throughput output_throughput request_goodput mean_ttft_ms "
    "median_ttft_ms "
    "p99_ttft_ms mean_tpot_ms median_tpot_ms p99_tpot_ms mean_itl_ms p99_itl_ms mean_e2el_ms p99_e2el_ms preemptions "
    "quality.perplexity quality.kl quality.top_agreement";

/// "1,190 (1.09x)", beside the first result's value.
std::string cell_beside_first(const studies::Table& results, std::size_t row, const std::string& measure) {
  const studies::Value& value = results.at(row, measure);
  if (studies::is_missing(value)) return "-";
  const double ratio =
      studies::number_in(value).value_or(NAN) / studies::number_in(results.at(0, measure)).value_or(NAN);
  const std::string text = studies::printable(studies::readable(value));
  return row > 0 && std::isfinite(ratio) ? fmt::format("{} ({:.2f}x)", text, ratio) : text;
}

void print_side_by_side(const studies::Table& results, const std::vector<std::string>& measures) {
  std::vector<std::string> lines(measures.size() + 1);
  const auto add_column = [&](const std::string& heading, const auto& cell_of, bool to_the_left) {
    std::vector<std::string> cells{heading};
    std::ranges::transform(measures, std::back_inserter(cells), cell_of);
    const std::size_t width = std::ranges::max(cells, {}, &std::string::size).size();
    for (std::size_t i = 0; i < lines.size(); ++i) {
      lines[i] += to_the_left ? fmt::format("{:<{}}", cells[i], width) : fmt::format("  {:>{}}", cells[i], width);
    }
  };
  add_column("", std::identity{}, true);
  for (std::size_t row = 0; row < results.size(); ++row) {
    const auto text = [&](const char* column) { return studies::printable(studies::text_of(results.at(row, column))); };
    fmt::print("[{}] {}: {}\n", row + 1, text("file"), text("caveats"));
    const auto cell = [&](const std::string& measure) { return cell_beside_first(results, row, measure); };
    add_column(fmt::format("[{}]", row + 1), cell, false);
  }
  for (const std::string& line : lines) {
    fmt::print("\n{}", line);
  }
  fmt::print("\n");
}

void print_as_csv(const studies::Table& results, std::vector<std::string> columns) {
  columns.insert(columns.begin(), {"file", "caveats"});
  fmt::print("{}", studies::csv_line({columns.begin(), columns.end()}));
  for (std::size_t row = 0; row < results.size(); ++row) {
    std::vector<studies::Value> cells(columns.size());
    std::ranges::transform(columns, cells.begin(), [&](const std::string& column) { return results.at(row, column); });
    fmt::print("{}", studies::csv_line(cells));
  }
}

void warn_of_other_loads(const studies::Table& results) {
  for (const char* key : {"request_rate", "max_concurrency", "total_input_tokens", "total_output_tokens"}) {
    const auto load = [&](std::size_t row) { return studies::number_in(results.at(row, key)).value_or(0); };
    for (std::size_t row = 1; row < results.size(); ++row) {
      if (load(row) == load(0)) continue;
      print_notice(fmt::format("warning: [{}] had another load than [1]: {} is {} and not {}", row + 1, key, load(row),
                               load(0)));
    }
  }
}

class Compare final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add("RESULT", files_, "FILE", "of `bench`, `eval` or `vllm bench serve`; ratios are to the first");
    flags.add("metrics", measures_, "NAME", "in place of the usual ones; any column of a study's CSV");
    flags.toggle("csv", as_csv_, "a row for each result, with every digit");
  }

  void run() override {
    if (files_.empty()) throw InputError("name the result files to compare");
    studies::Table results;
    for (const std::string& file : files_) {
      studies::add_results(file, results);
    }
    const std::vector<std::string> measures = chosen_measures(results);
    warn_of_other_loads(results);
    return as_csv_ ? print_as_csv(results, measures) : print_side_by_side(results, measures);
  }

 private:
  std::vector<std::string> chosen_measures(const studies::Table& results) const {
    std::vector<std::string> measures;
    for (const std::string& words : measures_) {
      for (const std::string& word : split(words, ',')) {
        if (!results.has(measures.emplace_back(results.has(word) ? word : studies::column_name(word)))) {
          throw InputError("--metrics: " + unknown_name("metric", word, results.columns()));
        }
      }
    }
    if (!measures.empty()) return measures;
    measures = split(usual_measures, ' ');
    std::erase_if(measures, [&](const std::string& measure) {
      for (std::size_t row = 0; row < results.size(); ++row) {
        if (!studies::is_missing(results.at(row, measure))) return false;
      }
      return true;
    });
    return measures;
  }

  std::vector<std::string> files_;
  std::vector<std::string> measures_;
  bool as_csv_ = false;
};

}  // namespace

std::unique_ptr<Command> compare_command(const Catalogue& /*policies*/) { return std::make_unique<Compare>(); }

}  // namespace serve::detail
