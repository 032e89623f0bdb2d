#include "src/engine/lifecycle.hpp"

#include <cmath>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/core/random.hpp>
#include <serve/memory/text.hpp>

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

bool has_stop_tokens(const Submission& submission, const Model& model) {
  return !submission.stop_tokens.empty() || (!submission.ignore_eos && !model.stop_tokens.empty());
}

/// As a prefill replica is told: a limit of one token. Where it leaves the last token of the prompt, that one token is
/// the one left, which spell_out() forces.
void cut_short(Sequence& sequence, Leg::Until until) {
  if (until == Leg::Until::end || (until == Leg::Until::first_token && sequence.output_length == 1)) return;
  sequence.until = until;
  sequence.limit = sequence.output_length = 1;
  sequence.max_tokens = OutputLimit(1);
  if (until == Leg::Until::first_token) return;
  --sequence.prompt_length;
  sequence.may_stop = false;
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

std::string Lifecycle::reason_to_refuse(const Submission& submission, const Leg& leg) const {
  const EngineInfo& info = config_.info;
  const Tokens prompt = submission.prompt.size();
  if (prompt >= info.max_model_len) {
    return fmt::format("its prompt of {} tokens leaves no room for output within {} {}", prompt,
                       config_.truncates ? "--max-model-len" : "the model length of", info.max_model_len);
  }
  const bool reads_prompt = !leg.inbound || leg.inbound->is_prefix;
  if (reads_prompt && !info.enable_chunked_prefill && prompt > info.max_num_batched_tokens) {
    return fmt::format("its prompt of {} tokens exceeds --max-num-batched-tokens {}, and chunked prefill is off",
                       prompt, info.max_num_batched_tokens);
  }

  const Tokens limit = std::min(submission.max_tokens, info.max_model_len - prompt);
  const Tokens output = std::min(submission.output_length.value_or(limit), submission.max_tokens);
  if (output > limit && !config_.truncates) {
    return fmt::format("its {} tokens of prompt and {} of output exceed the model length of {}", prompt, output,
                       info.max_model_len);
  }

  // One that may stop early gets its chance, and is refused only if it does outgrow the pool.
  const bool may_leave = leg.until != Leg::Until::end || has_stop_tokens(submission, config_.model);
  const Tokens certain = prompt + (may_leave ? 0 : std::min(output, limit) - 1);
  const Tokens room = config_.retention.peak_room(config_.retention.first_compaction(prompt, limit), 0, certain);
  return room > pool_tokens() ? too_long_for_pool(room) : std::string{};
}

void Lifecycle::require_all_to_fit(const Workload& workload, const Leg& leg) const {
  const auto cannot_fit = [&](const Arrival& arrival) { return !reason_to_refuse(arrival.request, leg).empty(); };
  const auto first = std::ranges::find_if(workload.arrivals, cannot_fit);
  if (first == workload.arrivals.end()) return;
  throw InputError(fmt::format("{} of the load's {} requests cannot fit, such as request {}: {}",
                               std::ranges::count_if(workload.arrivals, cannot_fit), workload.arrivals.size(),
                               first - workload.arrivals.begin(), reason_to_refuse(first->request, leg)));
}

std::string Lifecycle::too_long_for_pool(Tokens tokens) const {
  return fmt::format("it needs {} tokens in memory, and the whole pool has room for {}", tokens, pool_tokens());
}

void Lifecycle::foretell(const Workload& workload) const {
  // How long a request takes is not known yet, so one that follows another counts from when that one is due.
  std::vector<std::pair<Duration, std::int64_t>> due;
  for (const Arrival& arrival : workload.arrivals) {
    Duration earliest = arrival.after ? due[*arrival.after].first + arrival.delay : Duration{};
    for (const std::int64_t other : arrival.also_after) {
      earliest = std::max(earliest, due[other].first + arrival.delay);
    }
    due.emplace_back(std::max(arrival.at, earliest), std::ssize(due));
  }
  std::ranges::sort(due);
  for (const auto& [time, index] : due) {
    const Submission& request = workload.arrivals[index].request;
    if (!reason_to_refuse(request).empty()) continue;
    const Text text(request.prompt, config_.model.text_vocabulary);
    const auto keys = page_keys(text, text.size() - 1, request.cache_salt, config_.info.block_size);
    listeners_.send(PrefixForeseen{RequestId{index}, keys});
  }
}

void Lifecycle::describe(Sequence& sequence, std::shared_ptr<const Submission> submission) const {
  static_cast<Labels&>(sequence) = submission->labels;
  sequence.prompt_length = submission->prompt.size();
  sequence.limit = std::min(submission->max_tokens, config_.info.max_model_len - sequence.prompt_length);
  sequence.output_length = std::min(submission->output_length.value_or(all_tokens), sequence.limit);
  sequence.max_tokens = OutputLimit(sequence.limit, submission->limit_is_exact ? hindsight_was_read_ : nullptr);
  sequence.attributes.report_to(hindsight_was_read_);
  sequence.may_stop = has_stop_tokens(*submission, config_.model);
  sequence.is_penalised = submission->sampling.repetition_penalty != 1 || submission->sampling.min_tokens > 0;
  if (submission->sampling.min_tokens > 0) {
    sequence.stop_tokens = config_.model.stop_tokens;  // Even with `ignore_eos`, as in vLLM.
    std::ranges::copy(submission->stop_tokens, std::back_inserter(sequence.stop_tokens));
  }
  sequence.seed = submission->sampling.seed.value_or(random_bits(config_.info.seed, number(sequence.id)));
  sequence.submission = std::move(submission);
  sequence.first_compaction = config_.retention.first_compaction(sequence.prompt_length, sequence.limit);
  sequence.shares_pages = !config_.retention.wraps(sequence.prompt_length + sequence.limit - 1);
  sequence.longest_hit = sequence.shares_pages ? config_.retention.longest_hit(sequence.first_compaction) : 0;
  if (const SparseRead* sparse = config_.codecs.sparse_read()) {
    sequence.sparse_from = std::max(sequence.prompt_length, sparse->budget.first_position());
    sequence.longest_hit = std::min(sequence.longest_hit, sequence.sparse_from);
  }
}

RequestId Lifecycle::arrive(std::shared_ptr<const Submission> submission, Time arrival, std::optional<RequestId> id,
                            const Leg& leg) {
  Sequence& sequence = requests_.create(id.value_or(RequestId{next_id_}));
  next_id_ = std::max(next_id_, number(sequence.id) + 1);
  describe(sequence, std::move(submission));
  sequence.arrival = arrival;
  sequence.waits[Obstacle::step_running] = moment_.now - leg.since.value_or(arrival);
  sequence.inbound = leg.inbound;
  cut_short(sequence, leg.until);

  if (std::string reason = reason_to_refuse(*sequence.submission, leg); !reason.empty()) {
    end(sequence, Ending::refused, std::move(reason));
  } else {
    requests_.enqueue(sequence);
    listeners_.send(Arrived{sequence});
  }
  return sequence.id;
}

void spell_out(Sequence& sequence, const EngineConfig& config) {
  if (std::exchange(sequence.spelled_out, true)) return;
  const Submission& submission = *sequence.submission;
  const int vocabulary = config.model.text_vocabulary;
  if (config.has_tensors()) {
    const std::vector<TokenId> ids = submission.prompt.spell(vocabulary);
    sequence.text.assign(ids.begin(), ids.end());
  }
  if (config.reuses_prefixes) {
    sequence.runs = Text(submission.prompt, vocabulary);
    sequence.runs.append(submission.forced_output);
  }
  constexpr Tokens most_room_ahead = 1024;  // A server's limit may be far beyond any answer.
  sequence.text.reserve(sequence.text.size() + std::min(sequence.output_length, most_room_ahead));
  sequence.forced = submission.forced_output.spell(vocabulary);
  if (sequence.until != Leg::Until::last_prompt_token || !config.has_tensors()) return;
  sequence.forced = {sequence.text.back()};  // The MTP head reads it.
  sequence.text.pop_back();
}

Outcome& Lifecycle::end(Sequence& sequence, Ending ending, std::string reason) {
  sequence.forget_awaited_token();
  Outcome& outcome = file_outcome(sequence, ending, std::move(reason));
  retire(sequence, ending);
  return outcome;
}

Outcome& Lifecycle::file_outcome(const Sequence& sequence, Ending ending, std::string reason) {
  return outcomes_.emplace_back(outcome_of(sequence, ending, std::move(reason)));
}

Outcome Lifecycle::outcome_of(const Sequence& sequence, Ending ending, std::string reason) const {
  const Submission& submission = *sequence.submission;
  const Tokens wanted = submission.output_length.value_or(submission.max_tokens);
  ByTier<Tokens> hits = sequence.hits_from_below;
  hits[Tier::device] = sequence.prefix_hit_tokens - hits[Tier::host] - hits[Tier::disk];
  return {.id = sequence.id,
          .ending = ending,
          .preemptions = sequence.preemptions,
          .reason = std::move(reason),
          .arrival = sequence.arrival,
          .first_token = sequence.first_token,
          .end = moment_.now,
          .prompt_length = sequence.prompt_length,
          .generated = sequence.generated,
          .prefix_hit_tokens = sequence.prefix_hit_tokens,
          .recomputed_tokens = sequence.recomputed_tokens,
          .cache_bytes = bytes_held_by(sequence),
          .digest = sequence.digest,
          .waits = requests_.waits_of(sequence),
          .truncated = ending == Ending::length && sequence.generated < wanted,
          .hit_tokens = hits};
}

void Lifecycle::retire(Sequence& sequence, Ending ending) {
  const bool policies_know = sequence.stage != Stage::ended;  // One that is refused on arrival never waited.
  if (sequence.stage == Stage::resident && ending != Ending::handed_over) release(sequence, ending);
  offloader_.drop_swap(sequence);
  requests_.retire(sequence);
  if (policies_know) listeners_.send(Finished{sequence, ending});
  if (ending == Ending::handed_over) return add_lease(std::move(sequence));

  // The record rests for a while before it is used again; its buffers need not.
  sequence.submission.reset();
  sequence.retained.reset();
  sequence.text = std::pmr::vector<TokenId>(sequence.text.get_allocator());
  sequence.forced = std::vector<TokenId>();
  sequence.runs = Text();
}

void Lifecycle::release(Sequence& resident, Ending ending) {
  resident.completed = ending == Ending::length || ending == Ending::stop;
  if (offloader_.is_active()) offloader_.release(resident, Offload::Occasion::finished);
  if (resident.pin_until > moment_.now) holds_.add(resident, resident.pin_until, false);
  if (resident.completed) listeners_.send(Finishing{resident, resident.submission->tool, moment_.now, &holds_});
  pool_.release(resident);
}

void Lifecycle::end_lease(RequestId id) {
  if (auto lease = leases_.extract(id)) release(lease.mapped(), Ending::handed_over);
}

bool Lifecycle::refuse_if_outgrown(Sequence& sequence) {
  const Tokens room =
      config_.retention.peak_room(sequence.first_compaction, sequence.holding.compacted_at, sequence.known());
  if (room <= sequence.holding.room || room <= pool_tokens()) return false;
  end(sequence, Ending::refused, too_long_for_pool(room));
  return true;
}

Bytes Lifecycle::bytes_held_by(const Sequence& sequence) const {
  if (sequence.stage != Stage::resident) return 0;
  return ceil_div(sequence.holding.room, config_.info.block_size) * pool_.page() + pool_.slot();
}

}  // namespace serve::detail
