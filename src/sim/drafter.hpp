#pragma once

#include <map>
#include <utility>
#include <vector>

#include <serve/core/drafts.hpp>
#include <serve/engine/factory.hpp>

namespace serve::detail {

/// Stands in for the drafter where there is no text to draft from: it says how many draft tokens there are, and how
/// many are right.
class SimulatedDrafter {
 public:
  /// Throws InputError for rates that cannot be, or a file that has none.
  explicit SimulatedDrafter(const EngineOptions& options);

  /// Whether it was given rates or a record.
  bool is_informed() const { return replays_ || !right_.empty(); }
  /// It depends on its arguments alone, so schedulers that are compared meet the same luck.
  DraftOffer draft(RequestId request, std::uint64_t seed, Tokens position) const;

 private:
  void replay(const std::vector<Drafted>& drafts);
  void take_rates(const EngineOptions& options);

  std::vector<double> offered_;  ///< By position: the chance that a decoding request has a draft token there.
  std::vector<double> right_;    ///< The chance that such a draft token, and all before it, are right.
  bool replays_ = false;
  std::map<std::pair<RequestId, Tokens>, DraftOffer> recorded_;
};

}  // namespace serve::detail
