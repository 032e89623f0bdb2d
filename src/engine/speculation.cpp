#include "src/engine/speculation.hpp"

#include <fmt/format.h>

#include <serve/core/error.hpp>

#include "src/engine/set_up.hpp"
#include "src/support/timed.hpp"

namespace serve::detail {
namespace {

void check_speculation(const EngineState& state, const CodecTable& codecs, const EngineOptions& options) {
  const std::vector<Wiring::Drafter>& drafters = state.wiring.drafters;
  const std::string& name = drafters.front().policy;
  if (drafters.size() > 1) throw InputError(fmt::format("there are two drafters, {} and {}", name, drafters[1].policy));
  if (options.draft_tokens < 1 || options.draft_tokens > most_draft_tokens) {
    throw InputError(
        fmt::format("--draft-tokens must be from 1 to {}, not {}", most_draft_tokens, options.draft_tokens));
  }
  if (const double rate = options.draft_rate.value_or(0); std::isnan(rate) || rate < 0 || rate > 1) {
    throw InputError("--draft-rate must be from 0 to 1");
  }
  if (!state.wiring.retentions.empty()) {
    throw InputError(fmt::format("the drafter {} cannot run with {}: token retention would count rejected guesses",
                                 name, state.wiring.retentions.front().policy));
  }
  if (codecs.kv_window() && (drafters.front().uses_mtp || on_gpu(options))) {
    throw InputError(fmt::format("the drafter {} cannot run {}under {}, whose KV window cannot take guesses back", name,
                                 drafters.front().uses_mtp ? "" : "on cuda ", state.info.quant));
  }
}

void ask_drafter(EngineState& state, Sequence& sequence, Tokens most) {
  const Wiring::Drafter& drafter = state.wiring.drafters.front();
  Guesses& guesses = sequence.guesses;
  Draft draft(sequence, sequence.text, most, guesses.tokens);
  timed(state.report.drafter_time, [&] { drafter.draft(draft); });
  for (const TokenId token : guesses.tokens) {
    if (token >= 0 && token < state.model.shape.vocabulary) continue;
    break_rule(drafter.policy, state.moment,
               fmt::format("guessed token {}, and the model has 0 to {}", token, state.model.shape.vocabulary - 1));
  }
  if (draft.asks_mtp() && !drafter.uses_mtp) {
    break_rule(drafter.policy, state.moment,
               "called ask_mtp() without declaring `static constexpr bool uses_mtp = true`");
  }
  if (draft.asks_mtp() && !guesses.tokens.empty()) {
    break_rule(drafter.policy, state.moment, "called both add() and ask_mtp() for one draft");
  }
  guesses.from_mtp = draft.asks_mtp();
  if (guesses.from_mtp) guesses.tokens.resize(most);
  guesses.count = std::ssize(guesses.tokens);
  guesses.tokens.insert(guesses.tokens.begin(), sequence.text.back());
}

}  // namespace

void set_up_speculation(EngineState& state, const CodecTable& codecs, const EngineOptions& options) {
  const bool has_rates = !options.acceptance.empty() || !options.acceptance_from.empty();
  if (state.wiring.drafters.empty()) {
    if (has_rates || options.draft_rate > 0) {
      throw InputError("--acceptance, --acceptance-from and --draft-rate need a --drafter");
    }
    return;
  }
  check_speculation(state, codecs, options);
  const Wiring::Drafter& drafter = state.wiring.drafters.front();
  state.info.drafter = drafter.policy;
  state.info.draft_tokens = options.draft_tokens;
  if (drafter.uses_mtp) state.model = with_mtp(state.model);
  if (on_sim(options)) {
    state.simulated_drafter = SimulatedDrafter(options);
    state.info.simulates_drafts = state.simulated_drafter.is_informed();
    if (!state.info.simulates_drafts && options.draft_rate != 0) {
      throw InputError(fmt::format(
          "sim has no text for the drafter {} to guess: give --acceptance or --acceptance-from", drafter.policy));
    }
  } else if (has_rates || options.draft_rate) {
    throw InputError("--acceptance, --acceptance-from and --draft-rate work only on the sim back end");
  }
}

Tokens guesses_on_offer(EngineState& state, Sequence& sequence) {
  Guesses& guesses = sequence.guesses;
  if (std::exchange(guesses.position, sequence.known()) == sequence.known()) return guesses.count;
  // The step yields a token beyond its guesses, and that one too has to be within the limit.
  const Tokens most = std::min(state.info.draft_tokens, sequence.limit - sequence.generated - 1);
  guesses.count = 0;
  if (most <= 0) return 0;
  if (state.info.backend.has_tensors) {
    ask_drafter(state, sequence, most);
  } else {
    const auto [offered, right] = state.simulated_drafter.draft(sequence.id, sequence.seed, guesses.position);
    guesses.count = std::min(offered, most);
    guesses.right = right;
    guesses.from_mtp = state.model.shape.mtp;
  }
  guesses.record = state.report.drafts.size();
  if (guesses.count > 0) state.report.drafts.push_back({sequence.id, guesses.position, guesses.count});
  return guesses.count;
}

void record_verdict(EngineState& state, const Sequence& sequence, Tokens verified, Tokens accepted) {
  const Guesses& guesses = sequence.guesses;
  std::vector<Drafted>& drafts = state.report.drafts;
  const bool offered_now = guesses.record < drafts.size() && drafts[guesses.record].request == sequence.id;
  (offered_now ? drafts[guesses.record] : drafts.emplace_back()) = {sequence.id, guesses.position, guesses.count,
                                                                    verified, accepted};
}

}  // namespace serve::detail
