#include "src/engine/intake.hpp"

#include <cmath>

#include <fmt/format.h>

#include <serve/core/error.hpp>

namespace serve::detail {
namespace {

void require(bool holds, const char* message) {
  if (!holds) throw InputError(message);
}

void check_ids(std::span<const TokenId> ids, std::string_view where, int vocabulary) {
  for (const TokenId id : ids) {
    if (id < 0 || id >= vocabulary) {
      throw InputError(
          fmt::format("token id {} in {} is out of range: the model has 0 to {}", id, where, vocabulary - 1));
    }
  }
}

void check_sampling(const Sampling& sampling, int vocabulary) {
  require(sampling.temperature >= 0 && std::isfinite(sampling.temperature), "the temperature must be 0 or more");
  require(sampling.top_k >= 0, "top-k must be 0 or more");
  require(sampling.top_p > 0 && sampling.top_p <= 1, "top-p must be above 0 and at most 1");
  require(sampling.min_p >= 0 && sampling.min_p <= 1, "min-p must be from 0 to 1");
  require(std::isfinite(sampling.presence_penalty), "the presence penalty must be finite");
  require(sampling.repetition_penalty >= 0.01F && sampling.repetition_penalty <= 100,
          "the repetition penalty must be from 0.01 to 100");
  require(sampling.min_tokens >= 0, "min_tokens must be 0 or more");
  const int logprobs = sampling.logprobs.value_or(0);
  if (logprobs < 0 || logprobs > vocabulary) {
    throw InputError(fmt::format("{} log-probabilities were asked for; the model has {} tokens", logprobs, vocabulary));
  }
}

}  // namespace

void check_submission(const Submission& submission, const ModelShape& shape) {
  require(!submission.prompt.empty(), "the prompt is empty");
  require(submission.max_tokens >= 1, "the output limit must be at least 1");
  require(submission.output_length.value_or(1) >= 1, "the output length must be at least 1");
  check_ids(submission.prompt.real_ids(), "the prompt", shape.vocabulary);
  check_ids(submission.forced_output.real_ids(), "the continuation", shape.vocabulary);
  check_ids(submission.stop_tokens, "the stop tokens", shape.vocabulary);
  check_sampling(submission.sampling, shape.vocabulary);
}

std::string reason_to_refuse(const Submission& submission, const EngineState& state) {
  const EngineInfo& info = state.info;
  const Tokens prompt = submission.prompt.size();
  if (prompt >= info.max_model_len) {
    return fmt::format("its prompt of {} tokens leaves no room for output within {} {}", prompt,
                       state.truncates ? "--max-model-len" : "the model length of", info.max_model_len);
  }
  if (!info.enable_chunked_prefill && prompt > info.max_num_batched_tokens) {
    return fmt::format("its prompt of {} tokens exceeds --max-num-batched-tokens {}, and chunked prefill is off",
                       prompt, info.max_num_batched_tokens);
  }

  const Tokens limit = std::min(submission.max_tokens, info.max_model_len - prompt);
  const Tokens output = std::min(submission.output_length.value_or(limit), submission.max_tokens);
  if (output > limit && !state.truncates) {
    return fmt::format("its {} tokens of prompt and {} of output exceed the model length of {}", prompt, output,
                       info.max_model_len);
  }

  // One that may stop early gets its chance, and is refused only if it does outgrow the pool.
  const Tokens certain = prompt + (has_stop_tokens(submission, state.model) ? 0 : std::min(output, limit) - 1);
  const Tokens room = state.retention.peak_room(state.retention.first_thinning(prompt, limit), 0, certain);
  return room > state.pool_tokens() ? too_long_for_pool(room, state) : std::string{};
}

void check_workload_suits(const Workload& workload, const EngineState& state) {
  if (state.wiring.needs_length_hints && workload.lacks_predictions) {
    throw InputError(
        fmt::format("{} goes by predicted output lengths, and this load has none: give --length-hints NOISE, "
                    "where 0 is an oracle's",
                    state.info.scheduler));
  }
  if (!workload.must_fit) return;
  const auto cannot_fit = [&](const Arrival& arrival) { return !reason_to_refuse(arrival.request, state).empty(); };
  const auto first = std::ranges::find_if(workload.arrivals, cannot_fit);
  if (first == workload.arrivals.end()) return;
  throw InputError(fmt::format("{} of the load's {} requests cannot fit, such as request {}: {}",
                               std::ranges::count_if(workload.arrivals, cannot_fit), workload.arrivals.size(),
                               first - workload.arrivals.begin(), reason_to_refuse(first->request, state)));
}

std::string too_long_for_pool(Tokens tokens, const EngineState& state) {
  return fmt::format("it needs {} tokens in memory, and the whole pool has room for {}", tokens, state.pool_tokens());
}

}  // namespace serve::detail
