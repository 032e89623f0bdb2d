// Metrics for a terminal.

#include "src/results/tables.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <serve/sim/accuracy.hpp>
#include <serve/study/metrics.hpp>

#include "src/support/words.hpp"

namespace serve::detail {
namespace {

double share_of(std::int64_t part, std::int64_t whole) { return whole > 0 ? static_cast<double>(part) / whole : 0; }

std::int64_t over_positions(const std::vector<std::int64_t>& counts) {
  return std::reduce(counts.begin(), counts.end());
}

std::vector<double> by_position(const std::vector<std::int64_t>& counts, std::int64_t whole, Tokens positions) {
  std::vector<double> shares(positions);
  for (Tokens i = 0; i < std::min(positions, std::ssize(counts)); ++i) {
    shares[i] = share_of(counts[i], whole);
  }
  return shares;
}

}  // namespace

BusiestLink busiest_link(const Result& result) {
  BusiestLink busiest;
  for (int id = 0; const ReplicaRecord& replica : result.replicas) {
    for (const auto& [way, busy] : {std::pair{"out of", replica.sending}, {"into", replica.receiving}}) {
      const double share = busy > Duration{} ? std::min(1.0, busy / (result.end - result.start)) : 0;
      if (share > busiest.share) busiest = {fmt::format("{} replica {}", way, id), share};
    }
    ++id;
  }
  return busiest;
}

std::string accuracy_summary(const EngineInfo& engine) {
  const std::string decode = accuracy_of(engine).summary;
  const std::string prefill = engine.fleet ? accuracy_of(engine.fleet->groups.front().engine).summary : decode;
  return prefill == decode ? decode : fmt::format("for prefill, {}; for decode, {}", prefill, decode);
}

nlohmann::ordered_json draft_keys(const DraftTotals& totals, Tokens positions) {
  const std::int64_t verified = over_positions(totals.verified);
  const std::int64_t accepted = over_positions(totals.accepted);
  return {{"spec_decode_acceptance_rate", 100 * share_of(accepted, verified)},
          {"spec_decode_acceptance_length", 1 + share_of(accepted, totals.drafts())},
          {"spec_decode_num_drafts", totals.drafts()},
          {"spec_decode_draft_tokens", verified},
          {"spec_decode_accepted_tokens", accepted},
          {"spec_decode_per_position_acceptance_rates", by_position(totals.accepted, totals.drafts(), positions)},
          {"spec_decode_per_position_draft_rates", by_position(totals.verified, totals.decodes, positions)}};
}

std::string describe_drafts(const DraftTotals& totals, Tokens positions) {
  return fmt::format("{} of {} draft tokens accepted: --draft-rate {:.3f} --acceptance {:.3f}",
                     over_positions(totals.accepted), over_positions(totals.verified),
                     share_of(totals.drafts(), totals.decodes),
                     fmt::join(by_position(totals.accepted, totals.drafts(), positions), ","));
}

}  // namespace serve::detail

