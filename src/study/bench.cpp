#include "src/study/bench.hpp"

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

/// A trace's long outputs would otherwise shrink unseen, and the load with them.
void note_cut_outputs(BenchRun& run) {
  std::int64_t cut = 0;
  for (const RequestRecord& record : run.result.requests) {
    const Submission& request = run.workload.arrivals[number(record.id)].request;
    cut += record.ending == Ending::length && record.generated < output_length_of(request) ? 1 : 0;
  }
  if (cut == 0) return;
  run.workload.notes.push_back(fmt::format("--max-model-len {} cut {} of {} outputs short",
                                           run.result.engine.max_model_len, cut, run.result.requests.size()));
}

}  // namespace

StepObserver token_progress(const Workload& workload, const Progress& progress) {
  return progress ? TokenProgress(workload, progress) : StepObserver{};
}

Workload bench_workload(const BenchSettings& settings, const Progress& progress) {
  WorkloadOptions options = settings.workload;
  options.seed = settings.engine.options.seed;
  return make_workload(options, progress);
}

BenchRun run_bench(const BenchSettings& settings, Workload workload, const EngineMaker& make_engine,
                   const Progress& progress, const StepObserver& observer) {
  EngineOptions options = settings.engine.options;
  options.progress = progress;
  BenchRun run{.workload = std::move(workload)};
  const Model model = model_for(settings.engine, progress);
  const std::unique_ptr<AnyEngine> engine = make_engine(model, options);
  const StepObserver show_progress = token_progress(run.workload, progress);
  run.result = engine->run(run.workload, [&](const StepReport& report) {
    if (observer) observer(report);
    if (show_progress) show_progress(report);
  });
  run.metrics = measure(run.result, run.workload, {.goodput = settings.goodput});
  note_cut_outputs(run);
  return run;
}

}  // namespace serve::detail
