// That the emulation catches what it is there to catch, and what only it can see of the back end.

#include <serve/core/error.hpp>

#include "kernels/cuda/device/warp.cuh"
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

bool gives_ones(void (*kernel)(float*, bool), bool careful) {
  const std::vector<float> ones(2 * warp_size + 4, 1);
  const Memory memory = Memory::copy_of(ones.data(), std::ssize(ones) * Bytes{sizeof(float)});
  Stream stream;
  launch(stream, {1, 1, 2 * warp_size, sizeof(uint4[2 * warp_size])}, kernel, memory.data<float>(), careful);
  stream.finish();
  return std::equal(ones.begin(), ones.end(), memory.data<float>());
}

}  // namespace

BOOST_AUTO_TEST_SUITE(rules)

BOOST_AUTO_TEST_CASE(a_missing_barrier_or_wait_shows) {
  for (const auto kernel : {exchange, fetch_ones}) {
    BOOST_TEST(gives_ones(kernel, true));
    BOOST_TEST(!gives_ones(kernel, false));
  }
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

BOOST_AUTO_TEST_CASE(too_little_memory_is_refused_before_loading) {
  const test::Rig rig{.model = open_model("qwen3.5-4b"), .options = {.backend = "cuda"}};
  const std::int64_t allocations = test::emulation::ledger().allocations;
  BOOST_TEST(test::refuses([&] { rig.make(); }, "and an emulated GPU has room for"));
  BOOST_TEST(test::emulation::ledger().allocations == allocations);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::detail::gpu
