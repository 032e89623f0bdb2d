#include "tools/calibrate/run_sketch.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>

#include <fmt/format.h>

#include "src/catalogue/wired_policies.hpp"
#include "tools/run/bench.hpp"

namespace serve::detail {
namespace {

constexpr std::array load_sums{&StepLoad::decodes,
                               &StepLoad::prefills,
                               &StepLoad::prefill_tokens,
                               &StepLoad::decode_context,
                               &StepLoad::prefill_context,
                               &StepLoad::prefill_pairs,
                               &StepLoad::logit_rows,
                               &StepLoad::state_copies,
                               &StepLoad::verifications,
                               &StepLoad::mtp_guesses,
                               &StepLoad::mtp_rounds,
                               &StepLoad::compacted_tokens,
                               &StepLoad::window_context,
                               &StepLoad::window_decode_pairs,
                               &StepLoad::window_prefill_pairs};

BenchRun run_under(const MeasuredRun& run, const DeviceProfile& profile, const Catalogue& policies,
                   const StepObserver& observer = {}, std::optional<Bytes> pool = {}) try {
  BenchSettings settings = run.settings;
  EngineOptions& options = settings.engine.options;
  options.profile = std::make_shared<const DeviceProfile>(profile);
  if (pool) options.cache_memory = pool;
  Workload workload = bench_workload(settings);
  for (std::size_t i = 0; i < run.lengths.size(); ++i) {
    Submission& request = workload.arrivals.at(i).request;
    request.prompt = Prompt::made_up(i, run.lengths[i].first);
    request.output_length = request.max_tokens = run.lengths[i].second;
  }
  BenchRun made = run_bench(settings, std::move(workload), policies.maker(settings.engine.policies), {}, observer);
  if (made.metrics.failed + made.metrics.truncated > 0) throw InputError(made.workload.notes.back());
  return made;
} catch (const InputError& error) {
  throw InputError(fmt::format("{}: {}", run.name, error.what()));
}

Figures figures_of(const Metrics& metrics) {
  return {metrics.output_throughput(), 1e3 * metrics.ttft.mean(), 1e3 * metrics.tpot.mean()};
}

double front_end_time(const DeviceProfile& profile, double prompt) {
  const Runtime::FrontEnd& front = profile.front_end;
  return front.latency + front.intake + front.request + front.prompt_token * prompt;
}

/// Sorts a run's steps into kinds as they come.
class StepKinds {
 public:
  void add(const StepReport& report) {
    if (!report.ran) return;
    const StepLoad& load = report.load;
    const auto half_octave = [](std::int64_t count) {
      return std::bit_width(static_cast<std::uint64_t>(count * count));
    };
    const auto key =
        std::pair{half_octave(load.prefill_tokens), half_octave(load.decodes) / (load.prefills > 0 ? 4 : 1)};
    const std::size_t kind = numbers_.try_emplace(key, numbers_.size()).first->second;
    sums_.resize(numbers_.size());
    counts_.resize(numbers_.size());
    for (const auto sum : load_sums) {
      sums_[kind].*sum += load.*sum;
    }
    ++counts_[kind];
    steps_.push_back({kind, report.duration});
  }

  /// Weighs each step by the requests that waited through it. `delay` is what the front end takes of a TTFT.
  std::vector<RunSketch::Kind> weigh(const BenchRun& run, Duration delay) const {
    const std::vector<Time>& ends = run.result.step_ends;
    const auto first_after = [&](Time time) { return std::ranges::upper_bound(ends, time) - ends.begin(); };
    std::vector<Figures> changes(steps_.size() + 1);
    const auto add = [&](Figure figure, std::ptrdiff_t from, std::ptrdiff_t to, double weight) {
      changes[from][figure] += weight;
      changes[to][figure] -= weight;
    };
    // Below saturation the arrivals set the duration.
    if (!run.offered.arrival_rate || run.offered.overloaded) add(throughput_figure, 0, std::ssize(steps_), 1);
    const double each = 1.0 / static_cast<double>(run.metrics.ttft.count());
    for (const RequestRecord& request : run.result.requests) {
      const auto decoding = first_after(request.first_token);
      const auto met = std::min(first_after(request.arrival + delay), decoding - 1);
      const double share = std::clamp((ends[met] - request.arrival - delay) / steps_[met].duration, 0.0, 1.0);
      add(ttft_figure, met, met + 1, share * each);
      add(ttft_figure, met + 1, decoding, each);
      if (request.generated == 1) continue;
      add(tpot_figure, decoding, first_after(request.end),
          1.0 / static_cast<double>((request.generated - 1) * run.metrics.tpot.count()));
    }
    return summed(changes);
  }

 private:
  struct Step {
    std::size_t kind;
    Duration duration;
  };

  std::vector<RunSketch::Kind> summed(const std::vector<Figures>& changes) const {
    std::vector<RunSketch::Kind> kinds(sums_.size());
    Figures weights{};
    for (std::size_t step = 0; step < steps_.size(); ++step) {
      for (std::size_t figure = 0; figure < weights.size(); ++figure) {
        kinds[steps_[step].kind].weights[figure] += weights[figure] += changes[step][figure];
      }
    }
    for (std::size_t kind = 0; kind < kinds.size(); ++kind) {
      for (const auto sum : load_sums) {
        kinds[kind].load.*sum = (sums_[kind].*sum + counts_[kind] / 2) / counts_[kind];
      }
    }
    return kinds;
  }

