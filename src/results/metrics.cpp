#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <unordered_map>

#include <boost/sort/pdqsort/pdqsort.hpp>

#include <serve/core/error.hpp>
#include <serve/core/random.hpp>
#include <serve/study/distribution.hpp>
#include <serve/study/metrics.hpp>

#include "src/results/meter.hpp"

namespace serve {

Distribution::Distribution(std::vector<Entry> entries) : entries_(std::move(entries)) {
  std::erase_if(entries_, [](const Entry& entry) { return entry.count == 0; });
  if (entries_.empty()) return;
  if (!std::ranges::is_sorted(entries_, {}, &Entry::value)) std::ranges::sort(entries_, {}, &Entry::value);

  double total = 0;
  double sum = 0;
  for (const auto& [value, count] : entries_) {
    total += count;
    sum += value * count;
  }
  mean_ = sum / total;

  double squares = 0;
  std::int64_t running = 0;
  for (auto& [value, count] : entries_) {
    squares += (value - mean_) * (value - mean_) * count;
    running += count;
    count = running;
  }
  standard_deviation_ = std::sqrt(squares / total);
}

double Distribution::percentile(double percent) const {
  if (entries_.empty()) return 0;
  const double rank = std::clamp(percent, 0.0, 100.0) / 100 * static_cast<double>(count() - 1);
  const double below = std::floor(rank);
  return std::lerp(at_rank(std::llround(below)), at_rank(std::llround(std::ceil(rank))), rank - below);
}

double Distribution::at_rank(std::int64_t rank) const {
  return std::ranges::upper_bound(entries_, rank, {}, &Entry::count)->value;
}

namespace {

using Entries = std::vector<Distribution::Entry>;
using Records = std::vector<const RequestRecord*>;

Duration tpot_of(const Outcome& request) {
  return request.generated > 1 ? (request.end - request.first_token) / (request.generated - 1) : Duration{};
}

Slo stricter(const Slo& a, const Slo& b) {
  return {std::min(a.ttft, b.ttft), std::min(a.tpot, b.tpot), std::min(a.e2el, b.e2el)};
}

bool meets(const Outcome& request, const Slo& slo) {
  return request.first_token - request.arrival <= slo.ttft && tpot_of(request) <= slo.tpot &&
         request.end - request.arrival <= slo.e2el;
}

/// Calls `visit(step, count)`, by rising step, for each that lies in any of the requests' runs of tokens, with the
/// number of those. The first `skip` steps of each run are left out.
void for_each_step(const Records& requests, std::size_t steps, int skip, const auto& visit) {
  std::vector<std::pair<std::int64_t, std::int64_t>> changes;
  for (const RequestRecord* request : requests) {
    for (const StepRun& run : request->token_steps) {
      if (run.count > skip) changes.insert(changes.end(), {{run.first + skip, +1}, {run.first + run.count, -1}});
    }
  }
  if (changes.size() < steps / 8) {
    std::ranges::sort(changes);
  } else {  // Adding them up by step is then quicker.
    std::vector<std::pair<std::int64_t, std::int64_t>> by_step(steps + 1);
    for (const auto& [step, change] : changes) {
      by_step[step] = {step, by_step[step].second + change};
    }
    std::erase_if(by_step, [](const auto& sum) { return sum.second == 0; });
    changes = std::move(by_step);
  }

  std::int64_t step = 0;
  std::int64_t count = 0;
  for (const auto& [next, change] : changes) {
    for (; count > 0 && step < next; ++step) {
      visit(step, count);
    }
    step = next;
    count += change;
  }
}

}  // namespace

namespace detail {

std::map<std::int64_t, Job> jobs_of(const Result& result, const Workload& workload,
                                    std::span<const std::size_t> requests) {
  std::map<std::int64_t, Job> jobs;
  for (const std::size_t i : requests) {
    const std::optional<std::int64_t>& conversation = workload.arrivals[i].request.labels.conversation;
    if (!conversation) continue;
    const RequestRecord& turn = result.requests[i];
    Job& job = jobs[*conversation];
    if (turn.arrival < job.start) job.first = i;
    job.start = std::min(job.start, turn.arrival);
    job.end = std::max(job.end, turn.completed() ? turn.end : never);
    ++job.requests;
    job.prompt_tokens += turn.prompt_length;
    job.generated += turn.generated;
    job.prefix_hit_tokens += turn.prefix_hit_tokens;
    job.preemptions += turn.preemptions;
  }
  return jobs;
}

std::map<std::int64_t, Job> jobs_of(const Result& result, const Workload& workload) {
  std::vector<std::size_t> all(result.requests.size());
  std::iota(all.begin(), all.end(), 0);
  return jobs_of(result, workload, all);
}

Meter::Meter(const Result& result, const Workload& workload, const MetricOptions& options)
    : result_(result),
      workload_(workload),
      goodput_(options.goodput),
      itl_target_(options.goodput_itl),
      jct_target_(options.goodput_jct),
      duration_(seconds(result.end - result.start)),
      counts_(result.requests.size(), true),
      gap_before_(result.step_ends.size()) {
  if (result.requests.size() != workload.arrivals.size()) throw InputError("the result is not that of this workload");
  if (options.warm_up != 0 || options.drain != 0) leave_out_ends(options.warm_up, options.drain);
  if (jct_target_ < forever) whole_jobs_ = jobs_of(result, workload);

  std::vector<std::pair<double, std::size_t>> gaps;
  for (std::size_t step = 1; step < result.step_ends.size(); ++step) {
    gaps.emplace_back(seconds(result.step_ends[step] - result.step_ends[step - 1]), step);
  }
  boost::sort::pdqsort_branchless(gaps.begin(), gaps.end(), [](auto& a, auto& b) { return a.first < b.first; });
  for (const auto& [gap, step] : gaps) {
    if (gaps_.empty() || gaps_.back() != gap) gaps_.push_back(gap);
    gap_before_[step] = gaps_.size() - 1;
  }
  tally_.resize(gaps_.size());
}

void Meter::leave_out_ends(double warm_up, double drain) {
  const std::vector<RequestRecord>& requests = result_.requests;
  const auto share = [&](double part) { return std::llround(part * static_cast<double>(requests.size())); };
  const std::int64_t first = share(warm_up);
  const std::int64_t end = std::ssize(requests) - share(drain);
  if (first < 0 || end > std::ssize(requests) || first >= end)
    throw InputError("--warm-up and --drain leave no request to measure");

  std::vector<std::size_t> order(requests.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t request) { return requests[request].arrival; });
  for (std::int64_t place = 0; place < std::ssize(order); ++place) {
    counts_[order[place]] = place >= first && place < end;
  }
  std::ranges::sort(order, {}, [&](std::size_t request) { return requests[request].end; });
  duration_ = seconds(requests[order[end - 1]].end - (first > 0 ? requests[order[first - 1]].end : result_.start));
}

Metrics Meter::measure(std::span<const std::size_t> requests) {
  Metrics metrics{.duration = duration_};
  Records completed;
  std::int64_t good = 0;
  bool any_target = false;

  for (const std::size_t i : requests) {
    const Labels& labels = workload_.arrivals[i].request.labels;
    const RequestRecord& request = result_.requests[i];
    metrics.failed += request.completed() ? 0 : 1;
    metrics.truncated += request.truncated ? 1 : 0;
    metrics.output_digest = random_bits(metrics.output_digest, request.digest);
    if (!counts_[i]) continue;

    metrics.preemptions += request.preemptions;
    metrics.recomputed_tokens += request.recomputed_tokens;
    metrics.prefix_hit_tokens += request.prefix_hit_tokens;
    metrics.hit_tokens += request.hit_tokens;
    const Slo slo = stricter(goodput_, labels.slo);
    any_target = any_target || std::min({slo.ttft, slo.tpot, slo.e2el, itl_target_, jct_target_}) < forever;
    if (!request.completed()) continue;
    completed.push_back(&request);
    good += meets(request, slo) && meets_itl_and_jct(request, labels) ? 1 : 0;
  }

  measure_completed(completed, metrics);
  Entries job_times;
  Entries times_a_token;
  for (const auto& [conversation, job] : jobs_of(result_, workload_, requests)) {
    if (!counts_[job.first] || job.end == never) continue;
    job_times.push_back({seconds(job.end - job.start)});
    times_a_token.push_back({job_times.back().value / static_cast<double>(job.generated)});
  }
  metrics.jct = Distribution(std::move(job_times));
  metrics.job_normalized = Distribution(std::move(times_a_token));
  if (any_target) metrics.good = good;
  return metrics;
}

bool Meter::meets_itl_and_jct(const RequestRecord& request, const Labels& labels) const {
  if (jct_target_ < forever) {
    const Job job =
        labels.conversation ? whole_jobs_.at(*labels.conversation) : Job{.start = request.arrival, .end = request.end};
    if (job.end - job.start > jct_target_) return false;
  }
  if (itl_target_ == forever) return true;
  const std::vector<Time> times = result_.token_times(request);
  return std::ranges::adjacent_find(times, [&](Time before, Time after) { return after - before > itl_target_; }) ==
         times.end();
}

void Meter::measure_completed(const Records& requests, Metrics& metrics) {
  Entries ttfts;
  Entries tpots;
  Entries e2els;
  Entries normalized;
  for (const RequestRecord* request : requests) {
    metrics.total_input_tokens += request->prompt_length;
    metrics.total_output_tokens += request->generated;
    ttfts.push_back({seconds(request->first_token - request->arrival)});
    e2els.push_back({seconds(request->end - request->arrival)});
    normalized.push_back({e2els.back().value / static_cast<double>(request->generated)});
    if (request->generated > 1) tpots.push_back({seconds(tpot_of(*request))});
    for (int kind = 0; kind < Waits::kinds; ++kind) {
      metrics.waits.parts[kind] += request->waits.parts[kind];
    }
  }
  metrics.completed = std::ssize(requests);
  metrics.ttft = Distribution(std::move(ttfts));
  metrics.tpot = Distribution(std::move(tpots));
  metrics.e2el = Distribution(std::move(e2els));
  metrics.normalized = Distribution(std::move(normalized));
  metrics.itl = token_gaps(requests);
  measure_peaks(requests, metrics);
}

Distribution Meter::token_gaps(const Records& requests) {
  std::vector<std::size_t> places;
  for_each_step(requests, result_.step_ends.size(), 1, [&](std::int64_t step, std::int64_t count) {
    if (std::exchange(tally_[gap_before_[step]], tally_[gap_before_[step]] + count) == 0)
      places.push_back(gap_before_[step]);
  });
  boost::sort::pdqsort_branchless(places.begin(), places.end());
  Entries gaps;
  gaps.reserve(places.size());
  for (const std::size_t place : places) {
    gaps.push_back({gaps_[place], std::exchange(tally_[place], 0)});
  }

  const std::vector<Time>& ends = result_.step_ends;
  std::unordered_map<double, std::int64_t> pauses;  // A step that stalls one request stalls many.
  for (const RequestRecord* request : requests) {
    const std::vector<StepRun>& runs = request->token_steps;
    for (std::size_t i = 1; i < runs.size(); ++i) {
      // A step's tokens reach a client together, and vLLM's counts one gap for them.
      const std::int64_t before = runs[i - 1].first + runs[i - 1].count - 1;
      if (runs[i].first != before) ++pauses[seconds(ends[runs[i].first] - ends[before])];
    }
  }
  const std::int64_t in_order = std::ssize(gaps);
  for (const auto& [pause, count] : pauses) {
    gaps.push_back({pause, count});
  }
  std::ranges::sort(gaps.begin() + in_order, gaps.end(), {}, &Distribution::Entry::value);
  std::ranges::inplace_merge(gaps, gaps.begin() + in_order, {}, &Distribution::Entry::value);
  return Distribution(std::move(gaps));
}

void Meter::measure_peaks(const Records& requests, Metrics& metrics) const {
  if (requests.empty()) return;
  const Time origin = std::ranges::min(requests, {}, &RequestRecord::arrival)->arrival;
  const auto second_of = [&](Time time) { return std::floor(seconds(time - origin)); };

  std::unordered_map<double, Tokens> by_second;  // Each replica's steps pass through the seconds again.
  double second = 0;
  Tokens* in_second = &by_second[second];
  for_each_step(requests, result_.step_ends.size(), 0, [&](std::int64_t step, Tokens tokens) {
    if (const double now = second_of(result_.step_ends[step]); std::exchange(second, now) != now)
      in_second = &by_second[now];
    *in_second += tokens;
    metrics.max_output_tokens_per_s = std::max(metrics.max_output_tokens_per_s, *in_second);
  });

  std::map<double, std::int64_t> changes;
  for (const RequestRecord* request : requests) {
    ++changes[second_of(request->arrival)];
    --changes[second_of(request->end) + 1];
  }
  std::int64_t in_flight = 0;
  for (const auto& [when, change] : changes) {
    in_flight += change;
    metrics.max_concurrent_requests = std::max(metrics.max_concurrent_requests, in_flight);
  }
}

}  // namespace detail

bool meets_targets(const Outcome& request, const Slo& for_all, const Slo& own) {
  return request.completed() && meets(request, stricter(for_all, own));
}

Metrics measure(const Result& result, const Workload& workload, const MetricOptions& options) {
  std::vector<std::size_t> included;
  for (std::size_t i = 0; i < workload.arrivals.size(); ++i) {
    if (!options.include || options.include(workload.arrivals[i].request)) included.push_back(i);
  }
  return detail::Meter(result, workload, options).measure(included);
}

}  // namespace serve
