#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include <serve/policy/scheduler.hpp>

namespace serve::admission {

/// LightLLM's test: memory at its future peak has to fit, if all run to their limits, each in every decoding step. It
/// admits more than Reserve, as it counts on those that end sooner. Under First::prefills, nobody is ever preempted.
///
/// With a drafter, a request may grow by all its draft tokens in a step, or take as long as with none. One that
/// KV eviction will compact counts at its most throughout, signals and compaction included.
class PeakMemory {
 public:
  bool admits(Step& step, const Request& request) const {
    const bool all_decode = step.resident_count() < step.token_budget();
    if (step_ != step.number() || all_decode != all_decode_ || !take_in_admissions(step)) survey(step, all_decode);
    // Most admissions of a step fit beside the last peak even at their longest.
    if (at_most_ && *at_most_ + most_added(step, request) <= step.capacity()) return true;

    std::ranges::sort(stays_.begin() + sorted_, stays_.end(), std::greater{}, &Stay::steps);
    std::ranges::inplace_merge(stays_, stays_.begin() + sorted_, std::greater{}, &Stay::steps);
    sorted_ = std::ssize(stays_);
    const Stay stay = stay_of(step, request, all_decode);
    const auto place = stays_.insert(std::ranges::upper_bound(stays_, stay.steps, std::greater{}, &Stay::steps), stay);
    at_most_ = peak_of(step, stays_);
    stays_.erase(place);
    return *at_most_ <= step.capacity();
  }

 private:
  struct Stay {
    Tokens steps = 0;  ///< The most decoding steps to come.
    Tokens held = 0;   ///< Before the first of them, with a last page that at worst holds one token.
    bool grows = true;
  };

  void survey(Step& step, bool all_decode) const {
    step_ = step.number();
    all_decode_ = all_decode;
    changes_seen_ = step.changed().size();
    at_most_.reset();
    sorted_ = 0;
    stays_.clear();
    for (const Request& resident : step.resident()) {
      stays_.push_back(stay_of(step, resident, all_decode));
    }
  }

  /// False if anything else has happened to the running requests since the last call.
  bool take_in_admissions(Step& step) const {
    const auto changes = step.changed().subspan(std::exchange(changes_seen_, step.changed().size()));
    if (step.resident_count() != std::ssize(stays_) + std::ssize(changes)) return false;
    for (const Request* admitted : changes) {
      stays_.push_back(stay_of(step, *admitted, all_decode_));
      if (at_most_) *at_most_ += most_added(step, *admitted);
    }
    return true;
  }

  static Memory most_added(Step& step, const Request& request) {
    return step.need_alone(request, request.longest()) + step.page() + step.page();  // The two are for rounding.
  }

  /// Unless all decode in every step, nobody can count on another's ending first.
  static Stay stay_of(Step& step, const Request& request, bool all_decode) {
    const Tokens held = request.stage == Stage::resident && request.decoding() ? request.computed : request.known();
    const Tokens steps = request.longest() - held;
    if (all_decode && !step.may_be_compacted(request)) return {steps, held + step.block_size() - 1};
    const Bytes pages = (step.need_alone(request, request.longest()) - step.slot()).bytes / step.page().bytes;
    return {all_decode ? steps : 0, pages * step.block_size(), false};
  }

  /// Memory peaks whenever one is about to end, with all that stay as long or longer still there.
  static Memory peak_of(Step& step, const std::vector<Stay>& stays) {
    const Tokens block_size = step.block_size();
    const Bytes slot = step.slot().bytes;
    const Bytes page = step.page().bytes;
    const Tokens pace = 1 + step.draft_tokens();
    Memory peak;
    Tokens fixed = 0;          // What all hold now, and all that is still to come of those that can have got there.
    std::int64_t growing = 0;  // The others, which are the first of `stays`.
    std::size_t reached = 0;
    for (std::size_t last = 0; last < stays.size(); ++last) {
      const Tokens grown = pace * stays[last].steps;
      fixed += stays[last].held + (stays[last].grows ? stays[last].steps : 0);
      for (; reached <= last && stays[reached].steps > grown; ++reached) {
        if (!stays[reached].grows) continue;
        fixed -= stays[reached].steps;
        ++growing;
      }
      const std::int64_t pages = (fixed + growing * grown) / block_size;
      peak = std::max(peak, Memory{slot * static_cast<Bytes>(last + 1) + page * pages});
    }
    return peak;
  }

  // Of this step's running requests.
  mutable std::int64_t step_ = 0;
  mutable bool all_decode_ = true;
  mutable std::size_t changes_seen_ = 0;
  mutable std::vector<Stay> stays_;  ///< The first `sorted_` by falling steps.
  mutable std::ptrdiff_t sorted_ = 0;
  mutable std::optional<Memory> at_most_;  ///< Their peak is no higher.
};

}  // namespace serve::admission
