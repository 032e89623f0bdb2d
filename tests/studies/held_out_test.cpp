// The short form of past-the-wall's part on the published traces. It is skipped without them.
#include "tests/studies/study_folder.hpp"

BOOST_AUTO_TEST_SUITE(held_out)

using namespace serve::test;

BOOST_AUTO_TEST_CASE(every_scheduler_runs_on_both_traces) {
  const StudyFolder folder;
  create_directories(folder.path() / "traces");
  for (const std::string name : {"AzureLLMInferenceTrace_conv.csv", "conversation_trace.jsonl"}) {
    const auto file = external_data("traces/" + name);
    if (!file) return skip("SERVE_TEST_DATA has no " + name);
    copy_file(*file, folder.path() / "traces" / name);
  }
  BOOST_REQUIRE(succeeded(run_servelab({"study", folder.without_searches("past-the-wall"), "--part", "held-out",
                                        "--out", folder.out(), "--seeds", "1", "--with", "request-rate=1"},
                                       {.environment = {{"SERVE_CACHE", folder.path()}}})));
  BOOST_TEST(folder.text("report.html").find("n/a") == std::string::npos);
}

BOOST_AUTO_TEST_SUITE_END()
