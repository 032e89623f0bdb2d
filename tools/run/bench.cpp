#include "tools/run/bench.hpp"

#include <algorithm>

#include <fmt/format.h>

namespace serve::detail {
namespace {

Tokens output_length_of(const Submission& request) {
  return std::min(request.max_tokens, request.output_length.value_or(all_tokens));
}

/// Progress in tokens: a prompt counts as far as it has ever been computed, and then each generated token.
class TokenProgress {
 public:
  TokenProgress(const Workload& workload, const Progress& progress)
      : workload_(&workload), progress_(&progress), reached_(workload.arrivals.size()) {
    for (const Arrival& arrival : workload.arrivals) {
      total_ += length(arrival.request);
    }
  }

  void operator()(const StepReport& report) {
    for (const Work& work : report.batch) {
      reach(work.request, work.start + work.count - work.drafts);
    }
    for (const Outcome& outcome : report.ended) {
      reach(outcome.id, length(workload_->arrivals[number(outcome.id)].request));
    }
    (*progress_)("serving", done_, total_);
  }

 private:
  static Tokens length(const Submission& request) { return request.prompt.size() + output_length_of(request); }

  void reach(RequestId id, Tokens position) {
    Tokens& reached = reached_[number(id)];
    done_ += std::max<Tokens>(0, position - reached);
    reached = std::max(reached, position);
  }

  const Workload* workload_;
  const Progress* progress_;
  std::vector<Tokens> reached_;
  Tokens done_ = 0;
  Tokens total_ = 0;
};

/// Work that was not done is in no latency and no rate, which then flatter the run.
void note_undone_work(BenchRun& run) {
  const std::vector<RequestRecord>& requests = run.result.requests;
  std::vector<std::string>& notes = run.workload.notes;
  if (const auto first = std::ranges::find_if_not(requests, &Outcome::completed); first != requests.end()) {
    notes.push_back(fmt::format("{} of {} requests failed. Request {} was {}: {}", run.metrics.failed, requests.size(),
                                number(first->id), name_of(first->ending), first->reason));
  }
  const auto by_limit = std::ranges::count_if(requests, [&](const RequestRecord& request) {
    return request.truncated && request.generated == run.workload.arrivals[number(request.id)].request.max_tokens;
  });
  if (by_limit > 0)
    notes.push_back(fmt::format("the output limit cut {} of {} outputs short", by_limit, requests.size()));
  if (run.metrics.truncated == by_limit) return;
  notes.push_back(fmt::format("--max-model-len {} cut {} of {} outputs short", run.result.engine.max_model_len,
                              run.metrics.truncated - by_limit, requests.size()));
}

/// Requests that start together tend to end together, and the time between two endings then says nothing of a rate.
void check_warm_up_suits(const BenchSettings& settings, const Workload& workload) {
  const double kept = 1 - settings.warm_up - settings.drain;
  if (kept <= 0) throw InputError("--warm-up and --drain leave no request to measure");
  if (kept == 1) return;
  constexpr int least_waves = 10;
  const std::vector<Arrival>& arrivals = workload.arrivals;
  const Duration first = std::ranges::min_element(arrivals, {}, &Arrival::at)->at;
  std::int64_t together =
      std::ranges::count_if(arrivals, [&](const Arrival& arrival) { return !arrival.after && arrival.at == first; });
  if (workload.max_concurrency > 0) together = std::min<std::int64_t>(together, workload.max_concurrency);
  if (together == 1 || kept * static_cast<double>(arrivals.size()) >= static_cast<double>(least_waves * together))
    return;
  throw InputError(fmt::format(
      "--warm-up and --drain need a steady load, and {} of these {} requests start together: give --request-rate, or "
      "measure at least {} times as many as --max-concurrency",
      together, arrivals.size(), least_waves));
}

}  // namespace

StepObserver token_progress(const Workload& workload, const Progress& progress) {
  return progress ? TokenProgress(workload, progress) : StepObserver{};
}

Workload bench_workload(const BenchSettings& settings, const Progress& progress) {
  WorkloadOptions options = settings.workload;
  options.seed = settings.engine.options.seed;
  Workload workload = make_workload(options, progress);
  check_warm_up_suits(settings, workload);
  return workload;
}

BenchRun run_bench(const BenchSettings& settings, Workload workload, const EngineMaker& make_engine,
                   const Progress& progress, const StepObserver& observer) {
  EngineOptions options = settings.engine.options;
  options.progress = progress;
  BenchRun run{.workload = std::move(workload)};
  const Model model = model_for(settings.engine, make_engine, progress);
  const std::unique_ptr<AnyEngine> engine = make_engine(model, options);
  const StepObserver show_progress = token_progress(run.workload, progress);
  run.result = engine->run(run.workload, [&](const StepReport& report) {
    if (observer) observer(report);
    if (show_progress) show_progress(report);
  });
  run.metrics = measure(run.result, run.workload, settings.metric_options());
  run.bottleneck = bottleneck(run.result, run.metrics);
  run.offered = offered_load(settings.workload, run.workload, run.result);
  if (run.offered.overloaded) {
    run.bottleneck += " The queue kept growing, so these latencies depend on the length of the run.";
  }
  note_undone_work(run);
  return run;
}

}  // namespace serve::detail