  std::map<std::pair<std::uint64_t, std::uint64_t>, std::size_t> numbers_;
  std::vector<StepLoad> sums_;
  std::vector<std::int64_t> counts_;
  std::vector<Step> steps_;
};

ModelDemand demand_of(const EngineSettings& settings, const DeviceProfile& profile, const Catalogue& policies) {
  const EngineOptions& options = settings.options;
  WiredPolicies wired(policies, {.quant = settings.policies.quant, .drafter = settings.policies.drafter});
  for (const Parameter& parameter : wired.wiring.parameters.all()) {
    if (options.settings.contains(parameter.key())) parameter.set(options.settings.at(parameter.key()));
  }
  CodecTable codecs;
  wired.quant.choose(codecs);
  Model model = open_model_shape(settings.model);
  if (!options.quantization.empty()) model = with_quantization(model, options.quantization);
  if (std::ranges::any_of(wired.wiring.drafters, &Wiring::Drafter::uses_mtp)) model = with_mtp(model);
  return ModelDemand::of(model.shape, codecs, options.parallelism(), options.weight_memory,
                         profile.workspace.vision_weights);
}

}  // namespace

Figures simulate(const MeasuredRun& run, const DeviceProfile& profile, const Catalogue& policies) {
  return figures_of(run_under(run, profile, policies).metrics);
}

RunSketch::RunSketch(const MeasuredRun& run, const DeviceProfile& profile, const Catalogue& policies) {
  StepKinds steps;
  const BenchRun made = run_under(run, profile, policies, [&](const StepReport& report) { steps.add(report); });
  const EngineInfo& engine = made.result.engine;
  const Metrics& metrics = made.metrics;
  demand_ = demand_of(run.settings.engine, profile, policies);
  is_async_ = engine.runtime.async_scheduling;
  graph_tokens_ = engine.profile->host.graph_tokens;
  mean_prompt_ = static_cast<double>(metrics.total_input_tokens) / static_cast<double>(metrics.completed);
  kinds_ = steps.weigh(made, Duration{front_end_time(profile, mean_prompt_)});
  simulated_ = figures_of(metrics);
  times_ = {metrics.duration, metrics.ttft.mean(), metrics.tpot.mean()};
  std::ranges::transform(times_, modelled_times(*engine.profile), other_times_.begin(), std::minus{});

  const EngineOptions& options = run.settings.engine.options;
  largest_step_ = {engine.max_num_batched_tokens, std::min(engine.max_num_seqs, engine.max_num_batched_tokens),
                   engine.draft_tokens > 0};
  utilization_ = options.gpu_memory_utilization;
  pool_ = static_cast<double>(engine.cache_memory);
  const bool pool_binds = metrics.preemptions > 0 || metrics.waits[Obstacle::memory] > Duration{};
  if (!pool_binds || options.cache_memory || options.num_blocks) return;
  constexpr double shrinkage = 0.85;
  try {
    const Figures smaller =
        figures_of(run_under(run, profile, policies, {}, static_cast<Bytes>(shrinkage * pool_)).metrics);
    std::ranges::transform(smaller, simulated_, pool_elasticity_.begin(), [](double now, double before) {
      return before > 0 ? std::log(now / before) / std::log(shrinkage) : 0;
    });
  } catch (const InputError&) {
    pool_elasticity_ = {};  // It barely holds one request, and serves one at a time whatever its size.
  }
}

Figures RunSketch::modelled_times(const DeviceProfile& profile) const {
  const CostModel costs(profile, demand_);
  Figures times{};
  times[ttft_figure] = front_end_time(profile, mean_prompt_);
  for (const Kind& kind : kinds_) {
    const double time = seconds(costs.cost(kind.load).total());
    for (std::size_t figure = 0; figure < times.size(); ++figure) {
      times[figure] += kind.weights[figure] * time;
    }
  }
  return times;
}

Figures RunSketch::predict(DeviceProfile& profile) const {
  profile.async_scheduling = is_async_;
  profile.host.graph_tokens = graph_tokens_;
  constexpr double farthest = 4;  // Beyond this factor a sketch says nothing, and must only stay positive.
  const double pool = std::clamp(
      static_cast<double>(pool_memory(profile, demand_, largest_step_, utilization_)) / pool_, 1 / farthest, farthest);
  Figures figures = modelled_times(profile);
  for (std::size_t figure = 0; figure < figures.size(); ++figure) {
    const double slowness =
        std::max((other_times_[figure] + figures[figure]) / times_[figure], 1 / (farthest * farthest));
    figures[figure] = simulated_[figure] * (figure == throughput_figure ? 1 / slowness : slowness);
    if (pool_elasticity_[figure] != 0) figures[figure] *= std::pow(pool, pool_elasticity_[figure]);
  }
  return figures;
}

}  // namespace serve::detail
