#pragma once
// Checks of speculative decoding that every back end with tensors has to pass.

#include <algorithm>

#include <serve/backend/backends.hpp>
#include <serve/core/random.hpp>

#include "tests/engine/retention_rig.hpp"
#include "tests/support/agreement.hpp"
#include "tests/support/seeded_checkpoint.hpp"

namespace serve::test {

/// Knows the text of a plain run. Each guess is right with a chance, and a chance between 0 and 1 also draws the
/// length.
struct Peeking {
  const Run* plain = nullptr;
  double chance = 1;

  void draft(Draft& draft) const {
    const Request& request = draft.request();
    const std::vector<Sample>& output = (*plain)[number(request.id)].output;
    const std::uint64_t seed = random_bits(number(request.id), request.generated);
    const Tokens length = chance > 0 && chance < 1 ? random_below(seed, 99, 4) * 2 : most_draft_tokens;
    for (Tokens i = 0; i < length; ++i) {
      const TokenId right = output[std::min(request.generated + i, std::ssize(output) - 1)].token;
      draft.add(random_unit(seed, i) < chance ? right : right ^ 1);
    }
  }
};

/// What a run's drafts went through.
struct Coverage {
  bool stop_inside_a_draft = false;
  bool no_draft_after_an_accepted_one = false;

  explicit Coverage(const Run& run) {
    std::map<RequestId, Drafted> last;
    for (const StepReport& step : run.steps) {
      for (const Work& work : step.batch) {
        const Drafted& before = last[work.request];
        const bool follows = before.accepted > 0 && work.start == before.position + before.accepted;
        no_draft_after_an_accepted_one |= follows && work.count == 1;
      }
      for (const Drafted& draft : step.drafts) {
        last[draft.request] = draft;
      }
      for (const Outcome& end : step.ended) {
        const Drafted& draft = last[end.id];
        stop_inside_a_draft |=
            end.ending == Ending::stop && end.prompt_length + end.generated < draft.position + draft.accepted;
      }
    }
  }
};

/// Greedy requests with shared prefixes, some of which end at a stop token, and a run of them one by one.
struct PlainRun {
  PlainRun(const Rig& rig, std::uint64_t seed, int count) {
    workload = overlapping_prompts(seed, count, 24 + 3 * fitting_block_size(rig.codecs(), 4));
    workload.max_concurrency = 1;
    for (std::size_t i = 0; Arrival & arrival : workload.arrivals) {
      arrival.request.max_tokens += 10;
      arrival.request.sampling = {.presence_penalty = i++ % 4 == 0 ? 0.5F : 0, .logprobs = 40};
    }
    unstopped = rig.run(workload);
    for (int i = 0; i < count; i += 2) {
      workload.arrivals[i].request.stop_tokens = {unstopped[i].output[2 + i % 5].token};
    }
    run = rig.run(workload);
  }

  /// Runs them again with the rig's drafter, together, preempted and from the prefix cache, and compares every bit.
  Run check(Rig rig, std::uint64_t seed) const {
    rig.policies.cache = "lru+every-block";
    rig.script = [at_random = erratic(seed, std::chrono::hours(100))](Step& step) {
      for (const Request& resident : step.resident()) {
        if (resident.generated >= 8 && resident.preemptions == 0) step.preempt(resident);
      }
      at_random(step);
    };
    rig.options.draft_tokens = 5;
    rig.options.block_size = fitting_block_size(rig.codecs(), 4);
    rig.size_pool(60, 8);
    Workload together = workload;
    together.max_concurrency = 4;
    Run speculative = rig.run(together);
    BOOST_TEST(speculative.result.totals.preemptions > 0);
    BOOST_TEST(speculative.result.totals.drafts.drafts() > 0);
    BOOST_TEST(std::ranges::any_of(speculative.result.requests, &Outcome::prefix_hit_tokens));
    for (std::size_t i = 0; i < workload.arrivals.size(); ++i) {
      BOOST_TEST((speculative[i].ending == run[i].ending && speculative[i].output == run[i].output), "request " << i);
    }
    return speculative;
  }

  Workload workload;
  Run unstopped;
  Run run;
};

/// Passes batches on, and keeps the MTP head's guesses by request.
class GuessWitness final : public Backend {
 public:
  explicit GuessWitness(std::unique_ptr<Backend> backend) : backend_(std::move(backend)) {}

  const BackendInfo& info() const override { return backend_->info(); }
  void reserve(const PoolExtent& extent) override { backend_->reserve(extent); }
  void execute(const Batch& batch, BatchOutput& output) override {
    backend_->execute(batch, output);
    auto guess = output.mtp_drafts.begin();
    for (Tokens round = 0; round < most_draft_tokens; ++round) {
      for (const Segment& segment : batch.segments) {
        if (segment.drafts_from_mtp && round < segment.drafts) guesses[segment.request].push_back(*guess++);
      }
    }
  }

  std::map<RequestId, std::vector<Sample>> guesses;

 private:
  std::unique_ptr<Backend> backend_;
};

/// Against tests/oracles/drafters_expected.py, whose texts accept every number of guesses. Prompts come in chunks.
inline void check_mtp_head(const BackendOptions& backend, const std::string& quant, Tolerance tolerance) {
  const Recording expected = recording("seeded-mtp");
  Rig rig = real("qwen3.5-untied", backend.name);
  rig.policies = {.quant = quant, .drafter = "mtp"};
  rig.options.max_num_batched_tokens = 20;
  const auto witness = std::make_shared<GuessWitness>(make_backend(with_mtp(rig.model), rig.codecs(), backend));
  rig.options.loaded_backend = witness;
  Workload workload;
  for (const ForcedText& text : expected.texts) {
    workload.add(forcing(text));
  }
  const Run run = rig.run(workload);
  std::vector<std::vector<Sample>> rows;
  for (auto& [request, guesses] : witness->guesses) {
    guesses.resize(expected.rows.front().size());
    rows.push_back(guesses);
  }
  BOOST_TEST(agrees(expected, rows, tolerance, "the MTP head on " + backend.name));
  BOOST_TEST(run.result.totals.drafts.accepted.at(2) >= 2 * std::ssize(expected.texts));
}

}  // namespace serve::test
