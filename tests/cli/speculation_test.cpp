// From a real run with a drafter to the simulator, through the files that the commands write.
#include "tests/cli/helpers.hpp"

namespace serve::test {

BOOST_FIXTURE_TEST_SUITE(speculation, ScratchFolder)

detail::Json result_of(const Words& flags) {
  const Words start = {"bench", "--model",       tiny_folder(), "--input-len",    "20",    "--output-len",
                       "150",   "--num-prompts", "12",          "--cache-memory", "64MiB", "--result-filename",
                       "-"};
  const ProgramRun run = run_servelab(joined(start, flags));
  BOOST_TEST_REQUIRE(succeeded(run));
  return detail::Json::parse(run.output);
}

BOOST_AUTO_TEST_CASE(a_real_run_can_be_replayed_or_lend_its_rates) {
  const std::string log = path() / "steps.jsonl";
  const Words drafting = {"--drafter", "ngram", "--draft-tokens", "4", "--scheduler", "smartspec"};
  const detail::Json real = result_of(joined(drafting, {"--threads", "1", "--step-log", log}));
  BOOST_TEST(real["output_digest"] == result_of({"--threads", "1"})["output_digest"]);
  BOOST_TEST(real["spec_decode_accepted_tokens"] > 100);
  BOOST_TEST(real["provenance"]["drafter"] == "ngram");

  const detail::Json replayed = result_of(joined(drafting, {"--backend", "sim", "--replay-steps", log}));
  for (const char* key :
       {"steps", "spec_decode_per_position_acceptance_rates", "spec_decode_per_position_draft_rates"}) {
    BOOST_TEST(replayed[key] == real[key], key);
  }
  BOOST_TEST(succeeded(run_servelab({"reproduce", write("replayed.json", replayed.dump())})));

  const detail::Json drawn = result_of({"--drafter", "ngram", "--draft-tokens", "4", "--backend", "sim",
                                        "--acceptance-from", write("real.json", "\xEF\xBB\xBF" + real.dump())});
  for (const char* key : {"spec_decode_per_position_acceptance_rates", "spec_decode_per_position_draft_rates"}) {
    for (int position = 0; position < 4; ++position) {
      BOOST_TEST(std::abs(drawn[key][position].get<double>() - real[key][position].get<double>()) < 0.1, key);
    }
  }
}

BOOST_AUTO_TEST_CASE(generate_gives_the_same_text_and_tells_the_rates) {
  const Words flags = {"generate",
                       "--model",
                       tiny_folder(),
                       "--threads",
                       "1",
                       "--max-tokens",
                       "80",
                       "--temperature",
                       "0.7",
                       "--input",
                       write("prompts.jsonl", R"({"prompt": "Once upon a time"})")};
  const ProgramRun run = run_servelab(joined(flags, {"--drafter", "ngram", "--set", "ngram.shortest=1"}));
  BOOST_TEST(succeeded(run));
  BOOST_TEST(run.output == run_servelab(flags).output);
  BOOST_TEST(contains(run.errors, "draft tokens accepted: --draft-rate"));
}

BOOST_AUTO_TEST_CASE(mistakes_are_named) {
  BOOST_TEST(refused(run_servelab({"bench", "--drafter", "ngrams"}), "did you mean 'ngram'"));
  BOOST_TEST(refused(run_servelab({"bench", "--drafter", "ngram", "--draft-tokens", "65"}), "--draft-tokens"));
  BOOST_TEST(refused(run_servelab({"bench", "--backend", "sim", "--num-prompts", "1", "--drafter", "mtp"}),
                     "give --acceptance"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
