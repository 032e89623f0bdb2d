#include "src/sim/drafter.hpp"

#include <algorithm>
#include <functional>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/core/random.hpp>
#include <serve/sim/calibration.hpp>

#include "src/support/format_versions.hpp"
#include "src/support/json.hpp"

namespace serve::detail {
namespace {

constexpr Bytes largest_result_file = Bytes{256} << 20;

bool are_falling_shares(const std::vector<double>& rates) {
  return std::ranges::all_of(rates, [](double rate) { return rate >= 0 && rate <= 1; }) &&
         std::ranges::is_sorted(rates, std::greater{});
}

/// Empty if the result has no such key.
std::vector<double> rates_in(const Json& result, const char* key, const std::string& file) {
  const Json* list = result.is_object() ? find_member(result, key) : nullptr;
  if (list == nullptr) return {};
  if (!list->is_array() || !std::ranges::all_of(*list, &Json::is_number) || !are_falling_shares(*list)) {
    throw InputError(fmt::format("{}: \"{}\" must be a list of numbers from 0 to 1 that never rise", file, key));
  }
  return *list;
}

/// How many of the first chances come true, if one draw decides them all.
Tokens run_length(const std::vector<double>& chances, double unit) {
  return std::ranges::find_if(chances, [&](double chance) { return unit >= chance; }) - chances.begin();
}

}  // namespace

SimulatedDrafter::SimulatedDrafter(const EngineOptions& options) {
  if (options.replay_drafts) {
    replay(*options.replay_drafts);
  } else if (!options.replay_steps.empty()) {
    replay(read_step_log(options.replay_steps).drafts);
  } else {
    take_rates(options);
  }
}

void SimulatedDrafter::replay(const std::vector<Drafted>& drafts) {
  replays_ = true;
  for (const Drafted& draft : drafts) {
    recorded_[{draft.request, draft.position}] = {draft.offered, draft.accepted};
  }
}

void SimulatedDrafter::take_rates(const EngineOptions& options) {
  const std::string& file = options.acceptance_from;
  right_ = options.acceptance;
  if (!are_falling_shares(right_)) {
    throw InputError(
        "--acceptance: a draft token counts only if those before it do, so the rates fall from 1 towards 0");
  }
  if (!file.empty()) {
    if (!right_.empty()) throw InputError("give --acceptance or --acceptance-from, not both");
    const Json result = read_json(file, largest_result_file);
    const Json* version = result.is_object() ? find_member(result, "format_version") : nullptr;  // vLLM's have none.
    if (version != nullptr && *version != result_format_version) {
      throw InputError(fmt::format("{}: this ServeLab reads only version {}", file, result_format_version));
    }
    right_ = rates_in(result, "spec_decode_per_position_acceptance_rates", file);
    offered_ = rates_in(result, "spec_decode_per_position_draft_rates", file);
    if (right_.empty()) throw InputError(file + " is not the result of a run with a drafter");
  }
  if (right_.empty()) return;
  if (std::ssize(right_) < options.draft_tokens) {
    throw InputError(fmt::format("{} has rates for {} positions, and --draft-tokens is {}",
                                 file.empty() ? "--acceptance" : file, right_.size(), options.draft_tokens));
  }
  if (offered_.empty()) offered_.assign(right_.size(), 1);
  offered_.resize(right_.size());
  const double draft_rate = offered_.front();
  for (std::size_t i = 0; i < right_.size(); ++i) {
    // The given rates are shares of all drafts, some of which are too short to have this position.
    const double long_enough = draft_rate > 0 ? offered_[i] / draft_rate : 0;
    right_[i] = long_enough > 0 ? right_[i] / long_enough : 0;
    offered_[i] = long_enough * options.draft_rate.value_or(draft_rate);
  }
}

DraftOffer SimulatedDrafter::draft(RequestId request, std::uint64_t seed, Tokens position) const {
  if (replays_) {
    const auto found = recorded_.find({request, position});
    return found == recorded_.end() ? DraftOffer{} : found->second;
  }
  const std::uint64_t stream = scramble(~seed);  // Apart from the one that the request's tokens come from.
  return {run_length(offered_, random_unit(stream, 2 * position)),
          run_length(right_, random_unit(stream, 2 * position + 1))};
}

}  // namespace serve::detail
