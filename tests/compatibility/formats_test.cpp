// Files as release 0.1 wrote them, in samples/v1. They are never made again: each has to open, and what is written
// today has to have all of its keys.

#include <set>

#include <serve/sim/profile.hpp>
#include <serve/study/workloads.hpp>

#include "src/support/files.hpp"
#include "src/support/json.hpp"
#include "src/support/words.hpp"
#include "tests/support/program.hpp"

BOOST_AUTO_TEST_SUITE(formats)

using namespace serve;
using namespace serve::test;
using detail::Json;
namespace fs = std::filesystem;

constexpr Bytes ample = 1 << 20;

fs::path sample(const char* name) { return source_path("tests/compatibility/samples/v1") / name; }

void add_keys(const Json& value, const std::string& path, std::set<std::string>& keys) {
  keys.insert(path);
  if (!value.is_structured() || path == ".provenance.profile.values") return;  // Those have a version of their own.
  for (const auto& [key, member] : value.items()) {
    add_keys(member, value.is_object() ? (path + ".").append(key) : path, keys);
  }
}

std::set<std::string> keys_in(const fs::path& file) {
  std::set<std::string> keys;
  detail::for_each_json_object(file, ample,
                               [&](const Json& object, std::int64_t /*line*/) { add_keys(object, "", keys); });
  return keys;
}

void check_no_key_is_lost(const fs::path& old_file, const fs::path& new_file) {
  const std::set<std::string> now = keys_in(new_file);
  for (const std::string& key : keys_in(old_file)) {
    BOOST_TEST(now.contains(key), old_file.filename() << " had " << key);
  }
}

/// The samples' run: two requests take steps 0 to 2, and the third 3 to 5.
ProgramRun bench_as_then(const ScratchFolder& folder, std::vector<std::string> flags) {
  flags.insert(flags.begin(), {"bench", "--backend=sim", "--device=unit", "--num-prompts=3", "--input-len=40",
                               "--output-len=3", "--max-num-seqs=2", "--goodput=ttft:1500", "--save-detailed"});
  return run_servelab(flags, {.folder = folder.path()});
}

BOOST_AUTO_TEST_CASE(a_result_a_step_log_and_a_timeline) {
  BOOST_TEST(succeeded(run_servelab({"reproduce", sample("result.json")})));
  BOOST_TEST(
      succeeded(run_servelab({"compare", sample("result.json"), source_path("tests/data/vllm/bench_serve.json")})));
  const ScratchFolder folder;
  BOOST_TEST_REQUIRE(succeeded(
      bench_as_then(folder, {"--result-filename=result.json", "--step-log=steps.jsonl", "--timeline=timeline.json"})));
  for (const char* name : {"result.json", "steps.jsonl", "timeline.json"}) {
    check_no_key_is_lost(sample(name), folder.path() / name);
  }
  const ProgramRun replay =
      bench_as_then(folder, {"--replay-steps", sample("steps.jsonl"), "--cache=none", "--result-filename=-"});
  BOOST_TEST_REQUIRE(succeeded(replay));
  BOOST_TEST(Json::parse(replay.output).at("duration") == 6);
}

/// Each was made under a default that has changed since, and is named for it.
BOOST_AUTO_TEST_CASE(results_under_the_defaults_of_their_day) {
  int count = 0;
  for (const fs::directory_entry& file : fs::directory_iterator(sample("defaults"))) {
    if (file.path().extension() != ".json") continue;
    BOOST_TEST(succeeded(run_servelab({"reproduce", file.path()}, {.folder = sample("defaults")})),
               file.path().filename());
    ++count;
  }
  BOOST_TEST(count == 12);
}

BOOST_AUTO_TEST_CASE(a_quality_result) {
  const ScratchFolder folder;
  const fs::path fresh = folder.path() / "eval.json";
  const RunOptions in_checkout{.folder = source_path("")};
  BOOST_TEST(succeeded(run_servelab({"reproduce", sample("eval.json")}, in_checkout)));
  BOOST_TEST_REQUIRE(
      succeeded(run_servelab({"eval", "--model=tests/data/tiny-qwen3.5", "--quant=int8", "--windows=2", "--window=32",
                              "--text=tests/data/stories.txt", "--result-filename", fresh},
                             in_checkout)));
  check_no_key_is_lost(sample("eval.json"), fresh);
}

