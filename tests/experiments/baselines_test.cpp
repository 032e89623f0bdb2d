// A baseline behaves as the system that it is named for, and a scheduler's tools do what they say.

#include <ranges>

#include <fmt/format.h>

#include <serve/policy/blocks/blended_order.hpp>
#include <serve/policy/greedy.hpp>

#include "tests/experiments/bench.hpp"

BOOST_AUTO_TEST_SUITE(baselines)

using namespace serve;
using namespace serve::test;

BOOST_AUTO_TEST_CASE(prefixes_are_reused_unless_the_devices_engine_reuses_none) {
  const std::string chats = " --num-prompts 4 --turns 3 --input-len 600";
  const auto cache_of = [&](const std::string& flags) {
    const detail::Json result = result_of(flags + chats);
    std::string cache = result.at("provenance").at("cache");
    BOOST_TEST((result.at("prefix_hit_tokens") > 0) == cache.starts_with("lru"));
    return cache;
  };
  BOOST_TEST(cache_of("--device h100") == "lru");
  BOOST_TEST(cache_of("--device h100 --scheduler sglang") == "lru");
  BOOST_TEST(cache_of("--model qwen2.5-7b") == "lru");
  BOOST_TEST(cache_of("") == "none");
  BOOST_TEST(cache_of("--pool-layout native") == "none");
  BOOST_TEST(cache_of("--device h100 --cache snapkv") == "lru+snapkv");
  BOOST_TEST(cache_of("--device h100 --cache none+snapkv") == "none+snapkv");
  BOOST_TEST(cache_of("--cache snapkv") == "snapkv");
}

BOOST_AUTO_TEST_CASE(a_pin_without_a_cache_is_an_error) {
  const auto names_pin = [](const PolicyError& error) {
    return static_cast<bool>(contains(error.what(), "called pin()"));
  };
  BOOST_CHECK_EXCEPTION(simulate("--scheduler pin-tool-calls --cache none --num-prompts 2 --turns 2 --tool-seconds 1"),
                        PolicyError, names_pin);
}

BOOST_AUTO_TEST_CASE(a_reservation_counts_signals_drafts_and_compaction) {
  const std::string flood = "--device a10g --num-prompts 300 --input-len 2500 --output-len 200 --range-ratio .1 ";
  BOOST_TEST(simulate(flood + "--scheduler vtc --cache expected-attention").metrics.preemptions == 0);

  const std::vector<std::string> others{"--cache h2o --set budget=200 --set interval=16",
                                        "--cache lru+snapkv --set budget=400 --set interval=32",
                                        "--cache lru+adakv --set budget=450 --set interval=8",
                                        "--drafter ngram --acceptance 0.9,0.8,0.7 --draft-rate 0.6",
                                        "--max-num-batched-tokens 4",
                                        "--quant kivi"};
  int rival_preempted = 0;
  for (std::uint64_t seed = 0; seed < 48; ++seed) {
    const std::string load = fmt::format(
        "--device a10g --model {} --pool-layout {} --seed {} --num-prompts 40 --input-len 150 --prefix-len 200 "
        "--output-len 300 "
        "--range-ratio 0.9 --max-tokens exact {} --scheduler ",
        seed / 6 % 2 == 0 ? "qwen2.5-7b --cache-memory 150MiB" : "qwen3.5-4b --cache-memory 900MiB",
        seed / 12 % 2 == 0 ? "native" : "vllm", seed, others[seed % others.size()]);
    for (const char* scheduler : {"vtc", "orca", "trtllm-no-evict", "static-batch"}) {
      BOOST_TEST(simulate(load + scheduler).metrics.preemptions == 0, load << scheduler);
    }
    rival_preempted += simulate(load + "vllm-v1").metrics.preemptions > 0 ? 1 : 0;
  }
  BOOST_TEST(rival_preempted >= 16);
}

struct Scripted {
  std::function<void(Step&)> script;
  void schedule(Step& step) const { script(step); }
};

