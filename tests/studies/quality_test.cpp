// Quality beside speed.

#include <serve/study/catalogue.hpp>

#include "src/support/files.hpp"
#include "src/support/json.hpp"
#include "tests/studies/study_folder.hpp"

BOOST_AUTO_TEST_SUITE(quality)

using namespace serve::test;

std::string tiny_model() { return source_path("tests/data/tiny-qwen3.5"); }
std::string story_text() { return serve::detail::read_text(source_path("tests/data/stories.txt"), 1 << 20); }

constexpr const char* quality_sweep = R"toml(seeds = 2
[settings]
threads = 1
num-prompts = 3
output-len = 4
quality.text = "story.txt"
quality.windows = 2
quality.window = 48
kv-int4.of = "keys"
[sweep]
quant = ["bf16", "kv-int4"]
scheduler = ["vllm-v1", "sarathi"]
[columns]
last_kl = "max(kl in positions where position == 48)"
[[figure]]
x = "quant"
y = ["quality.kl", "output_throughput"]
)toml";

BOOST_AUTO_TEST_CASE(points_share_what_eval_measures_until_the_text_changes) {
  const StudyFolder folder;
  const std::string text = folder.write("story.txt", story_text());
  const auto study = [&] { return folder.study(quality_sweep, {"--with", "model=" + tiny_model()}).output; };
  BOOST_TEST(contains(study(), "10 runs made"));  // 8 of speed and 2 of quality

  const ProgramRun direct =
      run_servelab({"eval", "--model", tiny_model(), "--quant", "kv-int4", "--set", "of=keys", "--text", text,
                    "--windows", "2", "--window", "48", "--result-filename", "-"});
  const serve::detail::Json result = serve::detail::Json::parse(direct.output);
  const double kl = result.at("kl");
  BOOST_TEST(kl > 0);
  BOOST_TEST(folder.numbers("quality.kl") == (std::vector<double>{0, 0, 0, 0, kl, kl, kl, kl}));
  BOOST_TEST(folder.numbers("last_kl").back() == result.at("positions").at("kl").back().get<double>());
  BOOST_TEST(contains(folder.cells("caveats").front(), "simulated on a10g-vllm; quality measured on cpu"));
  BOOST_TEST(contains(folder.text("figures/figure-1-a.gp"), "'Quality measured on cpu"));
  constexpr double t_of_two_windows = 12.706;
  BOOST_TEST(std::stod(folder.cells("high", "figures/figure-1-a.csv").back()) - kl ==
                 t_of_two_windows * result.at("kl_se").get<double>(),
             boost::test_tools::tolerance(1e-3));
  BOOST_TEST(contains(folder.text("figures/figure-1-b.gp"), "'Simulated on a10g-vllm"));

  BOOST_TEST(contains(study(), "0 runs made, 10 reused"));
  folder.write("story.txt", "Long ago. " + story_text());
  BOOST_TEST(contains(study(), "2 runs made, 8 reused"));
}

BOOST_AUTO_TEST_CASE(points_that_differ_in_a_drafters_parameter_share_a_measurement) {
  const StudyFolder folder;
  const ProgramRun run = folder.study(R"toml([settings]
threads = 1
num-prompts = 1
input-len = 8
output-len = 4
drafter = "ngram"
draft-rate = 0
quality.text = "sampled"
quality.windows = 1
quality.window = 8
[sweep]
ngram.longest = [8, 16]
)toml",
                                      {"--with", "model=" + tiny_model()});
  BOOST_TEST(succeeded(run));
  BOOST_TEST(contains(run.output, "3 runs made"));
}

BOOST_AUTO_TEST_CASE(a_drafters_parameter_may_go_by_its_name_alone) {
  const StudyFolder folder;
  BOOST_TEST(succeeded(folder.study(R"toml([settings]
threads = 1
num-prompts = 1
input-len = 8
output-len = 4
drafter = "ngram"
draft-rate = 0
set = ["longest=8"]
quality.text = "sampled"
quality.windows = 1
quality.window = 8
)toml",
                                    {"--with", "model=" + tiny_model()})));
}

BOOST_AUTO_TEST_CASE(mistakes_are_found_at_their_line_and_a_failure_fails_its_points) {
  const StudyFolder folder;
  BOOST_TEST(refused(folder.study("[settings]\nquality.windws = 2"), "did you mean 'quality.windows'"));
  BOOST_TEST(refused(folder.study("[settings]\nquality.backend = \"sim\""), "study.toml:3: the sim back end"));
  BOOST_TEST(refused(folder.study("[settings]\nquality.text = \"absent\""), "study.toml:3: the text 'absent'"));
  folder.write("story.txt", "Too short.");
  const ProgramRun run = folder.study(quality_sweep, {"--with", "model=" + tiny_model()});
  BOOST_TEST(run.status == 1);
  BOOST_TEST(contains(folder.cells("failure").front(), "quality: "));
}

BOOST_AUTO_TEST_CASE(the_shipped_study_has_every_scheme_and_runs_on_another_model) {
  const StudyFolder folder;
  const std::string text = source_path("tests/data/stories.txt");
  const ProgramRun run = run_servelab({"study",
                                       "quality",
                                       "--out",
                                       folder.out(),
                                       "--part",
                                       "weights",
                                       "kv",
                                       "state",
                                       "calibrated",
                                       "--with",
                                       "model=" + tiny_model(),
                                       "threads=1",
                                       "num-prompts=4",
                                       "quality.text=" + text,
                                       "quality.windows=1",
                                       "quality.window=176",  // Longer than the KV window of kivi.
                                       "gptq.text=" + text,
                                       "gptq.tokens=32",
                                       "awq.text=" + text,
                                       "awq.tokens=32",
                                       "awq.exponents=2",
                                       "awq.clippings=1"});
  BOOST_TEST_REQUIRE(succeeded(run));
  const std::vector<std::string> measured = folder.cells("quant");
  const serve::Catalogue shipped = serve::shipped_policies();
  for (const auto& scheme : shipped.quants()) {
    // fp32 is a yardstick, and loses less than the baseline does.
    BOOST_TEST((scheme.name == "fp32" || std::ranges::count(measured, scheme.name) > 0), scheme.name << " is missing");
  }
  BOOST_TEST(folder.numbers("quality.kl").size() == measured.size());
  BOOST_TEST(refused(run_servelab({"study", "quality", "--out", folder.out(), "--with", "model=" + tiny_model(),
                                   "quality.text=" + text, "gptq.tokens=9"}),
                     "no run has the policy gptq"));
}

BOOST_AUTO_TEST_CASE(the_studies_of_retention_and_of_sinks_fill_every_number) {
  for (const auto& [study, part] : {std::pair{"retention", "quality"}, {"inference-wall", "sinks"}}) {
    const StudyFolder folder;
    std::vector<std::string> command{"study",
                                     study,
                                     "--out",
                                     folder.out(),
                                     "--part",
                                     part,
                                     "--with",
                                     "model=" + tiny_model(),
                                     "threads=1",
                                     "num-prompts=4",
                                     "quality.text=" + source_path("tests/data/stories.txt").string(),
                                     "quality.windows=2"};
    if (part == std::string_view("quality")) command.emplace_back("quality.task-samples=1");
    BOOST_TEST_REQUIRE(succeeded(run_servelab(command)));
    BOOST_TEST(folder.text("report.html").find("n/a") == std::string::npos, study);
  }
}

BOOST_AUTO_TEST_SUITE_END()
