// The result file: the keys of `vllm bench serve` first, and then ours.

#include "src/results/result_file.hpp"

#include <cmath>
#include <ctime>
#include <map>

#include <fmt/chrono.h>

#include <serve/core/version.hpp>
#include <serve/sim/accuracy.hpp>

#include "src/loader/checksum.hpp"
#include "src/results/meter.hpp"
#include "src/results/tables.hpp"
#include "src/support/format_versions.hpp"
#include "src/support/json.hpp"
#include "src/support/machine.hpp"
#include "src/support/words.hpp"

namespace serve::detail {
namespace {

using Object = nlohmann::ordered_json;

Object model_json(const EngineInfo& engine) {
  const Footprint& sizes = engine.footprint;
  return {{"name", engine.model},
          {"synthetic_weights", engine.synthetic_weights},
          {"parameters", sizes.parameters},
          {"nominal_bits", 8.0 * sizes.weights / sizes.parameters},
          {"resident_bits", 8.0 * engine.backend.resident_weights / sizes.parameters},
          {"weight_bytes", sizes.weights},
          {"kv_bytes_per_token", static_cast<double>(sizes.page) / engine.block_size},
          {"state_bytes", sizes.slot},
          {"has_experts", engine.has_experts}};
}

Object backend_json(const BackendInfo& backend) {
  return {{"name", backend.name},
          {"device", backend.device},
          {"instruction_set", backend.instruction_set},
          {"activations", backend.activations},
          {"threads", backend.threads},
          {"batch_invariant", backend.batch_invariant},
          {"graphs", backend.graphs}};
}

Object limits_json(const EngineInfo& engine) {
  return {{"max_num_seqs", engine.max_num_seqs},
          {"max_num_batched_tokens", engine.max_num_batched_tokens},
          {"max_model_len", engine.max_model_len},
          {"enable_chunked_prefill", engine.enable_chunked_prefill},
          {"pool_layout", pool_layout_names()[number(engine.pool_layout)]},
          {"async_scheduling", engine.runtime.async_scheduling},
          {"block_size", engine.block_size},
          {"num_blocks", engine.cache_memory / engine.footprint.page},
          {"cache_memory", engine.cache_memory},
          {"host_memory", engine.tiers[Tier::host].capacity},
          {"disk_memory", engine.tiers[Tier::disk].capacity}};
}

Object profile_json(const DeviceProfile& profile) {
  Object values = Object::object();
  for (const auto& [key, value] : settings_of(profile)) {
    values[key] = value;
  }
  return {{"name", profile.name}, {"calibrated", profile.calibrated}, {"values", values}};
}

Object accuracy_json(const EngineInfo& engine) {
  const Accuracy accuracy = accuracy_of(engine);
  const auto or_null = [](std::optional<double> error) { return error ? Object(*error) : Object(); };
  return {{"summary", accuracy.summary},
          {"runs", accuracy.nearest.runs},
          {"throughput_error", or_null(accuracy.nearest.throughput)},
          {"ttft_error", or_null(accuracy.nearest.ttft)},
          {"tpot_error", or_null(accuracy.nearest.tpot)}};
}

Object fleet_json(const FleetInfo& fleet) {
  Object json = {
      {"router", fleet.router}, {"sight", fleet.sight}, {"autoscaler", fleet.autoscaler}, {"protocol", fleet.protocol}};
  for (const auto& [role, replicas, engine] : fleet.groups) {
    Object& group =
        json["roles"][name_of(role)] = {{"replicas", replicas},          {"gpus_each", engine.parallelism.gpus},
                                        {"scheduler", engine.scheduler}, {"cache", engine.cache},
                                        {"quant", engine.quant},         {"limits", limits_json(engine)}};
    if (role == ReplicaRole::prefill) group["profile"] = profile_json(*engine.profile);
  }
  return json;
}

Object settings_json(BenchSettings settings, const EngineInfo& engine) {
  if (!settings.fleet.has_role_flags()) fill_in_defaults(settings.engine, engine);
  if (settings.fleet.is_fleet() && settings.fleet.router.empty()) settings.fleet.router = "round-robin";
  Flags flags;
  add_bench_flags(flags, settings);
  return flags_json(flags);
}

}  // namespace

const std::string& program_digest() {
  static const std::string digest = hash_file("/proc/self/exe", HashKind::sha256);
  return digest;
}

Object flags_json(const Flags& flags) {
  Object values;
  for (const Flag& flag : flags.all()) {
    const std::vector<std::string> texts = flag.get();
    if (!texts.empty()) values[flag.name] = flag.kind == Flag::Kind::list ? Object(texts) : Object(texts.front());
  }
  return values;
}

Object engine_provenance(const EngineInfo& engine) {
  return {{"version", version()},
          {"program_sha256", program_digest()},
          {"compiler", __VERSION__},
          {"processor", processor_name()},
          {"caveats", caveats(engine)},
          {"simulated", !engine.backend.has_tensors},
          {"oracle", engine.oracle},
          {"scheduler", engine.scheduler},
          {"cache", engine.cache},
          {"tier_policy", engine.tier_policy},
          {"quant", engine.quant},
          {"drafter", engine.drafter},
          {"draft_tokens", engine.draft_tokens},
          {"parameters", engine.parameters},
          {"seed", engine.seed},
          {"model", model_json(engine)},
          {"backend", backend_json(engine.backend)},
          {"limits", limits_json(engine)}};
}

Object provenance_json(const BenchSettings& settings, const EngineInfo& engine) {
  Object json = engine_provenance(engine);
  json["profile"] = profile_json(*engine.profile);
  if (!engine.backend.has_tensors) json["accuracy"] = accuracy_json(engine);
  if (engine.fleet) json["fleet"] = fleet_json(*engine.fleet);
  json["trace_sha256"] = trace_digest(settings.workload);
  json["settings"] = settings_json(settings, engine);
  return json;
}

namespace {

using Object = nlohmann::ordered_json;

/// JSON has no infinity; vLLM writes it as text.
Object finite_or_text(double value) { return std::isinf(value) ? Object("inf") : Object(value); }

void add_distribution(Object& json, std::string_view name, const Distribution& sample, const BenchSettings& settings) {
  const auto put = [&](std::string_view figure, double time) {
    json[fmt::format("{}_{}_ms", figure, name)] = 1e3 * time;
  };
  put("mean", sample.mean());
  put("median", sample.median());
  put("std", sample.standard_deviation());
  for (const double percent : settings.percentiles) {
    put(fmt::format("p{}", percent), sample.percentile(percent));
  }
  put("max", sample.max());
}

Object waits_json(const Waits& waits, double factor) {
  Object json;
  for (int kind = 1; kind < Waits::kinds; ++kind) {
    json[name_of(static_cast<Obstacle>(kind))] = factor * seconds(waits.parts.at(kind));
  }
  return json;
}

void add_metrics(Object& json, const Metrics& metrics, const BenchSettings& settings) {
  json["completed"] = metrics.completed;
  json["failed"] = metrics.failed;
  json["truncated"] = metrics.truncated;
  json["total_input_tokens"] = metrics.total_input_tokens;
  json["total_output_tokens"] = metrics.total_output_tokens;
  json["request_throughput"] = metrics.request_throughput();
  json["request_goodput"] = metrics.good ? Object(metrics.per_second(*metrics.good)) : Object();
  json["output_throughput"] = metrics.output_throughput();
  json["total_token_throughput"] = metrics.total_token_throughput();
  json["max_output_tokens_per_s"] = metrics.max_output_tokens_per_s;
  json["max_concurrent_requests"] = metrics.max_concurrent_requests;
  json["rtfx"] = 0.0;  // Seconds of audio a second.
  add_distribution(json, "ttft", metrics.ttft, settings);
  add_distribution(json, "tpot", metrics.tpot, settings);
  add_distribution(json, "itl", metrics.itl, settings);
  add_distribution(json, "e2el", metrics.e2el, settings);
  add_distribution(json, "normalized", metrics.normalized, settings);
  if (metrics.jct.count() > 0) {
    add_distribution(json, "jct", metrics.jct, settings);
    add_distribution(json, "job_normalized", metrics.job_normalized, settings);
  }
  if (metrics.good) json["slo_attainment"] = static_cast<double>(*metrics.good) / (metrics.completed + metrics.failed);
  json["preemptions"] = metrics.preemptions;
  json["recomputed_tokens"] = metrics.recomputed_tokens;
  json["prefix_hit_tokens"] = metrics.prefix_hit_tokens;
  for (const Tier tier : all_tiers) {
    json["prefix_hit_tokens_by_tier"][name_of(tier)] = metrics.hit_tokens[tier];
  }
  json["mean_wait_ms"] = waits_json(metrics.waits, 1e3 / std::max<double>(1, metrics.completed));
}

void add_tiers(Object& json, const Totals& totals) {
  const TierTraffic& traffic = totals.traffic;
  json["swapped_out_tokens"] = traffic.swapped_out_tokens;
  for (const Tier tier : lower_tiers) {
    json["peak_tier_bytes"][name_of(tier)] = totals.peak_tier_bytes[tier];
  }
  for (const Route route : all_routes) {
    json["links"][name_of(route)] = {{"bytes", traffic.bytes[route]}, {"busy_seconds", seconds(traffic.busy[route])}};
  }
  json["disk_errors"] = traffic.disk_errors;
}

void add_totals(Object& json, const Result& result) {
  const Totals& totals = result.totals;
  const double steps = std::max<double>(1, result.step_ends.size());
  json["peak_running"] = totals.peak_running;
  json["peak_waiting"] = totals.peak_waiting;
  json["peak_pool_bytes"] = totals.peak_pool_held;
  json["checkpoints_saved"] = totals.checkpoints_saved;
  json["checkpoints_skipped"] = totals.checkpoints_skipped;
  json["thinnings"] = totals.thinnings;
  json["freed_by_thinning_bytes"] = totals.freed_by_thinning;
  add_tiers(json, totals);
  json["gpu_seconds"] = result.gpu_seconds();
  json["handover_bytes"] = totals.handover_bytes;
  for (std::size_t purpose = 0; result.engine.fleet && purpose < totals.handovers.size(); ++purpose) {
    json["handovers"][name_of(static_cast<Handover::Purpose>(purpose))] = totals.handovers.at(purpose);
  }
  json["steps"] = result.step_ends.size();
  json["computed_tokens"] = totals.computed_tokens;
  json["step_seconds"] = {{"decode", seconds(totals.decode_time)},
                          {"prefill", seconds(totals.prefill_time)},
                          {"mixed", seconds(totals.mixed_time)}};
  for (int cause = 0; cause < cause_count && !result.engine.backend.has_tensors; ++cause) {
    json["cause_seconds"][name_of(static_cast<Cause>(cause))] = seconds(totals.causes.parts.at(cause));
  }
  json["policy_us_per_step"] = {{"scheduler", 1e6 * seconds(totals.scheduler_time) / steps},
                                {"cache", 1e6 * seconds(totals.cache_time) / steps}};
  if (result.engine.draft_tokens == 0) return;
  json["policy_us_per_step"]["drafter"] = 1e6 * seconds(totals.drafter_time) / steps;
  json.update(draft_keys(totals.drafts, result.engine.draft_tokens));
}

/// A request counts for each replica that has served it.
void add_replicas(Object& json, const BenchSettings& settings, const Result& result, Meter& meter) {
  std::vector<std::vector<std::size_t>> served(result.replicas.size());
  for (std::size_t i = 0; i < result.requests.size(); ++i) {
    for (const Visit& visit : result.requests[i].visits) {
      std::vector<std::size_t>& requests = served[number(visit.replica)];
      if (requests.empty() || requests.back() != i) requests.push_back(i);
    }
  }
  const auto since_start = [&](Time time) { return time == never ? Object() : Object(seconds(time - result.start)); };
  for (std::size_t id = 0; id < served.size(); ++id) {
    const ReplicaRecord& replica = result.replicas[id];
    Object& own = json[std::to_string(id)] = {{"role", name_of(replica.role)},
                                              {"gpus", replica.gpus},
                                              {"started", since_start(replica.started)},
                                              {"ready", since_start(replica.ready)},
                                              {"stopped", since_start(replica.stopped)},
                                              {"steps", replica.steps},
                                              {"busy_seconds", seconds(replica.busy)},
                                              {"sending_seconds", seconds(replica.sending)},
                                              {"receiving_seconds", seconds(replica.receiving)}};
    add_metrics(own, meter.measure(served[id]), settings);
  }
}

/// The metrics again for each value of a label, if it has several but not too many to read.
void add_groups(Object& json, const BenchSettings& settings, const BenchRun& run) {
  constexpr std::size_t most_values = 64;
  std::optional<Meter> meter;
  const auto split_by = [&](const char* label, auto value_of) {
    std::map<std::string, std::vector<std::size_t>> groups;
    for (std::size_t i = 0; i < run.workload.arrivals.size(); ++i) {
      groups[value_of(run.workload.arrivals[i].request.labels)].push_back(i);
      if (groups.size() > most_values) return;
    }
    if (groups.size() < 2) return;
    if (!meter) meter.emplace(run.result, run.workload, settings.metric_options());
    for (const auto& [value, requests] : groups) {
      add_metrics(json["by"][label][value], meter->measure(requests), settings);
    }
  };
  split_by("group", [](const Labels& labels) { return std::string(labels.attributes.text("group")); });
  split_by("tier", [](const Labels& labels) { return std::string(labels.attributes.text("tier")); });
  split_by("tenant", [](const Labels& labels) { return labels.tenant; });
  split_by("priority", [](const Labels& labels) { return std::to_string(labels.priority); });
  if (run.result.replicas.empty()) return;
  add_replicas(json["by"]["replica"], settings, run.result,
               meter ? *meter : meter.emplace(run.result, run.workload, settings.metric_options()));
}

void add_series(Object& json, const Result& result) {
  for (const Measurement& measurement : result.measurements) {
    json["counters"][measurement.key] = measurement.value;
    for (const Measurement::Point& point : measurement.points) {
      Object& series = json["series"][measurement.key];
      series["time"].push_back(seconds(point.time - result.start));
      series["value"].push_back(point.value);
    }
  }
  Object& over_time = json["over_time"] = Object::object();
  for (const Snapshot& snapshot : result.snapshots) {
    over_time["time"].push_back(seconds(snapshot.time - result.start));
    over_time["running"].push_back(snapshot.resident);
    over_time["waiting"].push_back(snapshot.waiting);
    over_time["page_bytes"].push_back(snapshot.pool.pages);
    over_time["state_bytes"].push_back(snapshot.pool.states);
    over_time["cached_bytes"].push_back(snapshot.pool.cached);
    over_time["generated_tokens"].push_back(snapshot.generated);
    over_time["preemptions"].push_back(snapshot.preemptions);
  }
}

/// How long the client held a request back for `--max-concurrency`, in seconds.
double client_queue_time(const Result& result, const Workload& workload, const RequestRecord& request) {
  const Arrival& arrival = workload.arrivals[number(request.id)];
  Time due = std::max(result.start + arrival.at,
                      arrival.after ? result.requests[*arrival.after].end + arrival.delay : result.start);
  for (const std::int64_t other : arrival.also_after) {
    due = std::max(due, result.requests[other].end + arrival.delay);
  }
  return seconds(request.arrival - due);
}

void add_client_queue(Object& json, const BenchSettings& settings, const BenchRun& run) {
  std::vector<Distribution::Entry> waits;
  std::vector<Distribution::Entry> totals;
  for (const RequestRecord& request : run.result.requests) {
    if (!request.completed()) continue;
    waits.push_back({client_queue_time(run.result, run.workload, request)});
    totals.push_back({waits.back().value + seconds(request.end - request.arrival)});
  }
  add_distribution(json, "client_queue_time", Distribution(std::move(waits)), settings);
  add_distribution(json, "e2el_including_client_queue", Distribution(std::move(totals)), settings);
}

void add_labels(Object& json, const Labels& labels) {
  json["tenants"].push_back(labels.tenant);
  json["request_priorities"].push_back(labels.priority);
  json["request_conversations"].push_back(labels.conversation ? Object(*labels.conversation) : Object());
  json["request_turns"].push_back(labels.turn);
  json["request_agents"].push_back(labels.agent);
  Object& attributes = json["request_attributes"].emplace_back(Object::object());
  for (const std::string_view name : labels.attributes.names()) {
    const std::string_view text = labels.attributes.text(name);
    const std::optional<double> value = parse_number(text);
    // A long identifier would lose digits as a number.
    attributes[std::string(name)] = value && std::abs(*value) < 0x1p53 ? Object(*value) : Object(text);
  }
}

/// As lists, with an entry for each job.
Object jobs_json(const Result& result, const Workload& workload) {
  Object json = Object::object();
  for (const auto& [conversation, job] : jobs_of(result, workload)) {
    const bool completed = job.end != never;
    json["conversation"].push_back(conversation);
    json["tenant"].push_back(workload.arrivals[job.first].request.labels.tenant);
    json["arrival"].push_back(seconds(job.start - result.start));
    json["end"].push_back(completed ? Object(seconds(job.end - result.start)) : Object());
    json["jct_ms"].push_back(completed ? Object(1e3 * seconds(job.end - job.start)) : Object());
    json["requests"].push_back(job.requests);
    json["prompt_tokens"].push_back(job.prompt_tokens);
    json["output_tokens"].push_back(job.generated);
    json["prefix_hit_tokens"].push_back(job.prefix_hit_tokens);
    json["preemptions"].push_back(job.preemptions);
  }
  return json;
}

Object details_json(const Result& result, const Workload& workload) {
  Object json = Object::object();
  for (const RequestRecord& request : result.requests) {
    std::vector<Time> times = result.token_times(request);
    if (result.engine.draft_tokens > 0 || result.engine.fleet)
      times.erase(std::unique(times.begin(), times.end()), times.end());
    std::vector<double> gaps;
    for (std::size_t i = 1; i < times.size(); ++i) {
      gaps.push_back(seconds(times[i] - times[i - 1]));
    }
    json["input_lens"].push_back(request.prompt_length);
    json["output_lens"].push_back(request.completed() ? request.generated : 0);
    json["ttfts"].push_back(times.empty() ? 0 : seconds(times.front() - request.arrival));
    json["itls"].push_back(gaps);
    json["latencies"].push_back(request.completed() ? seconds(request.end - request.arrival) : 0);
    json["queue_times"].push_back(client_queue_time(result, workload, request));
    json["start_times"].push_back(seconds(request.arrival - result.start));
    json["generated_texts"].push_back("");
    json["errors"].push_back(request.reason);
    json["waits"].push_back(waits_json(request.waits, 1));
    add_labels(json, workload.arrivals[number(request.id)].request.labels);
    json["request_preemptions"].push_back(request.preemptions);
    json["request_prefix_hits"].push_back(request.prefix_hit_tokens);
    if (result.engine.fleet) {
      Object& replicas = json["request_replicas"].emplace_back(Object::array());
      for (const Visit& visit : request.visits) {
        replicas.push_back(number(visit.replica));
      }
    }
    if (!result.engine.backend.has_tensors) continue;
    Object& ids = json["output_ids"].emplace_back(Object::array());
    for (const Sample& sample : request.output) {
      ids.push_back(sample.token);
    }
  }
  json["job_details"] = jobs_json(result, workload);
  return json;
}

}  // namespace

Object result_json(const BenchSettings& settings, const BenchRun& run) {
  const WorkloadOptions& workload = settings.workload;
  const bool own_times = !workload.request_rate && !workload.trace.source.empty();
  Object json = {{"format_version", result_format_version},
                 {"date", fmt::format("{:%Y%m%d-%H%M%S}", fmt::gmtime(std::time(nullptr)))},
                 {"endpoint_type", run.result.engine.backend.name},
                 {"backend", run.result.engine.backend.name},
                 {"label", nullptr},
                 {"model_id", run.result.engine.model},
                 {"tokenizer_id", nullptr},
                 {"num_prompts", run.workload.arrivals.size()},
                 {"request_rate", own_times ? Object() : finite_or_text(workload.request_rate.value_or(HUGE_VAL))},
                 {"burstiness", finite_or_text(workload.burstiness)},
                 {"max_concurrency", workload.max_concurrency > 0 ? Object(workload.max_concurrency) : Object()},
                 {"duration", run.metrics.duration}};
  add_metrics(json, run.metrics, settings);
  if (workload.max_concurrency > 0) add_client_queue(json, settings, run);
  json["output_digest"] = fmt::format("{:016x}", run.metrics.output_digest);
  add_totals(json, run.result);
  const OfferedLoad& offered = run.offered;
  json["jobs"] = offered.jobs;
  json["arrival_rate"] = offered.arrival_rate ? Object(*offered.arrival_rate) : Object();
  json["overloaded"] = offered.overloaded;
  json["notes"] = run.workload.notes;
  json["bottleneck"] = run.bottleneck;
  add_groups(json, settings, run);
  json["provenance"] = provenance_json(settings, run.result.engine);
  add_series(json, run.result);
  if (settings.save_detailed) json.update(details_json(run.result, run.workload));
  return json;
}

std::string one_key_a_line(const Object& json) {
  std::string text;
  for (const auto& [key, value] : json.items()) {
    text += fmt::format("{}\n \"{}\": {}", text.empty() ? "{" : ",", key, json_text(value));
  }
  return text + "\n}\n";
}

}  // namespace serve::detail
