#include "src/workload/flags.hpp"

#include <algorithm>
#include <limits>
#include <string>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/study/workloads.hpp>

#include "src/support/flags.hpp"
#include "src/support/words.hpp"
#include "src/workload/trace/sheet.hpp"

namespace serve::detail {
namespace {

std::string spell(const Injection& injection);
std::string spell(const SloTier& tier);

constexpr double largest = std::numeric_limits<double>::max();

/// Calls `take` with each key and its value, and puts the key before the cause of a mistake.
void for_each_key(const std::string& text, const std::vector<std::string>& keys,
                  const std::function<void(const std::string&, const std::string&)>& take) {
  std::vector<std::string> seen;
  for (const std::string& part : split(text, ',')) {
    const std::size_t equals = part.find('=');
    if (equals == std::string::npos) throw InputError(fmt::format("'{}' is not KEY=VALUE", part));
    const std::string key = canonical_name(part.substr(0, equals));
    if (std::ranges::count(keys, key) == 0) throw InputError(unknown_name("key", key, keys));
    if (std::ranges::count(seen, key) > 0) throw InputError(fmt::format("{} is given twice in '{}'", key, text));
    seen.push_back(key);
    try {
      take(key, std::string(trim(part.substr(equals + 1))));
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}: {}", key, error.what()));
    }
  }
}

/// These throw InputError with the cause. Each reads what `spell` writes.
Injection parse_injection(const std::string& text) {
  Injection injection;
  const auto take = [&](const std::string& key, const std::string& value) {
    if (key == "at") injection.at = Duration{to_real(value, {0, largest})};
    if (key == "count") injection.count = to_whole(value, {0, max_workload_requests});
    if (key == "input-len") injection.input_len = to_whole(value, {1, max_workload_tokens});
    if (key == "output-len") injection.output_len = to_whole(value, {1, max_workload_tokens});
    if (key == "group") injection.group = value;
  };
  for_each_key(text, {"at", "count", "input-len", "output-len", "group"}, take);
  return injection;
}

SloTier parse_slo_tier(const std::string& text) {
  SloTier tier;
  const auto take = [&](const std::string& key, const std::string& value) {
    if (key == "name") tier.name = value;
    if (key == "share") tier.share = to_real(value, {0, 1e12});
    if (key == "ttft-ms") tier.slo.ttft = Duration{to_real(value, {}) / 1000};
    if (key == "tpot-ms") tier.slo.tpot = Duration{to_real(value, {}) / 1000};
    if (key == "e2el-ms") tier.slo.e2el = Duration{to_real(value, {}) / 1000};
    if (key == "priority") tier.priority = static_cast<int>(to_whole(value, {-1e9, 1e9}));
  };
  for_each_key(text, {"name", "share", "ttft-ms", "tpot-ms", "e2el-ms", "priority"}, take);
  return tier;
}

std::string spell(const Injection& injection) {
  std::string text = fmt::format("at={},count={}", seconds(injection.at), injection.count);
  if (injection.input_len) text += fmt::format(",input-len={}", *injection.input_len);
  if (injection.output_len) text += fmt::format(",output-len={}", *injection.output_len);
  return text + ",group=" + injection.group;
}

std::string spell(const SloTier& tier) {
  std::string text = tier.name.empty() ? "" : fmt::format("name={},", tier.name);
  text += fmt::format("share={}", tier.share);
  const auto add_target = [&](const char* key, Duration target) {
    // 15 digits undo the rounding of the change of unit.
    if (target != forever) text += fmt::format(",{}={:.15g}", key, seconds(target) * 1000);
  };
  add_target("ttft-ms", tier.slo.ttft);
  add_target("tpot-ms", tier.slo.tpot);
  add_target("e2el-ms", tier.slo.e2el);
  if (tier.priority) text += fmt::format(",priority={}", *tier.priority);
  return text;
}

constexpr Bounds a_length{1, max_workload_tokens};
constexpr Bounds a_length_or_none{0, max_workload_tokens};
constexpr Bounds some_seconds{0, 1e12};
constexpr Bounds some_turns{1, most_turns};
constexpr double most_labels = 1e6;

template <class Spec>
Flag list_of(const std::string& name, std::vector<Spec>& specs, Spec (*parse)(const std::string&),
             const std::string& help) {
  const auto get = [&specs] {
    std::vector<std::string> texts(specs.size());
    std::ranges::transform(specs, texts.begin(), [](const Spec& spec) { return spell(spec); });
    return texts;
  };
  return {.name = name,
          .placeholder = "KEY=VALUE,..",
          .help = help,
          .kind = Flag::Kind::list,
          .set = [&specs, parse](const std::string& text) { specs.push_back(parse(text)); },
          .get = get};
}

void add_arrival_flags(Flags& flags, WorkloadOptions& options) {
  flags.add("num-prompts", options.num_prompts, {1, max_workload_requests},
            "requests to send, or conversations to start (1000, or the whole trace)");
  flags.add("request-rate", options.request_rate, {1e-9},
            "prompts a second; inf sends all at once (inf, or the trace's own times)");
  flags.add("burstiness", options.burstiness, {1e-9}, "gamma shape of the gaps: 1 is Poisson, less is burstier")
      .only_if({[&] { return options.request_rate.has_value(); }, "needs --request-rate"});
  flags.add("max-concurrency", options.max_concurrency, {0}, "most requests in flight; 0 is no limit");
  flags.add(list_of("inject", options.injections, parse_injection,
                    "adds requests at one moment: at=3,count=12,input-len=5408,output-len=32,group=long"));
}

void add_length_flags(Flags& flags, WorkloadOptions& options) {
  flags.add("input-len", options.input_len, a_length_or_none, "mean tokens in a prompt").aliases = {"random-input-len"};
  flags.add("output-len", options.output_len, a_length, "mean tokens in an output").aliases = {"random-output-len"};
  flags.add("range-ratio", options.range_ratio, {0, 1}, "lengths are uniform within this share of their mean")
      .only_if({[&] { return options.input_spread == 0 || options.output_spread == 0; },
                "has no length to act on beside --input-spread and --output-spread"})
      .aliases = {"random-range-ratio"};
  flags.add("input-spread", options.input_spread, {0, 100}, "draws prompts' lengths with a tail: 1 is exponential");
  flags.add("output-spread", options.output_spread, {0, 100}, "the same for outputs");
  flags.add("max-input-len", options.max_input_len, a_length, "cuts a longer draw");
  flags.add("max-output-len", options.max_output_len, a_length, "the same for outputs");
  flags.add("prefix-len", options.prefix_len, a_length_or_none, "shared tokens put before each prompt").aliases = {
      "random-prefix-len"};
  flags.add("prefix-groups", options.prefix_groups, {1, most_labels}, "how many different prefixes there are")
      .only_if({[&] { return options.prefix_len > 0; }, "needs --prefix-len"});
}

void add_conversation_flags(Flags& flags, WorkloadOptions& options) {
  const Condition has_turns{[&] { return options.max_turns.value_or(options.turns) > 1; }, "needs --turns above 1"};
  const Condition has_pauses{[&, has_turns] { return has_turns.holds() || options.streams > 0; },
                             "needs --turns above 1, or --streams"};
  flags.add("streams", options.streams, {0}, "closed loops, each sending a prompt when its last has been answered");
  flags.add("turns", options.turns, some_turns, "requests in a conversation or an agent job");
  flags.add("max-turns", options.max_turns, some_turns, "draws the number of turns, from --turns to this");
  flags.add("turns-spread", options.turns_spread, {0, 100}, "draws it with a tail, around --turns: 1 is exponential")
      .only_if(has_turns);
  flags.add("turn-len", options.turn_len, a_length, "mean new tokens in a later turn's prompt (--input-len)")
      .only_if(has_turns);
  flags.add("think-seconds", options.think_seconds, some_seconds, "mean pause before a later turn, or in a stream")
      .only_if(has_pauses);
  flags.add("tool-seconds", options.tool_seconds, some_seconds, "mean tool call between turns").only_if(has_turns);
  flags.add("fan-out", options.fan_out, {0, 1000}, "sub-agents between two turns, which the second waits for")
      .only_if(has_turns);
  flags.add("fan-out-turns", options.fan_out_turns, some_turns, "requests of each sub-agent")
      .only_if({[&] { return options.fan_out > 0; }, "needs --fan-out"});
  flags.add("delay-spread", options.delay_spread, {0, 100}, "of pauses and tool calls: 0 is fixed, 1 exponential")
      .only_if(has_pauses)
      .only_if({[&] { return options.think_seconds + options.tool_seconds > 0; },
                "needs --think-seconds or --tool-seconds"});
}

Flag column_names_flag(traces::ColumnNames& names) {
  const auto set = [&names](const std::string& text) {
    for (const std::string& pair : split(text, ',')) {
      const std::vector<std::string> halves = split(pair, '=');
      if (halves.size() != 2) throw InputError(fmt::format("'{}' is not of the form input_length=NAME", pair));
      if (traces::Column(halves[0]).meaning == traces::Meaning::attribute) {
        throw InputError(
            fmt::format("'{}' is no key of a trace; ours comes first, as in input_length=NAME", halves[0]));
      }
      names[halves[0]] = halves[1];
    }
  };
  const auto get = [&names] {
    std::vector<std::string> texts;
    for (const auto& [ours, theirs] : names) {
      texts.push_back(fmt::format("{}={}", ours, theirs));
    }
    return texts;
  };
  return {"trace-columns",  "KEY=NAME,..", "a log's own names: timestamp=ts,input_length=prompt_tokens",
          Flag::Kind::list, set,           get};
}

void add_trace_flags(Flags& flags, TraceOptions& trace) {
  flags.add("trace-start", trace.start, some_seconds, "second of the trace at which to begin");
  flags.add("trace-end", trace.end, some_seconds, "second of the trace before which to stop");
  flags.add("time-scale", trace.time_scale, {0, 1e9}, "multiplies the times of arrival: 0.5 doubles the load");
  flags.add("delay-scale", trace.delay_scale, {0, 1e9}, "multiplies the pauses and tool calls within a job");
  flags.add("max-pause", trace.max_pause, some_seconds, "in agents' sessions, cuts a longer pause to so many seconds");
  flags.add("max-context", trace.max_context, a_length, "ends an agent's session before a request of more tokens");
  flags.toggle("repeat-trace", trace.repeat, "plays the window again until there are --num-prompts requests");
  flags.toggle("skip-idle-start", trace.skip_idle_start, "time 0 is never before the trace's first request");
  flags.add("trace-time-unit", trace.time_unit, "UNIT", "s, ms, us or ns, for times of arrival that state none").set =
      [&trace](const std::string& unit) {
        if (!traces::parse_time_unit(unit)) throw InputError(fmt::format("'{}' is none of s, ms, us and ns", unit));
        trace.time_unit = unit;
      };
  flags.add(column_names_flag(trace.columns));
  flags.add("trace-tokenizer", trace.tokenizer, "PATH", "counts the tokens of a trace of text (4 bytes a token)");
}

Flag output_limit_flag(Overlay& overlay) {
  const auto set = [&overlay](const std::string& text) {
    overlay.exact_limits = canonical_name(text) == "exact";
    overlay.max_tokens = overlay.exact_limits ? std::nullopt : std::optional(to_whole(text, a_length));
  };
  const auto get = [&overlay]() -> std::vector<std::string> {
    if (overlay.exact_limits) return {"exact"};
    if (overlay.max_tokens) return {std::to_string(*overlay.max_tokens)};
    return {};
  };
  return {
      "max-tokens",      "N", "the output limit that policies see, or exact for each true length (the longest output)",
      Flag::Kind::value, set, get};
}

void add_overlay_flags(Flags& flags, Overlay& overlay) {
  flags.add("tenants", overlay.tenants, {0, most_labels}, "shares the requests among this many tenants");
  flags.add("tenant-skew", overlay.tenant_skew, {0, 100}, "tenant k's share goes as 1 / (k + 1)^X")
      .only_if({[&] { return overlay.tenants > 0; }, "needs --tenants"});
  flags.add("priorities", overlay.priorities, {0, most_labels}, "draws priorities from 0 (most urgent) to N - 1");
  flags.add(list_of("slo-tier", overlay.slo_tiers, parse_slo_tier,
                    "adds a class of service: name=chat,share=3,ttft-ms=500,tpot-ms=50,e2el-ms=9000,priority=0"));
  flags.add(output_limit_flag(overlay));
  flags.add("length-hints", overlay.length_hints, {0, 10},
            "predicts lengths; the logarithm errs by X, and 0 is an oracle's");
}

/// Options that a program set have not been through their flags' bounds and conditions yet.
void check_as_flags(WorkloadOptions options) {
  WorkloadOptions copy;
  Flags given;
  Flags checked;
  add_workload_flags(given, options);
  add_workload_flags(checked, copy);
  for (const Flag& flag : given.all()) {
    for (const std::string& text : flag.get()) {
      checked.set(flag.name, text);
    }
  }
  checked.refuse_unread();
}

}  // namespace

