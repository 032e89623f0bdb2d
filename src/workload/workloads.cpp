#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/study/workloads.hpp>

#include "src/loader/checksum.hpp"
#include "src/support/files.hpp"
#include "src/workload/draws.hpp"
#include "src/workload/flags.hpp"
#include "src/workload/trace/entries.hpp"
#include "src/workload/trace/sessions.hpp"
#include "src/workload/trace/sheet.hpp"

namespace serve::detail {
namespace {

/// A prompt remembers two stretches for each earlier turn, so long conversations take memory by the square.
constexpr std::int64_t max_remembered_turns = 100'000'000;

/// `mean` times a gamma draw whose mean is 1 and whose standard deviation is `spread`.
double draw_around(double mean, double spread, LegacyGamma& gamma) {
  const double variance = spread * spread;
  return mean == 0 || !std::isnormal(variance) ? mean : mean * variance * gamma.draw(1 / variance);
}

/// Uniform over the range that vLLM's random data set draws from, both ends included; or with a spread, gamma.
struct LengthRange {
  double mean;
  double spread;
  Tokens low;
  Tokens high;
  Tokens most;

  LengthRange(Tokens mean_length, double ratio, double gamma_spread, Tokens least, std::optional<Tokens> cut = {})
      : mean(static_cast<double>(mean_length)),
        spread(gamma_spread),
        low(std::max(least, static_cast<Tokens>(std::floor(mean * (1 - ratio))))),
        high(std::max(least, static_cast<Tokens>(std::ceil(mean * (1 + ratio))))),
        most(cut.value_or(spread > 0 ? max_workload_tokens : high)) {}

  Tokens draw(Pcg64Integers& uniform, LegacyGamma& gamma) const {
    if (spread == 0 || mean == 0) return std::min(uniform.draw(low, high), most);
    return std::clamp<Tokens>(std::llround(draw_around(mean, spread, gamma)), 1, most);
  }
};

/// What is drawn for a conversation before any of its requests is made.
struct Opening {
  Tokens input = 0;
  Tokens output = 0;
  int turns = 1;
};

class Synthesizer {
 public:
  explicit Synthesizer(const WorkloadOptions& options)
      : options_(options),
        labeller_(options.overlay, options.seed),
        inputs_(options.input_len, options.range_ratio, options.input_spread, 0, options.max_input_len),
        outputs_(options.output_len, options.range_ratio, options.output_spread, 1, options.max_output_len),
        later_inputs_(options.turn_len.value_or(options.input_len), options.range_ratio, options.input_spread, 1,
                      options.max_input_len),
        input_tails_(stream(Draw::input_tail)),
        output_tails_(stream(Draw::output_tail)),
        later_lengths_(stream(Draw::turn_lengths)),
        delays_(stream(Draw::delay)) {}

  Workload make(const Progress& progress) && {
    const std::vector<Opening> openings = draw_openings();
    const std::int64_t count = std::ssize(openings);
    workload_.arrivals.reserve(count_requests(openings));
    const std::vector<Duration> times = draw_arrival_times(options_, count);
    std::vector<std::optional<std::int64_t>> stream_ends(std::min(options_.streams, count));

    for (std::int64_t number = 0; number < count; ++number) {
      const std::size_t first = workload_.arrivals.size();
      add_conversation(number, openings[number], times[number]);
      if (!stream_ends.empty()) {
        Arrival& opening = workload_.arrivals[first];
        opening.after = std::exchange(stream_ends[number % options_.streams], std::ssize(workload_.arrivals) - 1);
        if (opening.after) opening.delay = draw_delay(options_.think_seconds);
      }
      if (progress && number % 65536 == 65535) progress("making requests", number, count);
    }
    if (progress && count >= 65536) progress("making requests", count, count);
    return std::move(workload_);
  }

 private:
  std::uint64_t stream(Draw use) const { return stream_of(options_.seed, use); }

