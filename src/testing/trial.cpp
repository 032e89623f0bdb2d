#include <algorithm>

#include <fmt/format.h>

#include "src/testing/rig.hpp"

namespace serve::detail {
namespace {

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : seed_(seed) {}

  std::uint64_t bits() { return random_bits(seed_, draws_++); }
  std::int64_t between(std::int64_t low, std::int64_t high) {
    return low + random_below(seed_, draws_++, high - low + 1);
  }
  bool one_in(int count) { return between(1, count) == 1; }
  std::int64_t among(std::initializer_list<std::int64_t> values) {
    return values.begin()[between(0, std::ssize(values) - 1)];
  }

 private:
  std::uint64_t seed_;
  std::uint64_t draws_ = 0;
};

Labels draw_labels(const TrialRequest& request) {
  Dice dice(scramble(request.seed));
  Labels labels{.tenant = fmt::format("tenant-{}", dice.between(0, 2)),
                .priority = static_cast<int>(dice.between(-1, 2))};
  // A trial's steps take some tens of milliseconds, so some of these are met and some are hopeless.
  if (!dice.one_in(4)) labels.slo.ttft = Duration{0.01 * dice.among({1, 10, 50, 500})};
  if (!dice.one_in(4)) labels.slo.tpot = Duration{0.001 * dice.among({5, 30, 200})};
  if (dice.one_in(4)) labels.slo.e2el = Duration{dice.between(1, 5)};
  if (!dice.one_in(4)) labels.length_hint = dice.between(1, 2 * request.output);
  labels.conversation = request.family;
  labels.turn = static_cast<int>(dice.between(0, 2));
  if (dice.one_in(2)) labels.attributes.set("tool_seconds", 0.05 * dice.between(0, 20));
  return labels;
}

TrialRequest draw_request(Dice& dice, const Trial& trial, std::int64_t at) {
  const Tokens room = std::min(trial.pages * trial.block_size, Trial::max_model_len);
  TrialRequest request{.at = at, .family = static_cast<int>(dice.between(0, 2)), .seed = dice.bits()};
  request.shared = dice.one_in(2) ? dice.between(1, room / 3) : 0;
  request.own = dice.one_in(6) ? 1 : dice.between(1, room / 4);
  request.output = dice.one_in(6) ? 1 : dice.between(2, std::min<Tokens>(room / 3, trial.real ? 16 : 60));
  if (dice.one_in(12)) request.own = dice.between(room / 2, 2 * room);  // It barely fits, or never.
  request.limit = dice.one_in(2) ? request.output : dice.between(request.output, 2 * room);
  if (dice.one_in(7)) request.cancel_after = dice.between(0, 12);
  request.labelled = !dice.one_in(5);
  return request;
}

}  // namespace

Submission TrialRequest::submission() const {
  Submission submission{.prompt = Prompt::made_up(family, shared).append_made_up(seed, own),
                        .max_tokens = limit,
                        .output_length = output,
                        .ignore_eos = true};
  submission.sampling = {.temperature = 1, .seed = seed, .logprobs = 2};
  if (labelled) submission.labels = draw_labels(*this);
  if (submission.labels.attributes.has("tool_seconds")) submission.tool = "tool";
  return submission;
}

Trial draw_trial(std::uint64_t seed, bool real) {
  Dice dice(seed);
  Trial trial{.real = real,
              .hybrid = dice.one_in(2),
              .reuses_prefixes = dice.one_in(2),
              .chunked_prefill = !dice.one_in(6),
              .max_num_seqs = dice.among({1, 2, 3, 8, 64}),
              .max_num_batched_tokens = dice.among({3, 16, 33, 64, 512}),
              .block_size = dice.among({4, 16}),
              .pages = dice.among({6, 10, 24, 24, 200}),
              .slots = dice.between(1, 4)};
  std::int64_t at = 0;
  for (std::int64_t count = dice.between(4, real ? 12 : 40); count > 0; --count) {
    if (dice.one_in(3)) at += dice.among({1, 2, 5, 80});  // Bursts, trickles and lulls.
    trial.requests.push_back(draw_request(dice, trial, at));
  }
  trial.drops_tokens = dice.one_in(4);
  trial.budget = dice.among({2, 8, 20, 70});
  trial.interval = dice.among({1, 5, 16});
  trial.speculates = dice.one_in(3);
  trial.draft_tokens = dice.among({1, 3, 9});
  trial.has_tiers = dice.one_in(3);
  trial.host_pools = 0.5 * static_cast<double>(dice.among({0, 1, 2, 2, 8}));
  trial.disk_pools = static_cast<double>(dice.among({0, 1, 8}));
  trial.swaps = dice.one_in(2);
  trial.loads_whole = dice.one_in(2);
  return trial;
}

