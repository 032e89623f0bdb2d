// Quantized checkpoints and the weight cache, as the command line shows them.
#include <future>

#include <serve/policies/quant/int4.hpp>

#include "src/loader/weight_cache.hpp"
#include "tests/cli/helpers.hpp"

namespace serve::test {

BOOST_AUTO_TEST_SUITE(stored_weights)

BOOST_AUTO_TEST_CASE(results_say_which_formats_a_checkpoint_brought) {
  const std::string model = source_path("tests/data/quantized/gptq");
  std::vector<detail::Json> sizes;
  for (const auto& [backend, held] : {std::pair{"sim", ")"}, {"cpu", ", held in fp32)"}}) {
    const ProgramRun run = run_servelab({"bench", "--model", model, "--backend", backend, "--num-prompts=2",
                                         "--input-len=8", "--output-len=2", "--result-filename=-"});
    BOOST_TEST_REQUIRE(succeeded(run));
    const detail::Json provenance = detail::Json::parse(run.output).at("provenance");
    BOOST_TEST(contains(provenance.at("caveats").dump(), std::string("gptq int4-g32 act-order (2 matrices") + held));
    sizes.push_back(provenance.at("model").at("weight_bytes"));
  }
  BOOST_TEST(sizes.front() == sizes.back());
}

BOOST_AUTO_TEST_CASE(processes_share_a_file_and_builds_do_not) {
  const ScratchFolder scratch;
  const RunOptions options{.environment = {{"SERVE_CACHE", scratch.path()}, {"SERVE_WEIGHT_CACHE_SIZE", "1GiB"}}};
  const detail::WeightCache cache{.folder = scratch.path() / "weights"};
  const Words generate = {"generate",      "--model",         tiny_folder(), "--quant=int4",
                          "--prompt=Once", "--max-tokens=12", "--threads=1"};
  const std::string expected = run_servelab(generate).output;
  BOOST_TEST(!expected.empty());

  // The first three start together, and the next three find their file.
  for (int round = 0; round < 2; ++round) {
    std::vector<std::future<ProgramRun>> runs;
    for (int i = 0; i < 3; ++i) {
      runs.push_back(std::async(std::launch::async, [&] { return run_servelab(generate, options); }));
    }
    for (std::future<ProgramRun>& future : runs) {
      const ProgramRun run = future.get();
      BOOST_TEST(run.output == expected);
      BOOST_TEST(!contains(run.errors, "warning"));
    }
    BOOST_TEST_REQUIRE(cache.entries().size() == 1);
  }

  // This program is another build, so its codec of the same name and members might have been edited.
  setenv("SERVE_CACHE", scratch.path().c_str(), 1);
  setenv("SERVE_WEIGHT_CACHE_SIZE", "1GiB", 1);
  CodecTable codecs;
  Int4{}.choose(codecs);
  make_backend(open_model(tiny_folder()), codecs, {.threads = 1});
  setenv("SERVE_WEIGHT_CACHE_SIZE", "off", 1);
  unsetenv("SERVE_CACHE");
  BOOST_TEST(cache.entries().size() == 2);

  const std::string listing = run_servelab({"weight-cache"}, options).output;
  BOOST_TEST(contains(listing, cache.folder.string() + " holds 1."));
  BOOST_TEST(contains(listing, "the limit is 1.0 GiB"));
  BOOST_TEST(contains(listing, "tiny-qwen3.5 in 4."));
  BOOST_TEST(succeeded(run_servelab({"weight-cache", "--clear"}, options)));
  BOOST_TEST(std::filesystem::is_empty(cache.folder));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