struct Signed {
  int sign;
  Tokens key(Step& /*step*/, const Request& request) const { return sign * request.prompt_length; }
};

BOOST_AUTO_TEST_CASE(two_keys_of_one_type_give_two_orders) {
  const auto by = [](int sign) { return [sign](const Request& request) { return sign * request.prompt_length; }; };
  using Function = std::function<Tokens(const Request&)>;
  Signed rising{+1};
  Signed falling{-1};
  int checked = 0;
  const auto script = [&](Step& step) {
    step.continue_residents();
    if (step.waiting_count() == 0) return;
    const Requests sorted = step.waiting().sorted_by(&Request::prompt_length);
    const auto are_the_two_ends = [&](const Requests& up, const Requests& down) {
      return up.front().prompt_length == sorted.front().prompt_length &&
             down.front().prompt_length == sorted.back().prompt_length;
    };
    BOOST_TEST(are_the_two_ends(step.waiting_by(by(+1)), step.waiting_by(by(-1))));
    BOOST_TEST(are_the_two_ends(step.waiting_by(Function(by(+1))), step.waiting_by(Function(by(-1)))));
    BOOST_TEST(are_the_two_ends(step.waiting_by(Function(by(+1)), "up"), step.waiting_by(Function(by(-1)), "down")));
    BOOST_TEST(are_the_two_ends(waiting_by_key(rising, step), waiting_by_key(falling, step)));
    // A key that captures something new at every step outlives the engine's room for orders.
    ++checked;
    BOOST_TEST(are_the_two_ends(step.waiting_by(by(checked)), step.waiting_by(by(-checked))));
    step.run(step.waiting().front());
  };
  run_under(AnyScheduler(Scripted{script}), on_h100 + "--num-prompts 100 --range-ratio 0.9 --output-len 2");
  BOOST_TEST(checked >= 100);
}

BOOST_AUTO_TEST_CASE(a_key_with_the_same_captures_is_computed_once) {
  int calls = 0;
  const auto script = [&](Step& step) {
    step.continue_residents();
    const auto key = [&, rising = true](const Request& request) { return ++calls, rising ? request.prompt_length : 0; };
    if (step.waiting_count() > 0) step.run(step.waiting_by(key).front());
  };
  run_under(AnyScheduler(Scripted{script}), on_h100 + "--num-prompts 100 --input-len 50 --output-len 2");
  BOOST_TEST(calls == 100);
}

BOOST_AUTO_TEST_CASE(a_cancellation_by_an_observer_wakes_the_scheduler) {
  const auto script = [](Step& step) {
    step.continue_residents();
    if (step.waiting_count() == 2) return step.wake_at(step.now() + Duration{100});
    if (step.waiting_count() == 1) step.run(step.waiting().front());
  };
  Engine<Scripted, Cache<>, Quant<>> engine(open_model("qwen2.5-7b"), {.backend = "sim", .device = "unit"}, {script});
  const Result result =
      engine.run(make_workload({.num_prompts = 2, .input_len = 8, .output_len = 3}), [&](const StepReport& report) {
        if (report.wake != never) engine.cancel(RequestId{1});
      });
  BOOST_TEST(seconds(result.end) == 3);
}

BOOST_AUTO_TEST_CASE(work_is_what_a_grant_would_be) {
  for (const char* flags : {"--cache lru", "--cache lru+every-block --block-size 64", "--cache lru --pool-layout vllm",
                            "--cache lru+h2o --set budget=100 --set interval=7 --cache-memory 300MiB"}) {
    int cut = 0;
    const auto script = [&](Step& step) {
      for (const Requests& requests : {step.resident(), step.waiting()}) {
        for (const Request& request : requests) {
          if (request.stage == Stage::resident && request.generated == 20 && request.preemptions == 0)
            return step.preempt(request);
          const Work work = step.work(request);
          cut += work.count < step.uncut_work(request).count ? 1 : 0;
          const Grant grant = step.run(request);
          BOOST_TEST((!grant || (work.start == request.computed && work.count == grant.tokens)));
          BOOST_TEST((!grant || work.samples == (request.granted == request.uncomputed())));
        }
      }
    };
    run_under(AnyScheduler(Scripted{script}),
              std::string("--device h100 --num-prompts 6 --input-len 300 --prefix-len 600 "
                          "--output-len 30 --max-num-batched-tokens 99999 ") +
                  flags);
    BOOST_TEST(cut > 0, flags);
  }
}