  /// vLLM draws all the input lengths, and then all the output lengths.
  std::vector<Opening> draw_openings() {
    if (options_.prefix_len + inputs_.low < 1) {
      throw InputError(fmt::format("--input-len {} with --range-ratio {} allows an empty prompt", options_.input_len,
                                   options_.range_ratio));
    }
    std::vector<Opening> openings(options_.num_prompts.value_or(WorkloadOptions::default_num_prompts));
    Pcg64Integers lengths(options_.seed);
    Pcg64Integers turns(stream(Draw::turn_count));
    LegacyGamma turns_tails(stream(Draw::turns_tail));
    for (Opening& opening : openings) {
      opening.input = inputs_.draw(lengths, input_tails_);
    }
    for (Opening& opening : openings) {
      opening.output = outputs_.draw(lengths, output_tails_);
      opening.turns = static_cast<int>(turns.draw(options_.turns, options_.max_turns.value_or(options_.turns)));
      if (options_.turns_spread == 0) continue;
      const double drawn = std::round(draw_around(options_.turns, options_.turns_spread, turns_tails));
      opening.turns = static_cast<int>(std::clamp<double>(drawn, 1, options_.max_turns.value_or(most_turns)));
    }
    return openings;
  }

  std::int64_t count_requests(const std::vector<Opening>& openings) const {
    std::int64_t requests = 0;
    std::int64_t remembered = 0;
    for (const Opening& opening : openings) {
      const std::int64_t of_sub_agents = std::int64_t{opening.turns - 1} * options_.fan_out * options_.fan_out_turns;
      const std::int64_t before_the_last = std::int64_t{opening.turns - 1} * (1 + options_.fan_out);
      requests += opening.turns + of_sub_agents;
      remembered += (opening.turns + of_sub_agents) * before_the_last / 2 + of_sub_agents * options_.fan_out_turns / 2;
      if (requests > max_workload_requests) break;
    }
    if (requests > max_workload_requests) {
      throw InputError(fmt::format("--num-prompts and --turns make {} requests or more; the limit is {}", requests,
                                   max_workload_requests));
    }
    if (remembered > max_remembered_turns) {
      throw InputError(fmt::format("--turns: the prompts would hold {} earlier turns in all; the limit is {}",
                                   remembered, max_remembered_turns));
    }
    return requests;
  }

  Duration draw_delay(double mean) { return Duration{draw_around(mean, options_.delay_spread, delays_)}; }

  /// One agent of a conversation, as far as it has got.
  struct Agent {
    int number = 0;
    Prompt history;
    std::optional<std::int64_t> last;  ///< The request that its next one follows.
  };

  /// What its agents have in common.
  struct Conversation {
    std::int64_t number = 0;
    Duration start{};
    std::uint32_t prefix_group = 0;
    int turns = 0;
    int agents = 1;
  };

  void add_conversation(std::int64_t number, const Opening& opening, Duration start) {
    Conversation conversation{number, start, random_below(stream(Draw::prefix_group), number, options_.prefix_groups)};
    const std::uint64_t prefix = random_bits(stream(Draw::prefix_tokens), conversation.prefix_group);
    Agent main{.history = Prompt::made_up(prefix, options_.prefix_len)};
    add_turn(conversation, main, opening.input, opening.output);
    for (int turn = 1; turn < opening.turns; ++turn) {
      if (options_.fan_out > 0) {
        fan_out_and_join(conversation, main);
      } else {
        add_later_turn(conversation, main);
      }
    }
  }

  void fan_out_and_join(Conversation& conversation, Agent& main) {
    const Agent parent = main;
    std::vector<std::int64_t> ends;
    for (int count = 0; count < options_.fan_out; ++count) {
      Agent sub_agent = parent;
      sub_agent.number = conversation.agents++;
      for (int turn = 0; turn < options_.fan_out_turns; ++turn) {
        add_later_turn(conversation, sub_agent);
      }
      ends.push_back(std::ssize(workload_.arrivals) - 1);
      const Prompt::Stretch answer = sub_agent.history.stretches().back();
      main.history.append_made_up(answer.seed, answer.end);
    }
    const Tokens input = later_inputs_.draw(later_lengths_, input_tails_);
    add_turn(conversation, main, input, outputs_.draw(later_lengths_, output_tails_));
    Arrival& join = workload_.arrivals.back();
    join.after = ends.back();
    join.also_after.assign(ends.begin(), ends.end() - 1);
    workload_.arrivals[parent.last.value_or(0)].request.tool = "sub-agents";
  }

