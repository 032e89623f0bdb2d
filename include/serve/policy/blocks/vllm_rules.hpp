#pragma once
// What vLLM 0.36's scheduler does whatever its order.

#include <serve/model/shape.hpp>
#include <serve/policy/greedy.hpp>

namespace serve {
namespace admission {

/// All that a request knows has to fit in what is free now. Unlike WholePrompt, it promises nothing to the prompts that
/// are still being read.
struct FitsNow {
  double watermark = 0;

  void declare(Parameters& p) {
    p.add("watermark", watermark, "share of the pool that an admission must leave free").between(0, 1);
  }

  bool admits(Step& step, const Request& request) const {
    const auto spare_pages = static_cast<std::int64_t>((step.capacity() / step.page() + 1) * watermark);
    return step.need(request, request.known()) + step.page() * spare_pages <= step.available();
  }
};

}  // namespace admission

namespace chunking {

/// A prompt is cut to what is left of the budget, and to `chunk` if there is anybody to make way for. Where recurrent
/// states are cached, it is cut on a page's boundary, unless no step could ever take a page.
class ToCachedStates {
 public:
  static constexpr First first = First::neither;

  void declare(Parameters& p) {
    p.add("chunk", longest_, "most tokens of one prompt in a step; 0 leaves it to the budget").at_least(0);
  }
  void start(Setup& setup) { is_hybrid_ = setup.shape->hybrid(); }

  Tokens chunk(Step& step, const Request& request) const {
    const Tokens longest = longest_ > 0 ? longest_ : all_tokens;
    const bool is_alone = step.resident_count() + step.waiting_count() == 1;
    const Tokens most = std::min(is_alone || !step.chunks_prompts() ? all_tokens : longest, step.tokens_left());
    if (!is_hybrid_ || !step.reuses_prefixes()) return most;

    const Tokens start = step.probe(request).tokens;
    if (start + most >= std::max(request.prompt_length, request.known() - 1)) return most;
    const Tokens whole_pages = (start + most) / step.block_size() * step.block_size() - start;
    const bool page_fits = step.block_size() <= std::min(longest, step.token_budget());
    return whole_pages > 0 || page_fits ? std::max<Tokens>(whole_pages, 0) : most;
  }

 private:
  Tokens longest_ = 0;
  bool is_hybrid_ = false;
};

}  // namespace chunking

/// Greedy, except that a running request which gets nothing does not hold up those behind it.
template <class O, class V>
struct VllmRules {
  O order;
  admission::FitsNow admission;
  chunking::ToCachedStates chunking;
  V victim;

  auto parts() { return std::tie(order, admission, chunking, victim); }

  void schedule(Step& step) {
    const auto choose = [this](Step& same) -> const Request& { return victim.choose(same); };
    for (const Request& request : step.resident()) {
      try_continue(step, request, chunking, choose);
    }
    if (step.has_preempted() || step.waiting_count() == 0) return;
    for (const Request& request : waiting_in(order, step)) {
      if (!try_admit(step, request, admission, chunking)) break;
    }
  }
};

}  // namespace serve
