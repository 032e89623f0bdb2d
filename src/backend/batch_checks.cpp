#include "src/backend/batch_checks.hpp"

#include <algorithm>

#include <fmt/format.h>

#include <serve/core/error.hpp>

namespace serve::detail {

void check_tokens(const Segment& segment, const ModelShape& shape) {
  if (segment.start < 0 || segment.count < 1 || std::ssize(segment.tokens) != segment.count) {
    throw Error(
        fmt::format("a segment of {} tokens at {} has {} ids", segment.count, segment.start, segment.tokens.size()));
  }
  if (segment.drafts < 0 || segment.drafts >= segment.count || (segment.drafts > 0 && !segment.order.sampling)) {
    throw Error(fmt::format("{} guesses cannot be judged in a segment of {} tokens", segment.drafts, segment.count));
  }
  if (segment.drafts_from_mtp && !shape.mtp) throw Error("guesses were left to an MTP head that is not loaded");
  const auto check = [&](TokenId token) {
    if (token < 0 || token >= shape.vocabulary) throw Error(fmt::format("token {} is not in the vocabulary", token));
  };
  std::ranges::for_each(segment.tokens, check);
  check(segment.next_token);
}

void check_reserved(std::string_view kind, int id, std::int64_t count) {
  if (id < 0 || id >= count) throw Error(fmt::format("{} {} is not among the {} reserved", kind, id, count));
}

void check_reserved(const StateUse& use, std::int64_t slots, std::int64_t saved_states) {
  check_reserved("slot", number(use.slot), slots);
  if (use.restore) check_reserved("saved state", number(*use.restore), saved_states);
  if (use.save) check_reserved("saved state", number(*use.save), saved_states);
}

}  // namespace serve::detail
