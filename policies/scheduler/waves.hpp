#pragma once
#include <serve/policy/greedy.hpp>

namespace serve {

/// Reads prompts in waves, between steps that only decode. It is ServeLab's own; see
/// bench/studies/past-the-wall/README.md.
///
/// A step has a fixed cost, and on some engines a hybrid model's decodes cost several times more beside a prefill. So
/// prompts gather until they fill a step or the oldest has waited long enough, and go when the decodes are far enough
/// ahead of their SLO to sit it out. If Step::estimate says that one mixed step is cheaper than two, nothing gathers.
class Waves {
 public:
  using Events = Listen<Finished>;

  void declare(Parameters& p) {
    p.add("ttft", ttft_, "seconds to the first token, for a request without an SLO").between(1e-6, 1e6);
    p.add("tpot", tpot_, "mean seconds for each later token, likewise").between(1e-6, 1e6);
    p.add("patience", patience_, "share of the time to the first token that may go on gathering").between(0, 1);
    p.add("urgency", urgency_, "share of it after which a prompt goes before the decodes").between(0, 1e6);
    p.add("risk", risk_, "share of outputs that may be shorter than they are taken to be").between(0, 1);
  }

  /// Keeps `shortest_` near that quantile of the outputs' lengths.
  void on(const Finished& event) {
    shortest_ = std::max(2.0, shortest_ * std::exp(0.2 * (event.request.generated < shortest_ ? risk_ - 1 : risk_)));
  }

  void schedule(Step& step) {
    std::vector<Work> batch;
    for (const Request& request : step.resident()) {
      if (request.decoding()) batch.push_back(step.work(request, 1));
    }
    Wave wave = gather(step);
    bool decodes_run = !batch.empty();
    if (decodes_run && !wave.work.empty()) {
      const Duration decoding = step.estimate(batch);
      batch.insert(batch.end(), wave.work.begin(), wave.work.end());
      const Duration mixed = step.estimate(batch) - decoding;  // By how much the wave holds the decodes up,
      const Duration apart = step.estimate(wave.work);         // in their step or in one of its own.
      const Time next_chance = step.now() + decoding + apart;
      const bool is_ripe = mixed < apart || wave.is_full || next_chance > wave.ripe;
      if (next_chance < wave.urgent && (!is_ripe || std::min(mixed, apart) > least_slack(step, decoding))) wave = {};
      decodes_run = mixed < apart || wave.work.empty();
    }
    if (decodes_run) run_decodes(step, step.resident(), [](Step& same) -> auto& { return same.newest_resident(); });
    for (std::size_t i = 0; i < wave.work.size() && !step.has_preempted(); ++i) {
      step.run(*wave.requests[i], step.chunks_prompts() ? wave.work[i].count : all_tokens);
    }
    if (step.tokens_left() == step.token_budget()) step.continue_residents();  // The wave found no room after all.
  }

 private:
  struct Wave {
    std::vector<const Request*> requests;
    std::vector<Work> work;
    Time ripe = never;
    Time urgent = never;
    bool is_full = false;
  };

  static Duration slo_or(Duration slo, double fallback) { return slo < forever ? slo : Duration{fallback}; }

  /// The longest pause after which every decode still meets its TPOT, even if it ends as early as it is taken to.
  Duration least_slack(Step& step, Duration decoding) const {
    Duration least = forever;
    for (const Request& request : step.resident()) {
      const Duration tpot = slo_or(request.slo.tpot, tpot_);
      if (!request.decoding() || step.estimate_alone(step.work(request, 1)) >= tpot) continue;  // It never could.
      const Tokens length = std::clamp<Tokens>(std::llround(shortest_), request.generated + 1, request.max_tokens);
      const Time due = request.first_token + (length - 1) * tpot;
      least = std::min(least, due - step.now() - (length - request.generated) * decoding);
    }
    return least;
  }

  /// Prompts go by deadline, each put back by the time that it takes, so that a long one holds up no short ones.
  /// A newcomer takes a state's slot at once and pages over time: it must fit beside everybody's prompt and next page.
  Wave gather(Step& step) const {
    const auto due = [&](const Request& r, double share) { return r.arrival + share * slo_or(r.slo.ttft, ttft_); };
    const auto rank = [&](const Request& r) { return due(r, 1) + step.estimate_alone(step.uncut_work(r)); };
    const auto need = [&](auto& r) { return step.need(r, std::min(r.known() + step.block_size(), r.longest())); };
    Requests prompts;
    Memory room = step.available();
    for (const Request& request : step.resident()) {
      if (!request.decoding()) prompts.push_back(request);
      if (step.waiting_count() > 0) room -= need(request);
    }
    Tokens tokens = 0;
    std::int64_t batch_slots = step.seats_left();
    for (const Request& request : step.waiting_by(rank)) {
      if (tokens >= step.token_budget() || batch_slots-- == 0) break;
      room -= need(request);
      if (room < Memory{} && (step.resident_count() > 0 || tokens > 0)) {
        step.blame(Obstacle::memory);
        break;
      }
      tokens += step.uncut_work(request).count;
      prompts.push_back(request);
    }
    Wave wave;
    Tokens left = step.token_budget();
    for (const Request& request : prompts.sorted_by(rank)) {
      wave.requests.push_back(&request);
      left -= wave.work.emplace_back(step.uncut_work(request, left)).count;
      wave.ripe = std::min(wave.ripe, due(request, patience_));
      wave.urgent = std::min(wave.urgent, due(request, urgency_));
      wave.is_full = left == 0;
      if (wave.is_full) break;
    }
    return wave;
  }

  double ttft_ = 2, tpot_ = 0.15;
  double patience_ = 0.5, urgency_ = 0.85, risk_ = 0.05;
  double shortest_ = 8;  ///< The tokens that any output is taken to have.
};

}  // namespace serve
