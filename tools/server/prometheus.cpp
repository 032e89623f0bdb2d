#include "tools/server/prometheus.hpp"

#include <algorithm>
#include <numeric>

#include <fmt/format.h>

#include "src/support/words.hpp"

namespace serve::detail {
namespace {

std::vector<double> first_token_bounds() {
  return {0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75,
          1,     2.5,   5,    7.5,  10,   20,   40,   80,  160,  640, 2560};
}

std::vector<double> gap_bounds() {
  return {0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40, 80};
}

std::vector<double> latency_bounds() {
  return {0.3, 0.5, 0.8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60, 120, 240, 480, 960, 1920, 7680};
}

/// 1, 2, 5, 10, 20 and so on.
std::vector<double> length_bounds(Tokens longest) {
  std::vector<double> bounds;
  for (Tokens decade = 1; decade <= longest; decade *= 10) {
    for (const Tokens bound : {decade, 2 * decade, 5 * decade}) {
      if (bound <= longest) bounds.push_back(static_cast<double>(bound));
    }
  }
  return bounds;
}

std::string label_text(std::string_view text) {
  return replace_all(replace_all(replace_all(text, "\\", "\\\\"), "\"", "\\\""), "\n", "\\n");
}

std::string heading(std::string_view name, std::string_view type, std::string_view help) {
  return fmt::format("# HELP vllm:{0} {2}\n# TYPE vllm:{0} {1}\n", name, type, help);
}

/// With a point even if it is whole, as Python's client writes it: a query matches `le="1.0"` as text.
std::string number_text(double value) {
  const std::string text = fmt::format("{}", value);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

std::string sample_line(std::string_view name, std::string_view labels, double value) {
  return fmt::format("vllm:{}{{{}}} {}\n", name, labels, number_text(value));
}

std::string single_metric(std::string_view name, std::string_view help, std::string_view labels, double value) {
  return heading(name, name.ends_with("_total") ? "counter" : "gauge", help) + sample_line(name, labels, value);
}

}  // namespace

void ServerMetrics::Histogram::add(double value) {
  ++counts[std::ranges::lower_bound(bounds, value) - bounds.begin()];
  sum += value;
}

ServerMetrics::ServerMetrics(const EngineInfo& engine, const std::string& model_name)
    : engine_(&engine),
      labels_(fmt::format(R"(engine="0",model_name="{}")", label_text(model_name))),
      first_token_{"time_to_first_token_seconds", "From arrival to the first token.", first_token_bounds()},
      token_gap_{"inter_token_latency_seconds", "Between steps that give a request tokens.", gap_bounds()},
      mean_token_gap_{"request_time_per_output_token_seconds", "A request's mean time a later token.", gap_bounds()},
      whole_latency_{"e2e_request_latency_seconds", "From arrival to the last token.", latency_bounds()},
      queue_time_{"request_queue_time_seconds", "From arrival to the first admission.", latency_bounds()},
      prompt_length_{"request_prompt_tokens", "Lengths of prompts.", length_bounds(engine.max_model_len)},
      output_length_{"request_generation_tokens", "Lengths of outputs.", length_bounds(engine.max_model_len)},
      step_tokens_{"iteration_tokens_total",
                   "Tokens computed in a step.",
                   {1, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384}} {
  drafts_.verified.resize(engine.draft_tokens);
  drafts_.accepted.resize(engine.draft_tokens);
}

void ServerMetrics::arrived(RequestId id, Time sent, Tokens prompt_length) {
  const std::lock_guard lock(mutex_);
  requests_[id] = {.sent = sent, .prompt_length = prompt_length};
}

void ServerMetrics::met_stop_string(RequestId id) {
  const std::lock_guard lock(mutex_);
  requests_.at(id).met_stop_string = true;
}

void ServerMetrics::record(const StepReport& report) {
  const std::lock_guard lock(mutex_);
  for (const RequestId id : report.preempted) {
    set_running(requests_.at(id), false);
    ++preemptions_;
  }
  Tokens computed = 0;
  for (const Work& work : report.batch) {
    Tracked& request = requests_.at(work.request);
    set_running(request, true);
    computed += work.count;
    if (request.first_run != never) continue;
    request.first_run = report.start;
    queue_time_.add(seconds(report.start - request.sent));
    prefix_queries_ += request.prompt_length;
    prefix_hits_ += work.start;
  }
  if (report.ran) step_tokens_.add(computed);
  for (const Generated& token : report.tokens) {
    record_token(requests_.at(token.request), report.end());
  }
  for (const Drafted& draft : report.drafts) {
    drafts_.add(draft);
  }
  for (const Outcome& outcome : report.ended) {
    record_end(outcome);
  }
  pool_held_ = report.pool_after.held();
}

void ServerMetrics::set_running(Tracked& request, bool running) {
  running_ += static_cast<int>(running) - static_cast<int>(request.running);
  request.running = running;
}

void ServerMetrics::record_token(Tracked& request, Time time) {
  if (request.last_token == never) {
    first_token_.add(seconds(time - request.sent));
    prompt_tokens_ += request.prompt_length;
  } else if (time > request.last_token) {
    token_gap_.add(seconds(time - request.last_token));
  }
  request.last_token = time;
  ++generated_tokens_;
}

void ServerMetrics::record_end(const Outcome& outcome) {
  Tracked& request = requests_.at(outcome.id);
  if (outcome.completed() || request.met_stop_string) {
    ++endings_[outcome.ending == Ending::length ? "length" : "stop"];
    whole_latency_.add(seconds(request.last_token - request.sent));
    prompt_length_.add(outcome.prompt_length);
    output_length_.add(outcome.generated);
    const Duration decoding = request.last_token - outcome.first_token;
    if (outcome.generated > 1) mean_token_gap_.add(seconds(decoding / (outcome.generated - 1)));
  } else {
    ++endings_[outcome.ending == Ending::cancelled ? "abort" : "error"];
  }
  set_running(request, false);
  requests_.erase(outcome.id);
}

std::string ServerMetrics::text() const {
  const std::lock_guard lock(mutex_);
  std::string text;
  const auto add = [&](std::string_view name, double value, std::string_view help) {
    text += single_metric(name, help, labels_, value);
  };
  add("num_requests_running", running_, "Sequences that hold memory.");
  add("num_requests_waiting", std::ssize(requests_) - running_, "Sequences in the scheduler's queue.");
  add("kv_cache_usage_perc", static_cast<double>(pool_held_) / engine_->cache_memory,
      "The share of the pool that is held, recurrent states included; 1 is all of it.");
  add("prompt_tokens_total", prompt_tokens_, "Tokens of the prompts that have been read.");
  add("generation_tokens_total", generated_tokens_, "Tokens generated.");
  add("num_preemptions_total", preemptions_, "Preemptions.");
  add("prefix_cache_queries_total", prefix_queries_, "Tokens of prompts at their first admission.");
  add("prefix_cache_hits_total", prefix_hits_, "Those of them that the prefix cache had.");
  text += heading("request_success_total", "counter", "Sequences that have ended.");
  for (const auto& [reason, count] : endings_) {
    text += sample_line("request_success_total", fmt::format(R"({},finished_reason="{}")", labels_, reason), count);
  }
  if (engine_->draft_tokens > 0) text += speculation_text();
  for (const Histogram* histogram : {&first_token_, &token_gap_, &mean_token_gap_, &whole_latency_, &queue_time_,
                                     &prompt_length_, &output_length_, &step_tokens_}) {
    text += histogram_text(*histogram);
  }
  return text + single_metric("cache_config_info", "The pool, in its labels.",
                              fmt::format(R"(engine="0",block_size="{}",num_gpu_blocks="{}")", engine_->block_size,
                                          engine_->cache_memory / std::max<Bytes>(1, engine_->footprint.page)),
                              1);
}

std::string ServerMetrics::speculation_text() const {
  const auto total = [](const std::vector<std::int64_t>& counts) { return std::reduce(counts.begin(), counts.end()); };
  constexpr std::string_view by_position = "spec_decode_num_accepted_tokens_per_pos_total";
  std::string text = single_metric("spec_decode_num_drafts_total", "Drafts verified.", labels_, drafts_.drafts());
  text += single_metric("spec_decode_num_draft_tokens_total", "Guesses verified.", labels_, total(drafts_.verified));
  text += single_metric("spec_decode_num_accepted_tokens_total", "Guesses kept.", labels_, total(drafts_.accepted));
  text += heading(by_position, "counter", "Guesses kept, by their place in the draft.");
  for (std::size_t i = 0; i < drafts_.accepted.size(); ++i) {
    text += sample_line(by_position, fmt::format(R"({},position="{}")", labels_, i), drafts_.accepted[i]);
  }
  return text;
}

std::string ServerMetrics::histogram_text(const Histogram& histogram) const {
  const std::string name = histogram.name;
  std::string text = heading(name, "histogram", histogram.help);
  std::int64_t count = 0;
  for (std::size_t i = 0; i < histogram.counts.size(); ++i) {
    count += histogram.counts[i];
    const std::string bound = i < histogram.bounds.size() ? number_text(histogram.bounds[i]) : "+Inf";
    text += sample_line(name + "_bucket", fmt::format(R"({},le="{}")", labels_, bound), count);
  }
  return text + sample_line(name + "_count", labels_, count) + sample_line(name + "_sum", labels_, histogram.sum);
}

}  // namespace serve::detail
