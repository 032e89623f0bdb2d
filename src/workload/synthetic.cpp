#include "src/workload/synthetic.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include <fmt/format.h>

#include <serve/core/error.hpp>

#include "src/workload/draws.hpp"
#include "src/workload/numpy_random.hpp"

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
    for (Opening& opening : openings) {
      opening.input = inputs_.draw(lengths, input_tails_);
    }
    for (Opening& opening : openings) {
      opening.output = outputs_.draw(lengths, output_tails_);
      opening.turns = static_cast<int>(turns.draw(options_.turns, options_.max_turns.value_or(options_.turns)));
    }
    return openings;
  }

  static std::int64_t count_requests(const std::vector<Opening>& openings) {
    std::int64_t requests = 0;
    std::int64_t remembered = 0;
    for (const Opening& opening : openings) {
      requests += opening.turns;
      remembered += std::int64_t{opening.turns} * (opening.turns - 1) / 2;
    }
    if (requests > max_workload_requests) {
      throw InputError(
          fmt::format("--num-prompts and --turns make {} requests; the limit is {}", requests, max_workload_requests));
    }
    if (remembered > max_remembered_turns) {
      throw InputError(fmt::format("--turns: the prompts would hold {} earlier turns in all; the limit is {}",
                                   remembered, max_remembered_turns));
    }
    return requests;
  }

  Duration draw_delay(double mean) { return Duration{draw_around(mean, options_.delay_spread, delays_)}; }

  void add_conversation(std::int64_t number, const Opening& opening, Duration start) {
    const std::uint32_t group = random_below(stream(Draw::prefix_group), number, options_.prefix_groups);
    Prompt history = Prompt::made_up(random_bits(stream(Draw::prefix_tokens), group), options_.prefix_len);
    const std::uint64_t prompt_seeds = random_bits(stream(Draw::prompt_tokens), number);
    const std::uint64_t output_seeds = random_bits(stream(Draw::output_tokens), number);
    const bool has_turns = options_.max_turns.value_or(options_.turns) > 1;

    for (int turn = 0; turn < opening.turns; ++turn) {
      const Tokens input = turn == 0 ? opening.input : later_inputs_.draw(later_lengths_, input_tails_);
      const Tokens output = turn == 0 ? opening.output : outputs_.draw(later_lengths_, output_tails_);
      history.append_made_up(random_bits(prompt_seeds, turn), input);
      Arrival arrival{.request = labeller_.request(number, turn, output), .at = start};
      Submission& request = arrival.request;
      request.prompt = history;
      if (options_.prefix_groups > 1) request.labels.attributes.set("prefix_group", group);
      if (has_turns) {
        request.labels.conversation = number;
        request.labels.turn = turn;
        if (options_.tool_seconds > 0) request.labels.attributes.set("expected_tool_seconds", options_.tool_seconds);
        // The last turn is forced too, so that nothing but `tool_seconds` tells that a conversation goes on.
        const Tokens generated = std::min(output, request.max_tokens);
        request.forced_output = Prompt::made_up(random_bits(output_seeds, turn), generated);
        history.append_made_up(random_bits(output_seeds, turn), generated);
      }
      if (turn > 0) follow_last_turn(arrival);
      workload_.arrivals.push_back(std::move(arrival));
    }
  }

  void follow_last_turn(Arrival& arrival) {
    const Duration tool_call = draw_delay(options_.tool_seconds);
    if (options_.tool_seconds > 0) {
      Attributes& attributes = workload_.arrivals.back().request.labels.attributes;
      attributes.set("tool_seconds", seconds(tool_call));
      attributes.mark_as_hindsight("tool_seconds");
    }
    arrival.after = std::ssize(workload_.arrivals) - 1;
    arrival.delay = tool_call + draw_delay(options_.think_seconds);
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

}  // namespace

Workload make_synthetic(const WorkloadOptions& options, const Progress& progress) {
  return Synthesizer(options).make(progress);
}

}  // namespace serve::detail