std::string describe_trial(const Trial& trial) {
  std::string text = fmt::format(
      "  A {} model on {}; max-num-seqs {}, max-num-batched-tokens {}, chunked prefill {}, prefix reuse {}.\n"
      "  The pool has room for {} pages of {} tokens{}.\n",
      trial.hybrid ? "hybrid" : "plain-attention", trial.real ? "cpu" : "sim", trial.max_num_seqs,
      trial.max_num_batched_tokens, trial.chunked_prefill ? "on" : "off", trial.reuses_prefixes ? "on" : "off",
      trial.pages, trial.block_size, trial.hybrid ? fmt::format(" and {} states", trial.slots) : "");
  if (trial.drops_tokens) {
    text +=
        fmt::format("  Tokens are dropped, with a budget of {} and an interval of {}.\n", trial.budget, trial.interval);
  }
  if (trial.has_tiers) {
    text += fmt::format("  The host has {:g} times the pool's room, and the disk {:g}; victims {}.\n", trial.host_pools,
                        trial.disk_pools, trial.swaps ? "are swapped out" : "recompute");
  }
  if (trial.speculates) text += fmt::format("  A drafter offers up to {} tokens.\n", trial.draft_tokens);
  text += "  request  at step  prompt  output  limit\n";
  int index = 0;
  for (const TrialRequest& request : trial.requests) {
    text += fmt::format("  {:7}  {:7}  {:6}  {:6}  {:5}", index++, request.at, request.prompt(), request.output,
                        request.limit);
    if (request.shared > 0)
      text += fmt::format("  begins with {} tokens of prefix {};", request.shared, request.family);
    if (request.cancel_after) text += fmt::format("  cancelled after {} steps;", *request.cancel_after);
    if (request.labelled) {
      const Labels labels = draw_labels(request);
      text +=
          fmt::format("  {}, priority {}, SLO {:g}/{:g}/{:g} s, hint {}, conversation {}, turn {}, tool_seconds {:g};",
                      labels.tenant, labels.priority, seconds(labels.slo.ttft), seconds(labels.slo.tpot),
                      seconds(labels.slo.e2el), labels.length_hint ? std::to_string(*labels.length_hint) : "none",
                      request.family, labels.turn, labels.attributes.number("tool_seconds"));
    }
    if (text.back() == ';') text.pop_back();
    text += '\n';
  }
  return text;
}

namespace {

/// A policy that loops for a thousand steps at each attempt must not hold the report up for long.
constexpr int most_attempts = 3000;

class Shrinker {
 public:
  Shrinker(Trial trial, const std::function<bool(const Trial&)>& fails) : best_(std::move(trial)), fails_(&fails) {}

  Trial run() {
    do {
      improved_ = false;
      drop_requests();
      simplify_set_up();
      for (std::size_t index = 0; index < best_.requests.size(); ++index) {
        halve_gap_before(index);
        simplify_request(index);
      }
    } while (improved_);
    return best_;
  }

 private:
  bool keep_if_failing(Trial candidate) {
    if (++attempts_ > most_attempts || !(*fails_)(candidate)) return false;
    best_ = std::move(candidate);
    improved_ = true;
    return true;
  }

  void drop_requests() {
    for (std::int64_t count = std::ssize(best_.requests) / 2; count >= 1; count /= 2) {
      for (std::int64_t first = 0; first + count <= std::ssize(best_.requests) && count < std::ssize(best_.requests);) {
        Trial fewer = best_;
        fewer.requests.erase(fewer.requests.begin() + first, fewer.requests.begin() + first + count);
        if (!keep_if_failing(std::move(fewer))) first += count;
      }
    }
  }

  void simplify_set_up() {
    for (const auto& [flag, plain] : {std::pair{&Trial::real, false},
                                      {&Trial::hybrid, false},
                                      {&Trial::speculates, false},
                                      {&Trial::swaps, false},
                                      {&Trial::has_tiers, false},
                                      {&Trial::reuses_prefixes, false},
                                      {&Trial::drops_tokens, false},
                                      {&Trial::chunked_prefill, true}}) {
      Trial plainer = best_;
      if (std::exchange(plainer.*flag, plain) != plain) keep_if_failing(std::move(plainer));
    }
  }

  /// Later requests move with it, so that a burst stays one.
  void halve_gap_before(std::size_t index) {
    for (bool kept = true; kept;) {
      const std::int64_t gap = best_.requests[index].at - (index == 0 ? 0 : best_.requests[index - 1].at);
      Trial sooner = best_;
      for (TrialRequest& request : std::span(sooner.requests).subspan(index)) {
        request.at -= (gap + 1) / 2;
      }
      kept = gap > 0 && keep_if_failing(std::move(sooner));
    }
  }

  void simplify_request(std::size_t index) {
    const std::function<void(TrialRequest&)> changes[] = {
        [](TrialRequest& one) { one.cancel_after.reset(); },
        [](TrialRequest& one) { one.labelled = false; },
        [](TrialRequest& one) { one.shared /= 2; },
        [](TrialRequest& one) { one.own = (one.own + 1) / 2; },
        [](TrialRequest& one) { one.output = (one.output + 1) / 2; },
        [](TrialRequest& one) { one.limit = one.output; },
    };
    for (const auto& change : changes) {
      for (bool kept = true; kept;) {
        Trial simpler = best_;
        change(simpler.requests[index]);
        kept = simpler.requests[index] != best_.requests[index] && keep_if_failing(std::move(simpler));
      }
    }
  }

  Trial best_;
  const std::function<bool(const Trial&)>* fails_;
  bool improved_ = false;
  int attempts_ = 0;
};

}  // namespace

Trial shrink_trial(Trial trial, const std::function<bool(const Trial&)>& fails) {
  return Shrinker(std::move(trial), fails).run();
}

}  // namespace serve::detail
