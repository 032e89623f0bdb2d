#include "bench/simulator/published.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/format.h>

#include <serve/engine.hpp>
#include <serve/policies/cache/none.hpp>
#include <serve/policies/quant/bf16.hpp>
#include <serve/policies/quant/int4.hpp>
#include <serve/policies/scheduler/vllm_v1.hpp>
#include <serve/sim/cost_model.hpp>
#include <serve/study/metrics.hpp>

#include "src/support/files.hpp"
#include "src/support/words.hpp"

namespace serve::wall {
namespace {

using Figures = std::map<std::string, double>;
using Points = std::vector<Point>;

constexpr char the_4b[] = "Qwen3.5-4B-fp16";
constexpr char the_7b[] = "Qwen2.5-7B-fp16";
constexpr char the_9b[] = "Qwen3.5-9B-AWQ";
constexpr auto weights_of_the_9b = static_cast<Bytes>(11.21 * (1 << 30));

Model model_called(const std::string& name) { return open_model(detail::lower_case(name.substr(0, name.rfind('-')))); }

/// Under the names of the tables' columns.
Figures figures_of(const DeviceProfile& profile, const std::string& model, const WorkloadOptions& load,
                   const EngineOptions& options) {
  const Metrics metrics = measure(simulate(profile, model, load, options), make_workload(load));
  return {{"out_tok_per_s", metrics.output_throughput()},
          {"ttft_p50_ms", 1000 * metrics.ttft.percentile(50)},
          {"ttft_p99_ms", 1000 * metrics.ttft.percentile(99)},
          {"tpot_mean_ms", 1000 * metrics.tpot.mean()},
          {"itl_p99_ms", 1000 * metrics.itl.percentile(99)},
          {"e2e_p50_ms", 1000 * metrics.e2el.percentile(50)},
          {"preemptions", metrics.preemptions}};
}

/// Runs a row of any table of `vllm bench serve` results.
void compare_run(const DeviceProfile& profile, const std::string& part, const std::string& model, const Row& row,
                 Points& points) {
  WorkloadOptions load{.num_prompts = row.whole("num_prompts"),
                       .input_len = row.whole("input_len"),
                       .output_len = row.whole("output_len"),
                       .range_ratio = row.has("range_ratio") ? row["range_ratio"] : 0};
  EngineOptions options;
  std::string run = fmt::format("{} x ({} in, {} out)", row["num_prompts"], load.input_len, load.output_len);
  if (row.has("offered_rps")) {
    load.request_rate = row["offered_rps"];
    run += fmt::format(", rate {}", row["offered_rps"]);
  }
  if (row.has("max_num_seqs")) {
    options.max_num_seqs = row.whole("max_num_seqs");
    run += fmt::format(", {} running", row.whole("max_num_seqs"));
  }
  if (row.has("pool_blocks")) {
    options.num_blocks = row.whole("pool_blocks");
    options.max_model_len = row.whole("max_model_len");
    run += fmt::format(", {}, {} blocks", model, row["pool_blocks"]);
  }
  for (const auto& [figure, value] : figures_of(profile, model, load, options)) {
    if (row.has(figure)) points.push_back({part, run, figure, row[figure], value});
  }
}

double decode_step_ms(const CostModel& costs, std::int64_t sequences, Tokens context) {
  StepLoad load;
  for (std::int64_t i = 0; i < sequences; ++i) {
    load.add(context, 1, true);
  }
  return 1000 * seconds(costs.cost(load).total());
}

/// The table's rows are of two methods: a profiler's own runs, and the median gaps that Part 3's client saw.
void compare_decode_steps(const DeviceProfile& profile, bool profiled, Points& points) {
  constexpr Tokens mean_context = 256 + 128 / 2;
  // The benchmark client's requests are sampled. The profiler's were greedy, which costs next to nothing.
  DeviceProfile rig = profile;
  if (profiled) rig.host.logit = 0;
  const CostModel costs(rig, model_called(the_4b).shape, {});
  for (const Row& row : read_table("p01_decode_step_vs_batch")) {
    if ((row.cells.at("method") == "profiler_greedy") != profiled) continue;
    points.push_back({profiled ? "1" : "3", fmt::format("{} decoding", row["running_batch"]), "step_ms", row["step_ms"],
                      decode_step_ms(costs, row.whole("running_batch"), mean_context)});
  }
}

/// The longest that one of Part 2's six streams waits for a token, its first included.
double worst_gap_ms(const DeviceProfile& profile, const Row& row) {
  constexpr Tokens stream_output = 64;
  constexpr Tokens long_prompt = 5408;
  const bool chunked = row["chunked"] == 1;
  const WorkloadOptions load{.num_prompts = row.whole("victim_tokens") / stream_output,
                             .input_len = 8,
                             .output_len = stream_output,
                             .streams = 6,
                             .injections = {{Duration{3}, row.whole("injected_prompts"), long_prompt, 32}}};
  const EngineOptions options{
      .max_num_batched_tokens = chunked ? 2048 : 8192, .max_model_len = 8192, .enable_chunked_prefill = chunked};
  const Result result = simulate(profile, the_4b, load, options);
  Duration worst{};
  for (const RequestRecord& request : result.requests) {
    if (request.prompt_length == long_prompt) continue;
    Time last = request.arrival;
    for (const Time time : result.token_times(request)) {
      worst = std::max(worst, time - std::exchange(last, time));
    }
  }
  return 1000 * seconds(worst);
}

void compare_long_prompts(const DeviceProfile& profile, Points& points) {
  for (const Row& row : read_table("p08_attention_backend")) {
    if (row.cells.at("backend") != "flash" || !row.cells.at("source").ends_with("s1.log")) continue;
    const WorkloadOptions load{.num_prompts = 1, .input_len = row.whole("prompt_tokens"), .output_len = 16};
    const Figures figures = figures_of(profile, the_7b, load, {.max_model_len = 32768});
    const std::string run = fmt::format("{} in", load.input_len);
    points.push_back({"8", run, "ttft_s", row["ttft_s"], figures.at("ttft_p50_ms") / 1000});
    points.push_back({"8", run, "decode_itl_ms", row["decode_itl_ms"], figures.at("tpot_mean_ms")});
  }
}

}  // namespace

std::vector<Row> read_table(const std::string& name) {
  const std::string text = detail::read_text(fmt::format("{}/{}.csv", SERVE_PUBLISHED_TABLES, name), 1 << 20);
  const std::vector<std::string> lines = detail::split(detail::trim(text), '\n');
  const std::vector<std::string> columns = detail::split(detail::trim(lines.front()), ',');
  std::vector<Row> rows;
  for (const std::string& line : std::span(lines).subspan(1)) {
    Row row;
    for (const std::string& cell : detail::split(detail::trim(line), ',')) {
      row.cells.emplace(columns.at(row.cells.size()), cell);
    }
    if (!row.has("cold") || row["cold"] == 0) rows.push_back(row);
  }
  return rows;
}

Result simulate(const DeviceProfile& profile, const std::string& model, const WorkloadOptions& load,
                EngineOptions options, const StepObserver& observer) {
  options.backend = "sim";
  options.profile = std::make_shared<const DeviceProfile>(profile);
  const Workload workload = make_workload(load);
  if (model != the_9b) return Engine<VllmV1, None, Bf16>(model_called(model), options).run(workload, observer);
  options.weight_memory = weights_of_the_9b;
  return Engine<VllmV1, None, Int4>(model_called(model), options).run(workload, observer);
}

Points fitted_points(const DeviceProfile& profile) {
  Points points;
  compare_decode_steps(profile, true, points);
  for (const Row& row : read_table("p02_chunked_prefill_gaps")) {
    const std::string run =
        fmt::format("{} long prompts, chunking {}", row["injected_prompts"], row["chunked"] == 1 ? "on" : "off");
    points.push_back({"2", run, "itl_max_ms", row["itl_max_ms"], worst_gap_ms(profile, row)});
  }
  for (const Row& row : read_table("p01_rate_sweep")) {
    if (std::isinf(row["offered_rps"])) compare_run(profile, "1", the_4b, row, points);
  }
  return points;
}

Points validation_points(const DeviceProfile& profile) {
  Points points;
  for (const Row& row : read_table("p01_rate_sweep")) {
    if (!std::isinf(row["offered_rps"])) compare_run(profile, "1", the_4b, row, points);
  }
  for (const Row& row : read_table("p03_max_num_seqs_sweep")) {
    compare_run(profile, "3", the_4b, row, points);
  }
  compare_decode_steps(profile, false, points);
  return points;
}

Points transfer_points(const DeviceProfile& profile) {
  Points points;
  for (const Row& row : read_table("p05_starvation")) {
    if (row.has("out_tok_per_s")) compare_run(profile, "5", row.cells.at("model"), row, points);
  }
  for (const Row& row : read_table("p06_awq9b_rate_sweep")) {
    compare_run(profile, "6", the_9b, row, points);
  }
  compare_long_prompts(profile, points);
  return points;
}

Errors errors_of(const Points& points, const std::string& figure) {
  std::vector<double> sizes;
  for (const Point& point : points) {
    if (point.figure == figure) sizes.push_back(std::abs(point.error()));
  }
  if (sizes.empty()) return {};
  std::ranges::sort(sizes);
  const std::int64_t runs = std::ssize(sizes);
  return {runs, std::reduce(sizes.begin(), sizes.end()) / runs, sizes[runs / 2], sizes.back()};
}

}  // namespace serve::wall
