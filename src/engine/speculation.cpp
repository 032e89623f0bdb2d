#include "src/engine/speculation.hpp"

#include <utility>

#include <fmt/format.h>

namespace serve::detail {

void Speculation::ask_drafter(Sequence& sequence, Tokens most) {
  const Wiring::Drafter& drafter = *drafter_;
  DraftTokens& offer = sequence.draft;
  Draft draft(sequence, sequence.text, most, offer.tokens);
  timed(drafter_time_, [&] { drafter.draft(draft); });
  for (const TokenId token : offer.tokens) {
    if (token >= 0 && token < config_.model.shape.vocabulary) continue;
    break_rule(drafter.policy, moment_,
               fmt::format("guessed token {}, and the model has 0 to {}", token, config_.model.shape.vocabulary - 1));
  }
  if (draft.asks_mtp() && !drafter.uses_mtp) {
    break_rule(drafter.policy, moment_, "called ask_mtp() without declaring `static constexpr bool uses_mtp = true`");
  }
  if (draft.asks_mtp() && !offer.tokens.empty()) {
    break_rule(drafter.policy, moment_, "called both add() and ask_mtp() for one draft");
  }
  offer.from_mtp = draft.asks_mtp();
  if (offer.from_mtp) offer.tokens.resize(most);
  offer.count = std::ssize(offer.tokens);
  offer.tokens.insert(offer.tokens.begin(), sequence.text.back());
}

Tokens Speculation::drafts_on_offer(Sequence& sequence) {
  DraftTokens& offer = sequence.draft;
  if (std::exchange(offer.position, sequence.known()) == sequence.known()) return offer.count;
  // The step yields a token beyond its draft tokens, and that one too has to be within the limit.
  const Tokens most = std::min(config_.info.draft_tokens, sequence.limit - sequence.generated - 1);
  offer.count = 0;
  if (most <= 0) return 0;
  if (config_.has_tensors()) {
    ask_drafter(sequence, most);
  } else if (config_.draft_model) {
    const auto [offered, right] = config_.draft_model(sequence.id, sequence.seed, offer.position);
    offer.count = std::min(offered, most);
    offer.right = right;
    offer.from_mtp = config_.model.shape.mtp;
  }
  offer.record = record_.size();
  if (offer.count > 0) record_.push_back({sequence.id, offer.position, offer.count});
  return offer.count;
}

void Speculation::record_verdict(const Sequence& sequence, Tokens verified, Tokens accepted) {
  const DraftTokens& offer = sequence.draft;
  const bool offered_now = offer.record < record_.size() && record_[offer.record].request == sequence.id;
  (offered_now ? record_[offer.record] : record_.emplace_back()) = {sequence.id, offer.position, offer.count, verified,
                                                                    accepted};
}

}  // namespace serve::detail
