#pragma once
// Chunk rules: how much of a prompt a step takes, and whether prefills or decodes come first.

#include <concepts>

#include <serve/policy/scheduler.hpp>

namespace serve {

/// Who has the first claim on a step's token budget.
enum class First {
  neither,   ///< Prefills and decodes are served alike, in one walk.
  decodes,   ///< Prefills get what the decodes leave.
  prefills,  ///< Decodes wait for a step in which there is nothing to prefill.
};

/// `chunk` is asked about a request that is not decoding, running or not, and gives the most tokens that it may have
/// in this step: 0 makes it wait. With chunked prefill turned off, any other answer admits the whole prompt or none.
template <class C>
concept ChunkRule = requires(C rule, Step& step, const Request& request) {
  { C::first } -> std::convertible_to<First>;
  { rule.chunk(step, request) } -> std::convertible_to<Tokens>;
};

namespace chunking {

/// A prompt is cut to what is left of the budget.
template <First precedence>
struct ToBudget {
  static constexpr First first = precedence;
  Tokens longest = 0;

  void declare(Parameters& p) {
    p.add("chunk", longest, "most tokens of one prompt in a step; 0 leaves it to the budget").at_least(0);
  }

  Tokens chunk(Step& /*step*/, const Request& /*request*/) const { return longest > 0 ? longest : all_tokens; }
};

/// A prompt is cut to the whole pages that the budget has left, or to less if that is all that a step can ever take.
template <First precedence>
struct ToPages {
  static constexpr First first = precedence;

  Tokens chunk(Step& step, const Request& request) const {
    const Tokens left = step.tokens_left();
    if (step.uncut_work(request).count <= left || step.token_budget() < step.block_size()) return left;
    return left / step.block_size() * step.block_size();
  }
};

/// A prompt runs whole or waits. It is cut only if it does not fit even as the step's first: the budget is never
/// exceeded, so set that above the longest prompt plus the decodes to see none cut.
template <First precedence>
struct WholePrompts {
  static constexpr First first = precedence;

  Tokens chunk(Step& step, const Request& request) const {
    return step.prefill_tokens() == 0 || step.uncut_work(request).count <= step.tokens_left() ? all_tokens : 0;
  }
};

}  // namespace chunking
}  // namespace serve
