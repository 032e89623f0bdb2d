// That the emulation catches what it is there to catch, and what only it can see of the back end.

#include <serve/backend/backends.hpp>
#include <serve/core/error.hpp>

#include "kernels/cuda/device/warp.cuh"
#include "kernels/cuda/tuning.hpp"
#include "tests/cuda/emulation/prelude.hpp"
#include "tests/engine/rig.hpp"

namespace serve::detail::gpu {
namespace {

/// Each thread takes the value of one in another warp.
__global__ void exchange(float* results, bool with_barrier) {
  float* values = &shared_memory<float>();
  values[thread_index()] = 1;
  if (with_barrier) __syncthreads();
  results[thread_index()] = values[thread_index() ^ warp_size];
}

__global__ void fetch_ones(float* values, bool with_wait) {
  auto& fetched = shared_memory<uint4[2 * warp_size]>()[thread_index()];
  copy_async(&fetched, values + 2 * warp_size);
  commit_copies();
  if (with_wait) await_copies<0>();
  values[thread_index()] = bits_as<float>(fetched.x);
}

__global__ void shuffle_in_some_lanes() {
  if (lane_index() < 16) lane_sum(1);
}

__global__ void idle() {}

__global__ void store_one(float* value) {
  follow_earlier_kernels();
  *value = 1;
}

/// Each instance is a kernel of its own, which is loaded at its first launch.
template <int Instance>
__global__ void copy_value(float* values, bool reads_late) {
  const float early = values[0];
  follow_earlier_kernels();
  values[1] = reads_late ? values[0] : early;
}

/// Whether a kernel gets what the one two before it stored.
bool gets_stored_value(void (*kernel)(float*, bool), bool reads_late) {
  const float zeros[3] = {};
  const Memory memory = Memory::copy_of(zeros, sizeof zeros);
  Stream stream;
  launch(stream, {.threads = 32}, store_one, memory.data<float>());
  launch(stream, {.threads = 32}, store_one, memory.data<float>() + 2);
  launch(stream, {.threads = 32}, kernel, memory.data<float>(), reads_late);
  stream.finish();
  return memory.data<float>()[1] == 1;
}

/// Puts the emulated machine back as it was.
struct UsualMachine {
  UsualMachine() = default;
  UsualMachine(const UsualMachine&) = delete;
  UsualMachine& operator=(const UsualMachine&) = delete;
  ~UsualMachine() { test::emulation::machine() = {}; }
};

bool gives_ones(void (*kernel)(float*, bool), bool careful) {
  const std::vector<float> ones(2 * warp_size + 4, 1);
  const Memory memory = Memory::copy_of(ones.data(), std::ssize(ones) * Bytes{sizeof(float)});
  Stream stream;
  launch(stream, {1, 1, 2 * warp_size, sizeof(uint4[2 * warp_size])}, kernel, memory.data<float>(), careful);
  stream.finish();
  return std::equal(ones.begin(), ones.end(), memory.data<float>());
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(rules, UsualMachine)

BOOST_AUTO_TEST_CASE(a_missing_barrier_or_wait_shows) {
  for (const auto kernel : {exchange, fetch_ones}) {
    BOOST_TEST(gives_ones(kernel, true));
    BOOST_TEST(!gives_ones(kernel, false));
  }
}

BOOST_AUTO_TEST_CASE(a_read_before_the_wait_shows) {
  BOOST_TEST(gets_stored_value(copy_value<0>, true));
  BOOST_TEST(!gets_stored_value(copy_value<0>, false));
}

BOOST_AUTO_TEST_CASE(code_for_an_older_gpu_never_starts_early) {
  gets_stored_value(copy_value<0>, true);  // Loads the other kernel.
  test::emulation::machine().ptx_version = 80;
  BOOST_TEST(gets_stored_value(copy_value<1>, true));
}

BOOST_AUTO_TEST_CASE(an_old_driver_is_named_beside_the_one_that_is_needed) {
  test::emulation::machine().driver_version = 11080;
  const std::string versions =
      "the driver is for CUDA 11.8, and this build needs one for " + std::to_string(CUDART_VERSION / 1000) + ".";
  BOOST_TEST(test::refuses([] { gets_stored_value(copy_value<2>, true); }, versions));
}

BOOST_AUTO_TEST_CASE(a_broken_rule_or_limit_is_an_error) {
  Stream stream;
  launch(stream, {.threads = 32}, shuffle_in_some_lanes);
  BOOST_CHECK_THROW(stream.finish(), std::runtime_error);
  stream.fence();
  launch(stream, {.threads = 32}, idle);
  launch(stream, {.threads = 32}, idle);  // It may overlap the first, and does not wait.
  BOOST_CHECK_THROW(stream.finish(), std::runtime_error);
  for (const Grid grid : {Grid{1, 65536, 32}, Grid{1, 1, 1056}, Grid{1, 1, 32, most_shared_bytes + 16}}) {
    BOOST_CHECK_THROW(launch(stream, grid, idle), Error);
  }
  BOOST_CHECK_THROW(stream.capture([] { Memory::on_device(16); }), Error);
}

BOOST_AUTO_TEST_CASE(a_step_allocates_nothing_and_waits_once) {
  test::Rig rig = test::real("qwen3.5-thin", "cuda");
  rig.options.max_num_seqs = 4;
  const auto engine = rig.make();
  for (int i = 0; i < 3; ++i) {
    engine->submit(test::request(i, 20 + i, 3 + i));
  }
  for (int step = 0; engine->busy(); ++step) {
    const test::emulation::Ledger before = test::emulation::ledger();
    if (!engine->step().ran) continue;
    const test::emulation::Ledger& after = test::emulation::ledger();
    BOOST_TEST(after.allocations == before.allocations);
    BOOST_TEST(after.synchronizations == before.synchronizations + 1);
    BOOST_TEST(after.replays == before.replays + (step == 0 ? 0 : 1));
    BOOST_TEST((after.launches == before.launches) == (step > 0));
  }
}

BOOST_AUTO_TEST_CASE(under_asynchronous_scheduling_the_device_has_the_next_step_when_one_is_reported) {
  test::Rig rig = test::real("qwen3.5-thin", "cuda");
  rig.options.max_num_seqs = 4;
  rig.options.async_scheduling = true;
  const auto engine = rig.make();
  engine->submit(test::request(0, 20, 5));
  const test::emulation::Ledger before = test::emulation::ledger();
  engine->step();
  for (int tokens = 1; tokens <= 5; ++tokens) {
    BOOST_TEST(engine->step().tokens.size() == 1);
    BOOST_TEST(test::emulation::ledger().overlaps == before.overlaps + std::min(tokens, 4));
  }
  BOOST_TEST(!engine->busy());
  BOOST_TEST(test::emulation::ledger().allocations == before.allocations);
}

BOOST_AUTO_TEST_CASE(a_tuning_is_read_as_it_is_written_and_a_wrong_one_is_refused) {
  for (const TuningKey& key : tuning_keys()) {
    for (const int value : key.values) {
      Tuning tuning{.attention_blocks = 4};
      tuning.*key.member = value;
      BOOST_TEST((parse_tuning(format_tuning(tuning)).*key.member == value));
    }
  }
  BOOST_TEST(format_tuning(parse_tuning(" overlap=0 attention_blocks=4,\r\n")) == "attention_blocks=4,overlap=0");
  BOOST_TEST(test::refuses([] { parse_tuning("overlap=0,overlap=1"); }, "'overlap' twice"));
  for (const std::string text : {"overlap=2", "overlap", "ring=0"}) {
    BOOST_TEST(test::refuses([&] { parse_tuning(text); }, "SERVE_CUDA_TUNING has '" + text + "'"));
  }
}

BOOST_AUTO_TEST_CASE(too_little_memory_is_refused_before_loading) {
  const test::Rig rig{.model = open_model("qwen3.5-4b"), .options = {.backend = "cuda"}};
  const test::emulation::Ledger before = test::emulation::ledger();
  BOOST_TEST(test::refuses([&] { rig.make(); }, "and an emulated GPU has room for"));
  BOOST_TEST(test::emulation::ledger().launches == before.launches);
  BOOST_TEST(test::emulation::ledger().free_memory == before.free_memory);
}

BOOST_AUTO_TEST_CASE(a_full_pool_is_what_the_graphs_leave) {
  constexpr std::size_t mib = std::size_t{1} << 20;
  test::Rig rig = test::real("qwen3.5-thin", "cuda");
  rig.options.cache_memory.reset();
  rig.options.num_blocks.reset();
  rig.options.max_num_seqs = 4;
  test::emulation::machine().graph_bytes = 600 * mib;  // Two each for 1, 2 and 4 sequences.
  const auto engine = rig.make();
  BOOST_TEST(test::emulation::ledger().free_memory >= 250 * mib);
  BOOST_TEST(test::emulation::ledger().free_memory < 300 * mib);
  engine->submit(test::request(0, 20, 2));
  BOOST_TEST(engine->step().ran);
}

/// Penalties bring a sequence's whole prompt into the tables.
BOOST_AUTO_TEST_CASE(long_tables_build_no_graph) {
  const Model model = test::real("qwen3.5-thin", "cuda").model;
  const auto backend = make_backend(model, {}, {.name = "cuda"});
  backend->reserve(
      {.block_size = 16, .budget = 1 << 24, .pages = 1, .slots = 1, .step_tokens = 1, .step_sequences = 1});
  const Sampling sampling{.repetition_penalty = 1e6F};
  const auto drawn_after = [&](const std::vector<TokenId>& prompt) {
    const std::vector<PageId> pages{PageId{0}};
    BatchOutput output;
    backend->execute({{{.count = 1,
                        .tokens = std::span(prompt).first(1),
                        .kv = {pages},
                        .state = {.admitted = true},
                        .order = {.sampling = &sampling, .prompt = prompt}}}},
                     output);
    return output.samples.at(0).token;
  };
  const TokenId usual = drawn_after({1});
  const TokenId second = drawn_after({1, usual});
  BOOST_REQUIRE(second != usual);
  const std::int64_t graphs = test::emulation::ledger().graphs;
  std::vector<TokenId> long_prompt(1 << 21, 1);
  long_prompt.back() = usual;
  BOOST_TEST(drawn_after(long_prompt) == second);
  BOOST_TEST(test::emulation::ledger().graphs == graphs);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::detail::gpu
