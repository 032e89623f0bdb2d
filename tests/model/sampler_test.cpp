#include "src/backend/sampler.hpp"

#include <algorithm>
#include <cmath>
#include <future>
#include <numbers>
#include <numeric>
#include <set>

#include <serve/core/error.hpp>
#include <serve/core/random.hpp>

#include "src/support/json.hpp"
#include "tests/support/support.hpp"

namespace serve::test {
namespace {

using Logits = std::vector<float>;
using Ids = std::vector<TokenId>;

Sample sample(const Logits& logits, const Sampling& sampling, SampleOrder order = {}, const Ids& drafts = {}) {
  order.sampling = &sampling;
  return detail::draw_token(logits, static_cast<int>(logits.size()), order, drafts);
}

std::set<TokenId> ever_drawn(const Logits& logits, const Sampling& sampling) {
  std::set<TokenId> drawn;
  for (std::uint64_t seed = 0; seed < 500; ++seed) {
    drawn.insert(sample(logits, sampling, {.seed = seed}).token);
  }
  return drawn;
}

Logits random_logits(std::uint64_t seed, int count, double range) {
  Logits logits(count);
  for (int i = 0; i < count; ++i) {
    logits[i] = static_cast<float>(range * (random_unit(seed, i) - 1));
  }
  return logits;
}

/// The definition, by a full sort and in double precision.
TokenId draw_by_sorting(const Logits& logits, const Sampling& sampling, double unit) {
  Ids kept(logits.size());
  std::iota(kept.begin(), kept.end(), 0);
  std::ranges::stable_sort(kept, std::greater{}, [&](TokenId id) { return logits[id]; });
  const double peak = logits[kept[0]];
  const auto weight = [&](TokenId id) { return std::exp((logits[id] - peak) / sampling.temperature); };
  const auto reach = [&](double share) {
    double left = share * std::transform_reduce(kept.begin(), kept.end(), 0.0, std::plus{}, weight);
    return std::ranges::find_if(kept, [&](TokenId id) { return (left -= weight(id)) <= 0; });
  };
  if (sampling.top_k > 0) kept.resize(std::min<std::size_t>(kept.size(), sampling.top_k));
  std::erase_if(kept, [&](TokenId id) { return weight(id) < sampling.min_p; });
  if (sampling.top_p < 1) kept.erase(reach(sampling.top_p) + 1, kept.end());
  std::ranges::sort(kept);
  return *reach(unit);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(sampler)

BOOST_AUTO_TEST_CASE(greedy_takes_the_first_of_the_largest_wherever_it_is) {
  constexpr int size = 4133;
  for (const int place : {0, 1, 15, 16, 2047, 2048, 4095, 4096, 4127, 4128, size - 1}) {
    Logits logits = random_logits(place, size, 9);
    logits[place] = 1;
    logits[std::min(place + 700, size - 1)] = 1;
    BOOST_TEST(sample(logits, {}).token == place);
  }
}

BOOST_AUTO_TEST_CASE(frequencies_match_the_warpers_of_transformers) {
  constexpr int draws = 20000;
  const detail::Json expected = detail::read_json(source_path("tests/data/expected/sampler.json"), 1 << 20);
  const Logits logits = expected.at("logits");
  for (const detail::Json& item : expected.at("cases")) {
    Sampling sampling{item.at("temperature"), item.value("top_k", 0), item.value("top_p", 1.0F),
                      item.value("min_p", 0.0F)};
    sampling.repetition_penalty = item.value("repetition_penalty", 1.0F);
    const Ids seen = expected.at("seen");
    const std::span<const TokenId> all = seen;
    std::vector<int> counts(logits.size());
    for (std::uint64_t seed = 0; seed < draws; ++seed) {
      ++counts.at(sample(logits, sampling, {.seed = seed, .generated = all.first(9), .prompt = all.subspan(8)}).token);
    }
    for (std::size_t token = 0; token < logits.size(); ++token) {
      const double probability = item.at("probabilities").at(token);
      // Four deviations, and two draws more for a rare token, whose count is not normal. A cut token gets no room.
      const double room = probability == 0 ? 0 : 2 + 4 * std::sqrt(draws * probability * (1 - probability));
      BOOST_TEST(std::abs(counts[token] - draws * probability) <= room, "token " << token << " of " << item.dump());
    }
  }
}

BOOST_AUTO_TEST_CASE(equals_a_full_sort_on_random_settings) {
  for (std::uint64_t seed = 0; seed < 400; ++seed) {
    const auto unit = [&](int index) { return static_cast<float>(random_unit(~seed, index)); };
    const Logits logits = random_logits(seed + 1000, 1 + static_cast<int>(3000 * unit(0)), 1 + 40 * unit(1));
    const Sampling sampling{.temperature = 0.1F + 2 * unit(2),
                            .top_k = (seed & 1) != 0 ? 1 + static_cast<int>(200 * unit(3)) : 0,
                            .top_p = (seed & 2) != 0 ? unit(4) : 1,
                            .min_p = (seed & 4) != 0 ? unit(5) : 0};
    BOOST_TEST(sample(logits, sampling, {.seed = seed}).token ==
               draw_by_sorting(logits, sampling, random_unit(seed, 0)));
  }
}

BOOST_AUTO_TEST_CASE(ties_and_extreme_settings) {
  const Logits logits = {1, 2, 1, -INFINITY, 0, 1};
  BOOST_CHECK(ever_drawn(logits, {.temperature = 1, .top_k = 2}) == std::set({0, 1, 2, 5}));
  BOOST_CHECK(ever_drawn(logits, {.temperature = 1, .top_k = 99}) == std::set({0, 1, 2, 4, 5}));
  BOOST_CHECK(ever_drawn(logits, {.temperature = 1, .top_p = 0}) == std::set({1}));
  BOOST_CHECK(ever_drawn(logits, {.temperature = 1, .min_p = 1}) == std::set({1}));
  BOOST_CHECK(ever_drawn(logits, {.temperature = 1e-40F}) == std::set({1}));
  BOOST_CHECK(ever_drawn({0, 0, 0, 0}, {.temperature = 1, .top_p = 0.5F}) == std::set({0, 1}));
}

BOOST_AUTO_TEST_CASE(token_n_uses_draw_n_with_kept_drafts_counted) {
  const Logits uniform(1000, 0.5F);
  const Ids generated = {4, 5, 6};
  const Sample drawn = sample(uniform, {.temperature = 1}, {.seed = 7, .generated = generated}, {8, 9});
  BOOST_TEST(drawn.token == static_cast<int>(1000 * random_unit(7, 5)));
}

BOOST_AUTO_TEST_CASE(presence_penalty_is_taken_once_and_before_the_temperature) {
  const Logits logits = {5, 4, 3.5F, 0};
  const Ids thrice = {0, 0, 0};
  BOOST_TEST(sample(logits, {.presence_penalty = 0.75F}, {.generated = thrice}).token == 0);
  BOOST_TEST(sample(logits, {.presence_penalty = 2}, {.generated = thrice}).token == 1);
  BOOST_TEST(sample(logits, {.presence_penalty = 2}, {.generated = thrice}, {1}).token == 2);
  BOOST_TEST(sample(logits, {.presence_penalty = -6}, {}, {3}).token == 3);
  BOOST_TEST(sample(logits, {.temperature = 0.01F, .presence_penalty = 2}, {.generated = thrice}).token == 1);
}

BOOST_AUTO_TEST_CASE(logprobs_describe_the_model_with_its_padding_which_is_never_drawn) {
  const Logits logits = {90 + std::log(1.0F), 90 + std::numbers::ln2_v<float>, 90 + std::log(1.0F),
                         90 + std::log(4.0F)};
  const Ids generated = {1, 3};
  const Sampling sampling{.temperature = 0.5F, .presence_penalty = 0.1F, .logprobs = 9};
  for (std::uint64_t seed = 0; seed < 50; ++seed) {
    const Sample drawn = detail::draw_token(logits, 3, {&sampling, seed, generated}, {});
    BOOST_TEST(drawn.token < 3);
    BOOST_TEST(std::abs(drawn.logprob - std::log(drawn.token == 1 ? 0.25 : 0.125)) < 1e-5);
  }
  const std::vector<TokenLogprob> top = sample(logits, sampling).top;
  BOOST_REQUIRE(top.size() == 4);
  BOOST_CHECK(Ids({top[0].token, top[1].token, top[2].token, top[3].token}) == Ids({3, 1, 0, 2}));
  BOOST_TEST(std::abs(top[0].logprob - std::log(0.5)) < 1e-5);
  BOOST_TEST(sample(logits, {.logprobs = 0}).top.empty());
  BOOST_TEST(sample(logits, {}).logprob == 0);
}

BOOST_AUTO_TEST_CASE(the_whole_vocabulary_comes_in_the_order_of_any_part_of_it) {
  Logits logits = random_logits(4, 3000, 30);
  for (std::size_t i = 0; i < logits.size(); i += 7) {
    logits[i] = i % 3 == 0 ? -logits[i + 1] * 0 : std::round(logits[i]);  // Ties, among them 0 and -0.
  }
  logits[5] = -INFINITY;
  std::vector<TokenLogprob> all = sample(logits, {.logprobs = 3000}).top;
  BOOST_TEST(all.back().token == 5);
  all.pop_back();
  BOOST_CHECK(all == sample(logits, {.logprobs = 2999}).top);
}

BOOST_AUTO_TEST_CASE(forced_tokens_come_first_with_their_own_logprob) {
  const Logits logits = {std::log(0.7F), std::log(0.2F), std::log(0.1F)};
  const Ids forced = {1, 2};
  const Sample second = sample(logits, {.logprobs = 1}, {.forced = forced}, {1});
  BOOST_TEST(second.token == 2);
  BOOST_TEST(std::abs(second.logprob - std::log(0.1)) < 1e-6);
  BOOST_TEST(second.top.at(0).token == 0);
  BOOST_TEST(sample(logits, {}, {.generated = forced, .forced = forced}).token == 0);
  BOOST_TEST(refuses([&] { sample({0}, {}, {.forced = forced}); }, "forced token 1 is outside the vocabulary of 1"));
}

BOOST_AUTO_TEST_CASE(broken_logits_are_an_error) {
  for (const float broken : {NAN, -NAN, INFINITY}) {
    for (const int place : {0, 7, 31, 2050, 2060}) {
      Logits logits = random_logits(1, 2061, 5);
      logits[place] = broken;
      BOOST_CHECK_THROW(sample(logits, {}), Error);
      BOOST_CHECK_THROW(sample(logits, {.temperature = 1, .top_k = 3}), Error);
    }
  }
  BOOST_CHECK_THROW(sample(Logits(40, -INFINITY), {}), Error);
}

BOOST_AUTO_TEST_CASE(threads_draw_what_one_thread_draws) {
  const Logits logits = random_logits(3, 5000, 12);
  const auto run = [&] {
    std::vector<Sample> samples(100);
    for (std::uint64_t seed = 0; seed < samples.size(); ++seed) {
      samples[seed] = sample(logits, {1, 500, 0.9F, 0, 1, {}, 3}, {.seed = seed}, {2, 3});
    }
    return samples;
  };
  const std::vector<Sample> alone = run();
  std::future<std::vector<Sample>> other = std::async(std::launch::async, run);
  BOOST_CHECK(run() == alone);
  BOOST_CHECK(other.get() == alone);
}

BOOST_AUTO_TEST_CASE(no_stop_token_is_drawn_before_min_tokens) {
  const Logits logits{1, 2, 3};
  const Ids stops{2};
  const Ids one{0};
  BOOST_TEST(sample(logits, {.min_tokens = 2}, {.generated = one, .stop_tokens = stops}).token == 1);
  BOOST_TEST(sample(logits, {.min_tokens = 2}, {.generated = one, .stop_tokens = stops}, {0}).token == 2);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