namespace serve {
namespace {

using detail::format_size;

std::string line(std::string_view label, std::string_view text) { return fmt::format("{:<12}{}\n", label, text); }

std::string describe_engine(const EngineInfo& engine) {
  const BackendInfo& backend = engine.backend;
  const std::vector<std::string> notes = detail::caveats(engine);
  std::string text = line("Engine", fmt::format("{}, {}, {}", engine.scheduler, engine.cache, engine.quant));
  if (engine.draft_tokens > 0)
    text += line("Drafter", fmt::format("{}, up to {} tokens", engine.drafter, engine.draft_tokens));
  text += line("Model", fmt::format("{}, {} of weights", engine.model, format_size(engine.footprint.weights)));
  std::string device = backend.name;
  if (backend.device_memory) {
    device += fmt::format(" on {}: {} activations, {}, {}batch-invariant", backend.device, backend.activations,
                          backend.graphs ? "graphs" : "no graphs", backend.batch_invariant ? "" : "not ");
  } else if (backend.has_tensors) {
    device += fmt::format(" on {}: {} thread{}, {}{}{} activations", backend.device, backend.threads,
                          backend.threads == 1 ? "" : "s", backend.instruction_set,
                          backend.instruction_set.empty() ? "" : ", ", backend.activations);
  }
  if (const Parallelism& spread = engine.parallelism; spread.gpus > 1) {
    device += fmt::format(" on {} GPUs, tensor{} parallel; the pool is one GPU's", spread.gpus,
                          spread.experts ? " and expert" : "");
  }
  text += line("Back end", device);
  if (!notes.empty()) text += line("Note", fmt::format("{}", fmt::join(notes, "; ")));
  if (!backend.has_tensors) text += line("Accuracy", detail::accuracy_summary(engine));
  return text;
}

std::string describe_rates(const Metrics& metrics) {
  const std::string truncated = metrics.truncated > 0 ? fmt::format(", {} of them truncated,", metrics.truncated) : "";
  std::string text = line("Requests", fmt::format("{} completed{} and {} failed in {:.2f} s", metrics.completed,
                                                  truncated, metrics.failed, metrics.duration));
  text += line("Tokens", fmt::format("{} in, {} out", metrics.total_input_tokens, metrics.total_output_tokens));
  text += line("Throughput",
               fmt::format("{:.3f} req/s, {:.1f} output tok/s, {:.1f} total tok/s", metrics.request_throughput(),
                           metrics.output_throughput(), metrics.total_token_throughput()));
  if (metrics.good) {
    text += line("Goodput",
                 fmt::format("{:.3f} req/s; {} of {} requests met their targets", metrics.per_second(*metrics.good),
                             *metrics.good, metrics.completed + metrics.failed));
  }
  return text;
}

std::string describe_latencies(const Metrics& metrics) {
  std::string text = line("ms", fmt::format("{:>12}{:>12}{:>12}{:>12}", "mean", "median", "p99", "max"));
  const auto add = [&](std::string_view name, const Distribution& sample) {
    if (sample.count() == 0) return;
    text += line(name, fmt::format("{:12.1f}{:12.1f}{:12.1f}{:12.1f}", 1e3 * sample.mean(), 1e3 * sample.median(),
                                   1e3 * sample.percentile(99), 1e3 * sample.max()));
  };
  add("TTFT", metrics.ttft);
  add("TPOT", metrics.tpot);
  add("ITL", metrics.itl);
  add("End to end", metrics.e2el);
  add("Whole job", metrics.jct);
  return text;
}

std::string describe_tiers(const Result& result, const Metrics& metrics) {
  const EngineInfo& engine = result.engine;
  const TierTraffic& traffic = result.totals.traffic;
  std::string text =
      line("Tiers", fmt::format("{}; {} tokens swapped out", engine.tier_policy, traffic.swapped_out_tokens));
  const auto describe = [&](const char* label, Tier tier, Route down, Route up) {
    if (engine.tiers[tier].capacity == 0) return;
    text += line(label,
                 fmt::format("{} tokens reused; at most {} of {}; {} written in {:.2f} s, {} read in {:.2f} s",
                             metrics.hit_tokens[tier], format_size(result.totals.peak_tier_bytes[tier]),
                             format_size(engine.tiers[tier].capacity), format_size(traffic.bytes[down]),
                             seconds(traffic.busy[down]), format_size(traffic.bytes[up]), seconds(traffic.busy[up])));
  };
  describe("Host", Tier::host, Route::device_to_host, Route::host_to_device);
  describe("Disk", Tier::disk, Route::host_to_disk, Route::disk_to_host);
  return text;
}

std::string describe_fleet(const Result& result, const FleetInfo& fleet) {
  std::string text = line("Router", fmt::format("{}, with {}", fleet.router, fleet.sight));
  for (const auto& [role, count, engine] : fleet.groups) {
    std::vector<double> busy;
    for (const ReplicaRecord& replica : result.replicas) {
      const Duration up = std::min(replica.stopped, result.end) - std::max(replica.ready, result.start);
      if (replica.role == role && up > Duration{}) busy.push_back(std::min(100.0, 100 * (replica.busy / up)));
    }
    if (busy.empty()) continue;
    std::string number_of = std::to_string(count);
    const auto started = std::ranges::count(result.replicas, role, &ReplicaRecord::role);
    if (!fleet.autoscaler.empty())
      number_of += fmt::format(" at first and {} in all, by {}", started, fleet.autoscaler);
    if (started > std::ssize(busy)) number_of += fmt::format(", of which {} never served", started - std::ssize(busy));
    text += line(std::array{"Replicas", "Prefill", "Decode"}.at(number(role)),
                 fmt::format("{}; {} on {} x {}, with a pool of {}; busy for {:.0f}% to {:.0f}% of their time",
                             number_of, engine.scheduler, engine.parallelism.gpus, engine.backend.device,
                             format_size(engine.cache_memory), std::ranges::min(busy), std::ranges::max(busy)));
  }
  if (const auto [prefills, migrations, fetches] = result.totals.handovers; prefills + migrations + fetches > 0) {
    const detail::BusiestLink link = detail::busiest_link(result);
    text += line("Handover",
                 fmt::format("{} for {} prefills, {} migrations and {} fetches; the busiest link, {}, at {:.0f}%",
                             format_size(result.totals.handover_bytes), prefills, migrations, fetches, link.name,
                             100 * link.share));
  }
  return text + line("Cost", fmt::format("{:.1f} GPU-seconds", result.gpu_seconds()));
}

std::string describe_inside(const Result& result, const Metrics& metrics) {
  const Totals& totals = result.totals;
  const auto steps = std::ssize(result.step_ends);
  std::string text = line("Steps", fmt::format("{}, with {:.1f} us of scheduling each", steps,
                                               1e6 * seconds(totals.scheduler_time) / std::max<double>(1, steps)));
  if (result.engine.fleet) text = describe_fleet(result, *result.engine.fleet) + text;
  text += line(
      "Pool", fmt::format("at most {} running, in {} {}", totals.peak_running, format_size(totals.peak_pool_held),
                          result.engine.fleet ? "over all replicas" : "of " + format_size(result.engine.cache_memory)));
  text += line("Preemption",
               fmt::format("{} in all, {} tokens recomputed", metrics.preemptions, metrics.recomputed_tokens));
  if (metrics.prefix_hit_tokens + totals.checkpoints_saved + totals.checkpoints_skipped > 0) {
    text += line("Prefixes", fmt::format("{} tokens reused; {} states saved and {} skipped", metrics.prefix_hit_tokens,
                                         totals.checkpoints_saved, totals.checkpoints_skipped));
  }
  if (result.engine.has_lower_tier()) text += describe_tiers(result, metrics);
  if (totals.thinnings > 0) {
    text += line("KV eviction", fmt::format("{} compactions {} {}", totals.thinnings,
                                            totals.freed_by_thinning < 0 ? "took another" : "freed",
                                            format_size(std::abs(totals.freed_by_thinning))));
  }
  if (const Tokens positions = result.engine.draft_tokens; positions > 0) {
    text += line("Drafts", detail::describe_drafts(totals.drafts, positions));
  }
  for (const Measurement& measurement : result.measurements) {
    text += line("Policy", fmt::format("{} = {:g}", measurement.key, measurement.value));
  }
  return text;
}

}  // namespace

std::string results_table(const Result& result, const Metrics& metrics, const std::string& finding) {
  return fmt::format("{}\n{}\n{}\n{}\n{}\n", describe_engine(result.engine), describe_rates(metrics),
                     describe_latencies(metrics), describe_inside(result, metrics),
                     finding.empty() ? bottleneck(result, metrics) : finding);
}

std::string comparison_table(std::span<const std::pair<std::string, Metrics>> runs) {
  std::string text;
  const auto add = [&](std::string_view label, const std::function<std::string(const Metrics&)>& cell) {
    text += fmt::format("{:<22}", label);
    for (const auto& [name, metrics] : runs) {
      text += fmt::format("{:>{}}", cell ? cell(metrics) : name, std::max<std::size_t>(name.size(), 16) + 2);
    }
    text += '\n';
  };
  const auto in_ms = [](double time) { return fmt::format("{:.0f}", 1e3 * time); };
  add("", nullptr);
  add("Completed", [](const Metrics& m) { return fmt::format("{} of {}", m.completed, m.completed + m.failed); });
  add("Duration (s)", [](const Metrics& m) { return fmt::format("{:.1f}", m.duration); });
  add("Requests a second", [](const Metrics& m) { return fmt::format("{:.3f}", m.request_throughput()); });
  add("Output tokens a second", [](const Metrics& m) { return fmt::format("{:.2f}", m.output_throughput()); });
  add("Mean TTFT (ms)", [&](const Metrics& m) { return in_ms(m.ttft.mean()); });
  add("p99 TTFT (ms)", [&](const Metrics& m) { return in_ms(m.ttft.percentile(99)); });
  add("Mean TPOT (ms)", [&](const Metrics& m) { return in_ms(m.tpot.mean()); });
  add("p99 ITL (ms)", [&](const Metrics& m) { return in_ms(m.itl.percentile(99)); });
  add("Mean end to end (ms)", [&](const Metrics& m) { return in_ms(m.e2el.mean()); });
  add("Preemptions", [](const Metrics& m) { return std::to_string(m.preemptions); });
  add("Output digest", [](const Metrics& m) { return fmt::format("{:016x}", m.output_digest); });
  return text;
}

}  // namespace serve