  void add_later_turn(Conversation& conversation, Agent& agent) {
    const std::int64_t before = agent.last.value_or(0);
    const Tokens input = later_inputs_.draw(later_lengths_, input_tails_);
    add_turn(conversation, agent, input, outputs_.draw(later_lengths_, output_tails_));
    const Duration tool_call = draw_delay(options_.tool_seconds);
    if (options_.tool_seconds > 0) {
      Submission& caller = workload_.arrivals[before].request;
      caller.tool = "tool";
      caller.labels.attributes.set("tool_seconds", seconds(tool_call));
      caller.labels.attributes.mark_as_hindsight("tool_seconds");
    }
    workload_.arrivals.back().after = before;
    workload_.arrivals.back().delay = tool_call + draw_delay(options_.think_seconds);
  }

  void add_turn(Conversation& conversation, Agent& agent, Tokens input, Tokens output) {
    const int turn = conversation.turns++;
    const auto seed_of = [&](Draw use) { return random_bits(random_bits(stream(use), conversation.number), turn); };
    agent.history.append_made_up(seed_of(Draw::prompt_tokens), input);
    Arrival arrival{.request = labeller_.request(conversation.number, turn, output), .at = conversation.start};
    Submission& request = arrival.request;
    request.prompt = agent.history;
    if (options_.prefix_groups > 1) request.labels.attributes.set("prefix_group", conversation.prefix_group);
    if (options_.max_turns.value_or(options_.turns) > 1) {
      request.labels.conversation = conversation.number;
      request.labels.turn = turn;
      request.labels.agent = agent.number;
      if (options_.tool_seconds > 0) request.labels.attributes.set("expected_tool_seconds", options_.tool_seconds);
      // The last turn is forced too, so that until it ends nothing but `tool_seconds` tells that it is the last.
      const Tokens generated = std::min(output, request.max_tokens);
      request.forced_output = Prompt::made_up(seed_of(Draw::output_tokens), generated);
      agent.history.append_made_up(seed_of(Draw::output_tokens), generated);
    }
    agent.last = std::ssize(workload_.arrivals);
    workload_.arrivals.push_back(std::move(arrival));
  }

  const WorkloadOptions& options_;
  Labeller labeller_;
  LengthRange inputs_;
  LengthRange outputs_;
  LengthRange later_inputs_;
  LegacyGamma input_tails_;
  LegacyGamma output_tails_;
  Pcg64Integers later_lengths_;
  LegacyGamma delays_;
  Workload workload_;
};

/// The made-up background load: single requests or conversations, in an open loop or in streams. The turns of a
/// conversation are numbered one after another.
Workload make_synthetic(const WorkloadOptions& options, const Progress& progress) {
  return Synthesizer(options).make(progress);
}

}  // namespace
}  // namespace serve::detail

