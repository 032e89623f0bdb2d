#include "tools/calibrate/measured_runs.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "src/support/files.hpp"
#include "src/support/json.hpp"
#include "src/support/words.hpp"
#include "tools/study/table/csv.hpp"

namespace serve::detail {
namespace {

using studies::Origin;
using studies::Settings;

void set(Settings& settings, const std::string& flag, const std::string& text, const Origin& origin) {
  settings[flag] = studies::make_setting(flag, {text}, origin);
}

void require_figures(const MeasuredRun& run, const Origin& origin) {
  for (std::size_t figure = 0; figure < figure_keys.size(); ++figure) {
    const double value = run.measured[figure].value_or(1);
    if (!(value > 0) || std::isinf(value)) origin.refuse(fmt::format("{} must be above 0", figure_keys[figure]));
  }
}

std::vector<MeasuredRun> runs_in_table(const std::filesystem::path& file, const Settings& given) {
  std::vector<std::string> columns = studies::flag_columns();
  const studies::PublishedTable table = studies::read_published_table(
      read_text(file, studies::max_published_size), {file, 1}, {figure_keys.begin(), figure_keys.end()}, columns);
  std::vector<MeasuredRun> runs;
  for (std::size_t row = 0; row < table.lines.size(); ++row) {
    const Origin origin{file, table.lines[row]};
    Settings settings = given;
    for (const auto& [flag, setting] : studies::settings_in_row(table.values, row, origin)) {
      if (!studies::is_missing(table.values.at(row, studies::column_name(flag)))) settings[flag] = setting;
    }
    if (!settings.contains("model")) origin.refuse("the run names no model; give --model");
    MeasuredRun run{fmt::format("{}:{}", origin.file, origin.line), studies::bench_settings(settings)};
    for (std::size_t figure = 0; figure < figure_keys.size(); ++figure) {
      const studies::Value& cell = table.values.at(row, figure_keys[figure]);
      run.measured[figure] = studies::number_in(cell);
      if (!run.measured[figure] && !studies::is_missing(cell))
        origin.refuse(fmt::format("{} is no number", figure_keys[figure]));
    }
    require_figures(run, origin);
    if (run.measured != decltype(run.measured){}) runs.push_back(std::move(run));
  }
  return runs;
}

/// The client's own settings, and its requests' mean lengths.
void add_load(const Json& result, const Origin& origin, Settings& settings) {
  const auto number = [&](const char* key) {
    const Json* value = find_member(result, key);
    if (value == nullptr || !value->is_number())
      origin.refuse(fmt::format("it has no number \"{}\", as results of `vllm bench serve` have", key));
    return value->get<double>();
  };
  const double completed = number("completed");
  if (completed < 1 || completed != number("num_prompts")) {
    origin.refuse(fmt::format("only {} of its {} requests completed, so its figures are of an unknown load", completed,
                              number("num_prompts")));
  }
  if (result.contains("ramp_up_strategy")) origin.refuse("a rate that ramps up cannot be simulated");
  set(settings, "num-prompts", to_text(completed), origin);
  set(settings, "input-len", to_text(std::round(number("total_input_tokens") / completed)), origin);
  set(settings, "output-len", to_text(std::round(number("total_output_tokens") / completed)), origin);
  set(settings, "max-tokens", "exact", origin);
  for (const char* key : {"request_rate", "burstiness", "max_concurrency"}) {
    const Json* value = find_member(result, key);
    if (value == nullptr || value->is_null()) continue;
    set(settings, canonical_name(key), value->is_string() ? value->get<std::string>() : json_text(*value), origin);
  }
}

std::vector<std::pair<Tokens, Tokens>> lengths_in(const Json& result, const Origin& origin) {
  const Json* inputs = find_member(result, "input_lens");
  const Json* outputs = find_member(result, "output_lens");
  if (inputs == nullptr || outputs == nullptr) return {};
  const auto is_sound = [&](const Json& lengths) {
    return lengths.is_array() && result.at("completed") == lengths.size() &&
           std::ranges::all_of(lengths, [](const Json& one) {
             return one.is_number_integer() && one >= 1 && one <= max_workload_tokens;
           });
  };
  if (!is_sound(*inputs) || !is_sound(*outputs))
    origin.refuse("input_lens and output_lens need a length for each request");
  std::vector<std::pair<Tokens, Tokens>> lengths;
  lengths.reserve(inputs->size());
  for (std::size_t i = 0; i < inputs->size(); ++i) {
    lengths.emplace_back((*inputs)[i].get<Tokens>(), (*outputs)[i].get<Tokens>());
  }
  return lengths;
}

MeasuredRun run_in_result(const Json& result, const std::string& name, Settings settings) {
  const Origin origin{name};
  if (!result.is_object()) origin.refuse("not a result of `vllm bench serve`");
  add_load(result, origin, settings);
  if (!settings.contains("model")) {
    const Json* model = find_member(result, "model_id");
    if (model == nullptr || !model->is_string()) origin.refuse("it names no model; give --model");
    set(settings, "model", model->get<std::string>(), origin);
  }
  MeasuredRun run{name, studies::bench_settings(settings), lengths_in(result, origin)};
  for (std::size_t figure = 0; figure < figure_keys.size(); ++figure) {
    const Json* value = find_member(result, figure_keys[figure]);
    if (value != nullptr && value->is_number()) run.measured[figure] = value->get<double>();
  }
  if (run.measured[tpot_figure] == 0) run.measured[tpot_figure].reset();  // Outputs of one token have none.
  // With the mean lengths, a closed loop's requests would stay in step, and their TTFT be several times as long.
  const WorkloadOptions& load = run.settings.workload;
  if (run.lengths.empty() && result.at("total_output_tokens") != load.output_len * load.num_prompts.value_or(0)) {
    run.settings.workload.range_ratio = 0.1;
    if (run.is_closed_loop()) run.measured[ttft_figure].reset();
  }
  require_figures(run, origin);
  return run;
}

}  // namespace

bool MeasuredRun::is_closed_loop() const {
  const WorkloadOptions& load = settings.workload;
  return load.max_concurrency > 0 && std::isinf(load.request_rate.value_or(HUGE_VAL));
}

std::vector<MeasuredRun> read_measured_runs(const std::filesystem::path& file, const Settings& given) {
  if (!lower_case(file.extension().string()).starts_with(".json")) return runs_in_table(file, given);
  std::vector<MeasuredRun> runs;
  studies::for_each_result(file, [&](const std::string& text, const std::string& name) {
    runs.push_back(run_in_result(parse_json(text, name), name, given));
  });
  return runs;
}

}  // namespace serve::detail
