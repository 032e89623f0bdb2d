#pragma once
// A seeded storm of offloads, prefetches, swaps and cancellations, and what has to hold after it.

#include <map>
#include <set>

#include <serve/sim/sim.hpp>

#include "tests/engine/rig.hpp"

namespace serve::test {

/// A lawful tier policy with no sense.
struct ErraticTiers {
  std::uint64_t seed = 0;
  std::uint64_t draws = 0;

  void offload(Offload& offload) {
    if (one_in(2)) offload.copy_to(Tier::host, one_in(6) ? offload.node().end() - 1 : all_tokens);
    if (one_in(2)) offload.copy_to(Tier::disk);
    if (one_in(8)) offload.copy_pages_to(Tier::host);
  }

  Fetch fetch(const Hit& hit, const Tiers& /*tiers*/) const {
    const std::uint64_t bits = random_bits(seed, number(hit.request.id) + 100 * hit.request.preemptions);
    return {bits % 8 == 0 ? Tier::host : Tier::disk, (bits & 8) != 0, (bits & 16) != 0};
  }

  void prefetch(Prefetch& prefetch) {
    for (const Request& request : prefetch.waiting()) {
      if (one_in(30)) prefetch.to_host(request);
      if (one_in(30)) prefetch.touch(request);
    }
  }

  bool one_in(std::uint32_t count) { return random_below(seed, draws++, count) == 0; }
};

/// How often each thing happened, over any number of storms.
struct StormCoverage {
  std::map<Transfer::Purpose, int> copies;
  std::map<Transfer::Purpose, int> cancelled_during;
  ByTier<Tokens> hits;

  void require_all() const {
    using enum Transfer::Purpose;
    for (const Transfer::Purpose purpose : {offload, load, prefetch, swap_out, swap_in}) {
      BOOST_TEST(cancelled_during.contains(purpose), "nothing was cancelled during a " << name_of(purpose));
    }
    BOOST_TEST((hits[Tier::device] > 0 && hits[Tier::host] > 0 && hits[Tier::disk] > 0));
  }
};

struct Storm {
  using Copies = std::vector<std::tuple<Transfer::Purpose, Tier, Tier, std::optional<RequestId>, Bytes>>;

  struct Played {
    std::vector<std::vector<Sample>> outputs;
    std::vector<std::pair<std::string, Copies>> steps;
    std::vector<Duration> times;
    std::vector<Drafted> drafts;
  };

  /// The rig has its model, back end, scheme and drafter, and as its cache any parts but an order and a tier policy.
  Storm(Rig given, std::uint64_t seed, int count) : rig(std::move(given)), seed(seed) {
    const Tokens page = rig.options.block_size.emplace(fitting_block_size(rig.codecs(), 4));
    for (Arrival& arrival : overlapping_prompts(seed, count, 12 + 6 * page).arrivals) {
      arrival.request.sampling = {.temperature = 1, .seed = requests.size(), .logprobs = 8};
      requests.push_back(arrival.request);
    }
  }

  /// With nothing cached, one request at a time.
  std::vector<std::vector<Sample>> outputs_alone() const {
    Rig alone = rig;
    alone.policies.drafter = "none";
    alone.options.drafter = {};
    alone.size_pool(400, 4);
    std::vector<std::vector<Sample>> outputs;
    for (const RequestRecord& request : alone.run(in_turn(requests)).result.requests) {
      outputs.push_back(request.output);
    }
    return outputs;
  }

  /// A pool for two or three requests, with about as much again on the host, and a disk that fills up too.
  Rig with_tiers(std::int64_t pages = 22) const {
    Rig tiered = rig;
    tiered.policies.cache = (seed % 3 == 0 ? "arc+host:s3-fifo+disk:fifo" : "lru") +
                            (rig.policies.cache.empty() ? "" : "+" + rig.policies.cache);
    tiered.add_to_cache = [others = rig.add_to_cache, draws = seed](AnyCache& cache) {
      if (others) others(cache);
      cache.add(ErraticTiers{draws});
    };
    tiered.script = erratic(seed, Duration(0));
    tiered.size_pool(pages, 5);
    tiered.options.host_memory = tiered.options.cache_memory.value_or(0) * static_cast<Bytes>(2 + seed % 3) / 3;
    tiered.options.disk_memory = tiered.options.cache_memory.value_or(0) * 3;
    tiered.options.preemption_mode = PreemptionMode::swap;
    tiered.options.max_num_seqs = 4;
    tiered.options.max_num_batched_tokens = 64;
    return tiered;
  }