BOOST_AUTO_TEST_CASE(a_sum_that_is_kept_for_a_step_is_the_sum_made_afresh) {
  ResidentSum kept;
  std::uint64_t draws = 0;
  const auto script = [&](Step& step) {
    const auto need = [&](const Request& request) { return step.need(request, request.longest()); };
    for (const Requests& requests : {step.resident(), step.waiting()}) {
      for (const Request& request : requests) {
        const bool preempts =
            request.stage == Stage::resident && (!step.run(request) || random_below(0, ++draws, 200) == 0);
        if (preempts) step.preempt(request);
        if (!preempts && request.granted == 0) step.run(request);
        BOOST_TEST_REQUIRE((kept(step, need) == ResidentSum()(step, need)));
      }
    }
  };
  const Result result = run_under(AnyScheduler(Scripted{script}),
                                  on_h100 + "--num-prompts 30 --input-len 99 --output-len 40 --range-ratio 0.9");
  BOOST_TEST(result.totals.preemptions > 0);
}

BOOST_AUTO_TEST_CASE(a_blended_order_finds_what_a_look_at_every_node_finds) {
  struct Entry {
    double x;
    double y;
  };
  for (const std::uint32_t values_of_y : {1, 5, 1'000'000}) {
    std::vector<Prefix> nodes(200);
    std::map<std::size_t, Entry> entries;
    BlendedOrder order;
    for (std::uint64_t turn = 0; turn < 3000; ++turn) {
      const std::size_t id = random_below(1, turn, nodes.size());
      nodes[id].id = static_cast<PrefixId>(id);
      if (random_below(2, turn, 3) == 0 && entries.size() > 1) {
        entries.erase(id);
        order.erase(nodes[id]);
      } else {
        entries[id] = {random_unit(3, turn), static_cast<double>(random_below(4, turn, values_of_y))};
        order.update(nodes[id], entries[id].x, entries[id].y, turn);
      }
      const double weight = 0.3 * std::floor(turn / 500.0);
      const auto scaled = [&](double Entry::* member) {
        const auto [low, high] = std::ranges::minmax(entries | std::views::values | std::views::transform(member));
        return [=](const Entry& entry) { return high > low ? (entry.*member - low) / (high - low) : 0; };
      };
      const auto utility = [&, x = scaled(&Entry::x), y = scaled(&Entry::y)](const auto& entry) {
        return x(entry.second) + weight * y(entry.second);
      };
      BOOST_TEST_REQUIRE(order.first(weight) == &nodes[std::ranges::min_element(entries, {}, utility)->first]);
    }
  }
}

BOOST_AUTO_TEST_CASE(dfs_weight_keeps_its_hits_though_it_sorts_a_long_queue_less_often) {
  const std::string load = on_h100 +
                           "--scheduler sglang --num-prompts 2000 --prefix-len 500 --prefix-groups 100 --input-len 20 "
                           "--output-len 4 --cache-memory 600MiB --set order=";
  const auto hits = [&](const char* order) {
    return static_cast<double>(simulate(load + order).metrics.prefix_hit_tokens);
  };
  BOOST_TEST(hits("dfs-weight") > 0.9 * hits("dfs-weight --set turnover=0"));
  BOOST_TEST(hits("dfs-weight") > 3 * hits("fcfs"));
}

BOOST_AUTO_TEST_SUITE_END()