namespace serve {
namespace {

namespace traces = detail::traces;

Workload load_trace(const WorkloadOptions& options, const Progress& progress) {
  const std::string& source = options.trace.source;
  const traces::PublishedTrace* published = traces::find_published(source);
  std::error_code ignored;
  if (published == nullptr && std::filesystem::is_directory(source, ignored)) {
    return traces::draw_sessions_from_folder(source, options, progress);
  }
  const std::filesystem::path file =
      published == nullptr ? traces::require_trace_file(source)
                           : traces::fetch_published(*published, traces::TraceStore::from_environment(), progress);
  const std::string name = source == "-" ? "standard input" : source;
  std::string text = detail::read_text(file, traces::max_trace_size, traces::RowCounter(name));
  if (traces::holds_sessions(text)) return traces::draw_sessions(name, std::move(text), options);
  if (options.trace.max_pause || options.trace.max_context) {
    throw InputError(name + ": the trace has no agents' sessions for --max-pause or --max-context to act on");
  }
  return traces::replay_trace(name, std::move(text), options, progress);
}

/// Injected requests are numbered after the background's, so that adding them renumbers nothing.
void inject(Workload& workload, const WorkloadOptions& options) {
  if (options.injections.empty()) return;
  std::int64_t total = std::ssize(workload.arrivals);
  for (const Injection& injection : options.injections) {
    total += injection.count;
  }
  if (total > max_workload_requests) {
    throw InputError(fmt::format("--inject makes {} requests in all; the limit is {}", total, max_workload_requests));
  }
  for (Arrival& arrival : workload.arrivals) {
    Attributes& attributes = arrival.request.labels.attributes;
    if (!attributes.has("group")) attributes.set("group", "background");
  }

  const std::uint64_t seed = detail::stream_of(options.seed, detail::Draw::injected_tokens);
  const detail::Labeller labeller(options.overlay, seed);
  std::uint64_t number = 0;
  for (const Injection& injection : options.injections) {
    const Tokens input = injection.input_len.value_or(options.input_len);
    if (input == 0) throw InputError("--inject needs an input-len of its own when --input-len is 0");
    for (std::int64_t i = 0; i < injection.count; ++i, ++number) {
      Submission request = labeller.request(number, 0, injection.output_len.value_or(options.output_len));
      request.prompt = Prompt::made_up(random_bits(scramble(seed), number), input);
      request.labels.attributes.set("group", injection.group);
      workload.add(std::move(request), injection.at);
    }
  }
}

Tokens true_length(const Arrival& arrival) { return arrival.request.output_length.value_or(0); }

/// One limit for all tells a policy nothing about any one output, and the longest cuts none.
void share_limit(Workload& workload) {
  const Tokens longest = true_length(*std::ranges::max_element(workload.arrivals, {}, true_length));
  for (Arrival& arrival : workload.arrivals) {
    if (arrival.request.max_tokens == detail::shared_limit) arrival.request.max_tokens = longest;
  }
}

/// What the requests tell of their lengths, be it by the options or by a trace's own columns.
void judge_predictions(Workload& workload, const Overlay& overlay) {
  std::set<Tokens> limits;  // Of those that have no hint.
  bool all_exact = true;
  bool lengths_differ = false;
  for (const Arrival& arrival : workload.arrivals) {
    const Submission& request = arrival.request;
    if (!request.labels.length_hint && !request.limit_is_exact) limits.insert(request.max_tokens);
    all_exact = all_exact && request.labels.length_hint == true_length(arrival);
    lengths_differ = lengths_differ || true_length(arrival) != true_length(workload.arrivals.front());
  }
  workload.lacks_predictions = limits.size() == 1;
  workload.hints_are_exact = overlay.length_hints == 0 || (all_exact && lengths_differ && !overlay.length_hints);
}

}  // namespace

Workload make_workload(const WorkloadOptions& options, const Progress& progress) {
  detail::check_workload_options(options);
  Workload workload =
      options.trace.source.empty() ? detail::make_synthetic(options, progress) : load_trace(options, progress);
  inject(workload, options);
  share_limit(workload);
  judge_predictions(workload, options.overlay);
  workload.must_fit = options.trace.source.empty();
  workload.max_concurrency = options.max_concurrency;
  return workload;
}

std::string trace_digest(const WorkloadOptions& options) {
  const std::string& source = options.trace.source;
  if (source.empty() || source == "-") return {};
  if (const traces::PublishedTrace* published = traces::find_published(source)) return std::string(published->sha256);
  const std::filesystem::path file = traces::require_trace_file(source);
  if (std::filesystem::is_directory(file)) return traces::digest_of_folder(file);
  return std::filesystem::is_regular_file(file) ? detail::hash_file(file, detail::HashKind::sha256) : "";
}

}  // namespace serve