  /// Cancels some requests in the step after a copy of theirs has begun, and checks the books at the end.
  Played play(const Rig& on, StormCoverage& coverage) const {
    const std::unique_ptr<AnyEngine> engine = on.make();
    Played played{std::vector<std::vector<Sample>>(requests.size())};
    std::size_t ended = 0;
    for (std::size_t sent = 0, call = 0; ended < requests.size(); ++call) {
      for (; sent < requests.size() && sent < ended + 6; ++sent) {
        engine->submit(requests[sent]);
      }
      const StepReport report = engine->step();
      note(report, played, coverage);
      ended += report.ended.size();
      for (const Transfer& copy : report.copies) {
        const std::uint32_t odds = copy.purpose == Transfer::Purpose::offload ? 30 : 5;
        if (!copy.request || random_below(seed, call, odds) != 0 || !engine->cancel(*copy.request)) continue;
        ++coverage.cancelled_during[copy.purpose];
      }
      for (const Tier tier : all_tiers) {
        const TierUse use = engine->tier_use(tier);
        BOOST_REQUIRE(
            (use.held >= 0 && use.cached >= 0 && use.held + use.cached <= engine->info().tiers[tier].capacity));
      }
    }
    drain(*engine);
    engine->advance_to(engine->now() + std::chrono::hours(1));
    engine->step();
    for (const Tier tier : all_tiers) {
      BOOST_TEST(engine->tier_use(tier).held == 0, name_of(tier));
    }
    BOOST_REQUIRE(engine->reset_prefix_cache());
    for (const Tier tier : all_tiers) {
      BOOST_TEST(engine->tier_use(tier).cached == 0, name_of(tier));
    }
    return played;
  }

  /// No bit of any log-probability changes, and a replay on `sim` makes the same batches and copies.
  void check(StormCoverage& coverage, std::int64_t pages = 22) const {
    const std::vector<std::vector<Sample>> alone = outputs_alone();
    Rig tiered = with_tiers(pages);
    const Played real = play(tiered, coverage);
    for (std::size_t i = 0; i < requests.size(); ++i) {
      BOOST_TEST(std::ranges::equal(real.outputs[i], std::span(alone[i]).first(real.outputs[i].size())),
                 "request " << i);
    }
    BOOST_TEST(std::ranges::count(real.outputs, true, [](const auto& one) { return !one.empty(); }) >
               std::ssize(requests) / 3);

    // On `sim` tokens are made up, so its outputs are forced to be those of the real run.
    Storm replay = *this;
    for (std::size_t i = 0; i < requests.size(); ++i) {
      std::vector<TokenId> ids(alone[i].size());
      std::ranges::transform(alone[i], ids.begin(), &Sample::token);
      replay.requests[i].forced_output = ids;
    }
    const Model model = tiered.policies.drafter == "mtp" ? with_mtp(tiered.model) : tiered.model;
    tiered.options.loaded_backend =
        make_sim_backend(model, tiered.codecs(), load_profile("cpu"), {.step_times = real.times});
    tiered.options.device = "cpu";
    tiered.options.replay_drafts = real.drafts;
    StormCoverage ignored;
    BOOST_TEST((replay.play(tiered, ignored).steps == real.steps));
  }

  static void note(const StepReport& report, Played& played, StormCoverage& coverage) {
    for (const Generated& token : report.tokens) {
      played.outputs.at(number(token.request)).push_back(token.sample);
    }
    for (const Outcome& outcome : report.ended) {
      BOOST_TEST((outcome.ending != Ending::refused), outcome.reason);
      BOOST_TEST(std::ranges::min(outcome.hit_tokens.values) >= 0);
      coverage.hits += outcome.hit_tokens;
    }
    played.drafts.insert(played.drafts.end(), report.drafts.begin(), report.drafts.end());
    if (!report.ran) return;
    played.times.push_back(report.duration);
    Copies& copies = played.steps.emplace_back(Run{.steps = {report}}.schedule(), Copies()).second;
    for (const Transfer& copy : report.copies) {
      copies.emplace_back(copy.purpose, copy.from, copy.to, copy.request, copy.bytes);
      ++coverage.copies[copy.purpose];
    }
  }

  Rig rig;
  std::uint64_t seed;
  std::vector<Submission> requests;
};

}  // namespace serve::test