BOOST_AUTO_TEST_CASE(a_recorded_trace) {
  const Workload workload = make_workload({.trace = {.source = sample("trace.jsonl")}});
  BOOST_TEST_REQUIRE(workload.arrivals.size() == 2);
  const Submission& second = workload.arrivals[1].request;
  BOOST_TEST(seconds(workload.arrivals[1].at) == 0.119286, boost::test_tools::tolerance(1e-12));
  BOOST_TEST((second.prompt.size() == 35 && second.max_tokens == 3));
  BOOST_TEST((second.labels.tenant == "b" && second.labels.priority == 1));
  BOOST_TEST((second.prompt.spell(1000) == workload.arrivals[0].request.prompt.spell(1000)));
}

BOOST_AUTO_TEST_CASE(a_device_profile) {
  const std::string written = to_toml(load_profile(sample("profile.toml")));
  for (const std::string& line : detail::split(detail::read_text(sample("profile.toml"), ample), '\n')) {
    const std::string setting{detail::trim(line.substr(0, line.find('#')))};
    const bool is_default = setting.ends_with("= 0") || setting.ends_with("= false") || setting.ends_with("= 1");
    if (!is_default && !setting.starts_with("[")) BOOST_TEST(contains(written, setting));
  }
}

/// The released program made these, with codecs and a retention policy that cost nothing then.
BOOST_AUTO_TEST_CASE(a_profile_gives_the_figures_that_it_gave) {
  const ScratchFolder folder;
  for (const char* name : {"codecs.json", "retention.json"}) {
    const fs::path result = sample("profiled") / name;
    const RunOptions beside{.folder = sample("profiled")};
    BOOST_TEST(succeeded(run_servelab({"reproduce", result}, beside)), name);
    BOOST_TEST(succeeded(run_servelab({"reproduce", result, "--with", "device=./profile.toml"}, beside)), name);
  }
}

BOOST_AUTO_TEST_CASE(a_manifest_and_its_folder) {
  const ScratchFolder folder;
  fs::copy(sample("study"), folder.path(), fs::copy_options::recursive);
  const ProgramRun run = run_servelab({"study", sample("study.toml"), "--out", folder.path()});
  BOOST_TEST_REQUIRE(succeeded(run));
  BOOST_TEST(contains(detail::read_text(folder.path() / "report.html", ample), "Two seats are 2 times as fast"));
  check_no_key_is_lost(sample("study/study.json"), folder.path() / "study.json");

  const auto columns_of = [](const fs::path& table) {
    return detail::split(detail::split(detail::read_text(table, ample), '\n').front(), ',');
  };
  for (const char* table : {"results.csv", "comparison.csv", "claims.csv"}) {
    const std::vector<std::string> now = columns_of(folder.path() / table);
    for (const std::string& column : columns_of(sample("study") / table)) {
      BOOST_TEST(std::ranges::count(now, column) == 1, table << " had " << column);
    }
  }
  for (const fs::directory_entry& old : fs::directory_iterator(sample("study/runs"))) {
    BOOST_TEST(succeeded(run_servelab({"reproduce", folder.path() / "runs" / old.path().filename()})));
  }
}

BOOST_AUTO_TEST_CASE(encoded_weights) {
  const ScratchFolder cache;
  fs::copy(sample("weights"), cache.path() / "weights");
  const ProgramRun run = run_servelab({"weight-cache"}, {.environment = {{"SERVE_CACHE", cache.path()}}});
  BOOST_TEST(contains(run.output, "tests/data/quantized/gptq-v2 in 5.68 bits a weight"));
}

BOOST_AUTO_TEST_CASE(a_newer_version_is_refused_by_name) {
  const ScratchFolder folder;
  const auto newer = [&](const char* name) {
    std::string text = detail::read_text(sample(name), ample);
    return folder.write(name, text.replace(text.find('1', text.find("version")), 1, "9")).string();
  };
  BOOST_TEST(refused(run_servelab({"reproduce", newer("result.json")}), "reads only version 1"));
  BOOST_TEST(refused(run_servelab({"reproduce", newer("eval.json")}), "reads only version 1"));
  BOOST_TEST(refused(run_servelab({"study", newer("study.toml"), "--out", folder.path() / "out"}), "version 9"));
  BOOST_TEST(refused(bench_as_then(folder, {"--replay-steps", newer("steps.jsonl")}), "of version 1"));
  BOOST_TEST(
      refused(bench_as_then(folder, {"--drafter=ngram", "--acceptance-from", newer("result.json")}), "version 1"));
  BOOST_TEST(refuses([&] { load_profile(newer("profile.toml")); }, "version 9"));
  BOOST_TEST(refuses([&] { make_workload({.trace = {.source = newer("trace.jsonl")}}); }, "reads version 1"));
}

BOOST_AUTO_TEST_SUITE_END()
