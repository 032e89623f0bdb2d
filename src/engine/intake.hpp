#pragma once
// The checks that a request passes before any policy sees it.

#include <string>

#include <serve/core/workload.hpp>

#include "src/engine/state.hpp"

namespace serve::detail {

/// Throws InputError if a submission makes no sense for this model.
void check_submission(const Submission& submission, const ModelShape& shape);

inline bool has_stop_tokens(const Submission& submission, const Model& model) {
  return !submission.stop_tokens.empty() || (!submission.ignore_eos && !model.stop_tokens.empty());
}

/// Why a well-formed request can never be served by this engine; empty if it can.
std::string reason_to_refuse(const Submission& submission, const EngineState& state);

/// Throws InputError for a load that must fit and does not, or that lacks the predictions which the scheduler needs.
void check_workload_suits(const Workload& workload, const EngineState& state);

/// The reason given to a request that needs `tokens` in memory, which is more than the pool has room for.
std::string too_long_for_pool(Tokens tokens, const EngineState& state);

}  // namespace serve::detail
