// The figures that vLLM logged in "The Inference Wall", which follow exactly from block arithmetic.
#include <cmath>

#include <serve/policies/drafter/ngram.hpp>

#include "bench/simulator/published.hpp"
#include "tests/support/support.hpp"

using namespace serve;

BOOST_AUTO_TEST_SUITE(wall_memory)

constexpr double gib = 0x1p30;
const std::string the_4b = "Qwen3.5-4B-fp16";

std::int64_t hundredths(double value) { return std::lround(100 * value); }

std::int64_t blocks_of(const EngineInfo& info) { return info.cache_memory / info.footprint.page; }

std::int64_t state_blocks(const EngineInfo& info, std::int64_t drafts) {
  return ceil_div(info.footprint.slot, info.footprint.page) * (1 + drafts);
}

void check_against_log(const EngineInfo& info, const wall::Row& row) {
  const std::int64_t blocks = blocks_of(info);
  const std::int64_t groups = 1 + state_blocks(info, 0);
  const std::int64_t request_blocks =
      ceil_div(info.max_model_len, info.block_size) + state_blocks(info, row.whole("spec_k"));
  BOOST_TEST(info.block_size == row.whole("block_tokens"));
  BOOST_TEST(blocks == row.whole("pool_blocks_derived"));
  BOOST_TEST(blocks / groups * info.block_size == row.whole("logged_kv_tokens"));
  BOOST_TEST(hundredths(1.0 * blocks / request_blocks) == hundredths(row["logged_max_concurrency"]));
}

Result flood(Tokens input, Tokens output, const StepObserver& observer = {}) {
  return wall::simulate(load_profile("a10g-vllm"), the_4b,
                        {.num_prompts = 200, .input_len = input, .output_len = output}, {}, observer);
}

BOOST_AUTO_TEST_CASE(every_start_up_log_comes_out) {
  int checked = 0;
  for (const wall::Row& row : wall::read_table("memory_startup")) {
    BOOST_TEST_INFO_SCOPE(row.cells.at("model") << " in " << row.cells.at("source"));
    EngineOptions options{.max_model_len = row.whole("max_model_len")};
    if (row.has("blocks_override")) options.num_blocks = row.whole("blocks_override");
    options.draft_tokens = row.whole("spec_k");
    if (options.draft_tokens > 0) {
      options.drafter = AnyDrafter(Ngram{});
      options.draft_rate = 0;
    }
    const std::string& model = row.cells.at("model");
    const WorkloadOptions one{.num_prompts = 1, .input_len = 1, .output_len = 1};
    const EngineInfo info = wall::simulate(load_profile("a10g-vllm"), model, one, options).engine;

    check_against_log(info, row);
    if (row.has("weights_gib")) {
      BOOST_TEST(hundredths(info.backend.resident_weights / gib) == hundredths(row["weights_gib"]));
      BOOST_TEST(hundredths(info.cache_memory / gib) == hundredths(row["kv_pool_gib"]));
    }
    ++checked;
  }
  BOOST_TEST(checked == 9);
}

BOOST_AUTO_TEST_CASE(short_requests_fill_146_seats) {
  const Result result = flood(256, 128);
  BOOST_TEST(result.totals.peak_running == 146);
  BOOST_TEST(result.engine.footprint.page == 528 * 32768);
  BOOST_TEST(std::lround(10 * result.engine.footprint.slot / 0x1p20) == 491);
}

BOOST_AUTO_TEST_CASE(long_requests_run_108_and_then_97_after_17_preemptions) {
  std::int64_t preemptions = 0;
  std::optional<std::int64_t> after_growing;  // How many run just before the first of them ends.
  std::int64_t running = 0;
  const Result result = flood(1024, 512, [&](const StepReport& report) {
    preemptions += std::ssize(report.preempted);
    if (!report.ended.empty() && !after_growing) after_growing = running;
    running = report.resident;
  });
  BOOST_TEST(result.totals.peak_running == 108);
  BOOST_TEST(after_growing.value_or(0) == 97);
  BOOST_TEST(preemptions == 17);
}

BOOST_AUTO_TEST_CASE(five_draft_tokens_leave_28_seats) {
  const WorkloadOptions requests{.num_prompts = 200, .input_len = 256, .output_len = 128};
  const EngineOptions options{.drafter = AnyDrafter(Ngram{}), .draft_tokens = 5, .draft_rate = 0};
  BOOST_TEST(wall::simulate(load_profile("a10g-vllm"), the_4b, requests, options).totals.peak_running == 28);
}

BOOST_AUTO_TEST_SUITE_END()