void add_workload_flags(Flags& flags, WorkloadOptions& options) {
  flags.begin_group("Arrivals");
  add_arrival_flags(flags, options);
  const auto has_trace = [&options] { return !options.trace.source.empty(); };
  flags.begin_group("Made-up requests",
                    {{std::not_fn(has_trace), "describes made-up requests, and cannot go with --trace"}});
  add_length_flags(flags, options);
  add_conversation_flags(flags, options);
  flags.begin_group("Traces");
  flags
      .add("trace", options.trace.source, "FILE|NAME",
           "replays a file, a folder of sessions, or a published trace such as azure-conversation")
      .aliases = {"dataset-path"};
  flags.begin_group("Traces", {{has_trace, "needs --trace"}});
  add_trace_flags(flags, options.trace);
  flags.begin_group("Labels");
  add_overlay_flags(flags, options.overlay);
}

void check_workload_options(const WorkloadOptions& options) {
  check_as_flags(options);
  if (options.overlay.exact_limits && options.overlay.max_tokens)
    throw InputError("--max-tokens is a number or exact, not both");
  if (options.trace.repeat && !options.num_prompts) throw InputError("--repeat-trace needs --num-prompts");
  if (options.range_ratio >= 1) throw InputError("--range-ratio must be below 1");
  if (options.max_turns && *options.max_turns < options.turns) throw InputError("--max-turns is below --turns");
  if (options.trace.end && *options.trace.end <= options.trace.start) {
    throw InputError("--trace-end must be after --trace-start");
  }
  if (options.request_rate && options.trace.time_scale != 1) {
    throw InputError("--request-rate replaces the trace's times, and cannot go with --time-scale");
  }
  const std::vector<SloTier>& tiers = options.overlay.slo_tiers;
  if (!tiers.empty() && std::ranges::all_of(tiers, [](const SloTier& tier) { return tier.share == 0; })) {
    throw InputError("--slo-tier: every share is 0");
  }
}

}  // namespace serve::detail
