// Models that are too large, under a limit on the address space that makes every machine a small one.
#include "tests/cli/helpers.hpp"

namespace serve::test {

BOOST_AUTO_TEST_SUITE(memory)

ProgramRun run_within(int mebibytes, const Words& arguments) {
  const std::string script = "ulimit -v " + std::to_string(mebibytes * 1024) + R"( && exec "$@")";
  return run_program(joined({"sh", "-c", script, "sh", servelab_path()}, arguments));
}

// Qwen3.5-0.8B's weights take 1,435 MiB in bf16, 763 in int8 and 405 in int4. Loading first would end in a failure to
// allocate, with exit status 1.
BOOST_AUTO_TEST_CASE(the_refusal_comes_before_loading_and_its_advice_works) {
  if (run_within(300, {"--version"}).status != 0) return skip("a sanitizer needs a larger address space");
  const Words bench = {"bench",        "--model", "qwen3.5-0.8b",  "--threads", "1", "--input-len", "2",
                       "--output-len", "1",       "--num-prompts", "1"};
  BOOST_TEST(refused(run_within(1300, bench), "qwen3.5-0.8b in bf16 does not fit in memory: it needs 1.4 GiB"));
  BOOST_TEST(refused(run_within(1300, bench), "--quant int8 would fit"));
  BOOST_TEST(refused(run_within(300, bench), "no --quant would fit"));
  BOOST_TEST(refused(run_within(750, bench), "--quant int4 would fit"));
  BOOST_TEST(succeeded(run_within(750, joined(bench, {"--quant", "int4"}))));
}

BOOST_AUTO_TEST_CASE(a_model_on_the_hub_is_refused_before_its_weights_are_asked_for) {
  const ScratchFolder cache;
  const std::string commit(40, 'c');
  detail::Json config = detail::read_json(source_path("tests/data/seeded/qwen3.json"), 1 << 20);
  config.update({{"hidden_size", 1 << 20}, {"intermediate_size", 1 << 20}});
  cache.write("models--org--huge/refs/main", commit);
  cache.write("models--org--huge/snapshots/" + commit + "/config.json", config.dump());
  const RunOptions offline{.environment = {{"HF_HUB_CACHE", cache.path()}, {"HF_HUB_OFFLINE", "1"}}};
  BOOST_TEST(refused(run_servelab({"bench", "--model", "org/huge"}, offline), "does not fit in memory"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
