#include "tools/plan/judge.hpp"

#include <algorithm>
#include <cmath>

#include "src/results/tables.hpp"
#include "tools/run/bench.hpp"
#include "tools/run/makers.hpp"

namespace serve::detail::planning {
namespace {

// A shorter run says too little of a tail, or ends before a queue has grown.
constexpr std::int64_t least_jobs = 2000;
constexpr Duration least_span{300};
constexpr double least_lifetimes = 20;
constexpr int most_doublings = 4;

struct TooManyMisses : std::exception {};

Duration span_of(const Workload& workload) { return std::ranges::max(workload.arrivals, {}, &Arrival::at).at; }

std::int64_t jobs_in(const BenchSettings& settings, const Workload& workload) {
  const WorkloadOptions& load = settings.workload;
  if (load.num_prompts) return *load.num_prompts;
  return std::ranges::count_if(workload.arrivals, [](const Arrival& arrival) { return !arrival.after; });
}

void lengthen(BenchSettings& settings, std::int64_t jobs) {
  settings.workload.num_prompts = jobs;
  settings.workload.trace.repeat = !settings.workload.trace.source.empty();
}

}  // namespace

Judge::Judge(BenchSettings settings, double attainment, const Catalogue& policies, const Progress& progress)
    : settings_(std::move(settings)),
      attainment_(attainment),
      policies_(policies),
      model_(open_model_shape(settings_.engine.model, progress)) {
  Workload workload = bench_workload(settings_, progress);
  if (workload.max_concurrency > 0 || settings_.workload.streams > 0 || span_of(workload) == Duration{}) {
    throw InputError(
        "a plan needs requests that come whatever the fleet does: give a finite --request-rate, or a trace with times");
  }
  if (std::min(settings_.goodput_itl, settings_.goodput_jct) < forever) {
    throw InputError("a plan takes targets for ttft, tpot and e2el; a study's [capacity] takes itl and jct too");
  }
  const auto is_set = [](const Slo& slo) { return std::min({slo.ttft, slo.tpot, slo.e2el}) < forever; };
  if (!is_set(settings_.goodput) &&
      std::ranges::none_of(workload.arrivals, [&](const Arrival& one) { return is_set(one.request.labels.slo); })) {
    throw InputError("a plan needs targets, as in --goodput ttft:2000 tpot:50");
  }
  const auto jobs = static_cast<double>(jobs_in(settings_, workload));
  const double factor =
      std::max(least_jobs / static_cast<double>(workload.arrivals.size()), least_span / span_of(workload));
  if (factor > 1) {
    lengthen(settings_, std::llround(std::min<double>(std::ceil(factor * jobs), max_workload_requests)));
    workload = bench_workload(settings_, progress);
  }
  prompts_alone_ = loads_.emplace_back(std::move(workload));
  for (Arrival& arrival : prompts_alone_.arrivals) {
    arrival.request.output_length = 1;
    arrival.request.labels.slo = {.ttft = arrival.request.labels.slo.ttft};
  }
}

Duration Judge::span() const { return span_of(workload()); }

const Workload& Judge::doubled(int times) const {
  const std::lock_guard lock(mutex_);
  while (std::ssize(loads_) <= times) {
    BenchSettings longer = settings_;
    lengthen(longer, jobs_in(settings_, loads_.front()) << loads_.size());
    loads_.push_back(bench_workload(longer));
  }
  return loads_[times];
}

std::string Judge::reason_against(const Machine& machine, const std::vector<Limits>& limits) const {
  Workload longest{.must_fit = true};
  const auto length = [](const Arrival& one) {
    return one.request.prompt.size() + std::min(one.request.max_tokens, one.request.output_length.value_or(all_tokens));
  };
  longest.add(std::ranges::max(workload().arrivals, {}, length).request);
  std::string reason;
  for (const Limits& some : limits) {
    const BenchSettings own = with_deployment(settings_, {.decode = {machine}, .limits = some});
    const EngineMaker make = maker_of(own, policies_);
    try {
      make(model_, own.engine.options)->run(longest, {});
      return {};
    } catch (const InputError& error) {
      reason = error.what();
    }
  }
  return reason;
}

std::optional<Finding> Judge::median_request_alone(const Machine& machine, const std::vector<Limits>& limits) const {
  std::vector<Arrival> arrivals = workload().arrivals;
  const auto median = arrivals.begin() + std::ssize(arrivals) / 2;
  std::ranges::nth_element(arrivals, median, {}, [](const Arrival& one) { return one.request.prompt.size(); });
  median->request.labels.slo = {};
  Workload alone;
  alone.add(median->request);
  for (const Limits& some : limits) {
    if (Trial trial = play({.decode = {machine}, .limits = some}, alone, {}); trial.finding) return trial.finding;
  }
  return std::nullopt;
}

Judge::Trial Judge::play(const Deployment& deployment, const Workload& workload, const Slo& targets) const try {
  ++runs_;
  const BenchSettings own = with_deployment(settings_, deployment);
  const auto count = static_cast<double>(workload.arrivals.size());
  double misses = 0;
  const Result result =
      maker_of(own, policies_)(model_, own.engine.options)->run(workload, [&](const StepReport& report) {
        for (const Outcome& outcome : report.ended) {
          misses += meets_targets(outcome, targets, workload.arrivals[number(outcome.id)].request.labels.slo) ? 0 : 1;
          if (!outcome.completed() || outcome.truncated || (count - misses) / count < attainment_)
            throw TooManyMisses();
        }
      });
  if (offered_load(own.workload, workload, result).overloaded) return {};
  const Metrics metrics = measure(result, workload);
  return {
      Finding{deployment, (count - misses) / count, metrics.ttft.percentile(100 * attainment_),
              metrics.tpot.percentile(100 * attainment_), metrics.output_throughput(), accuracy_summary(result.engine)},
      seconds(span_of(workload)) < least_lifetimes * metrics.e2el.mean()};
} catch (const TooManyMisses&) {
  return {};
} catch (const InputError&) {
  return {};  // Its limits leave no room for the load, or its roles disagree on the block size.
}

std::optional<Finding> Judge::examine(const Deployment& deployment) const {
  for (int times = 0; times <= most_doublings; ++times) {
    Trial trial = play(deployment, doubled(times), settings_.goodput);
    if (trial.finding) trial.finding->jobs = jobs_in(settings_, workload()) << times;
    if (!trial.is_too_short) return trial.finding;
  }
  return std::nullopt;
}

/// A turn that waits for an answer would come sooner with no answer to wait for, so such a load gives no bound.
std::optional<Finding> Judge::examine_prefill(const Deployment& deployment) const {
  if (std::ranges::any_of(prompts_alone_.arrivals, [](const Arrival& one) { return one.after.has_value(); }))
    return Finding{deployment};
  return play(deployment, prompts_alone_, {.ttft = settings_.goodput.ttft}).finding;
}

}  // namespace serve::detail::planning
