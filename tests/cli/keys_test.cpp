// `servelab keys` is the reference of the formats, so it is held against the files and the sources.

#include <regex>
#include <set>

#include <nlohmann/json.hpp>

#include "src/support/files.hpp"
#include "src/support/words.hpp"
#include "tests/support/program.hpp"
#include "tools/study/plan/table.hpp"

BOOST_AUTO_TEST_SUITE(keys)

using namespace serve::test;
using Names = std::set<std::string>;

Names words_in(const std::string& text) {
  std::string spaced = text;
  std::ranges::replace_if(spaced, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '_'; }, ' ');
  const std::vector<std::string> words = serve::detail::split(spaced, ' ');
  return {words.begin(), words.end()};
}

Names explained(const std::string& format) { return words_in(run_servelab({"keys", format}).output); }

/// Of the objects at these places of the file.
void check_keys_of(const nlohmann::json& file, const std::string& format, const std::vector<std::string>& places) {
  const Names known = explained(format);
  const std::regex statistic("^(mean|median|std|max|p99)_[a-z0-9_]+_ms$|_se$");
  for (const std::string& place : places) {
    for (const auto& member : file.at(nlohmann::json::json_pointer(place)).items()) {
      BOOST_TEST((known.contains(member.key()) || std::regex_search(member.key(), statistic)),
                 "tools/cli/keys/" << format << ".toml lacks " << member.key());
    }
  }
}

nlohmann::json first_output(const std::vector<std::string>& command, bool has_lines = false) {
  const auto run = run_servelab(command);
  BOOST_REQUIRE(succeeded(run));
  return nlohmann::json::parse(has_lines ? run.output.substr(0, run.output.find('\n')) : run.output);
}

BOOST_AUTO_TEST_CASE(every_key_that_is_written_is_explained) {
  const std::string tiny = source_path("tests/data/tiny-qwen3.5");
  check_keys_of(first_output({"bench", "--backend=sim", "--device=h100", "--num-prompts=4", "--turns=2", "--replicas=2",
                              "--drafter=ngram", "--acceptance=0.5,0.4,0.3", "--goodput=ttft:9", "--max-concurrency=2",
                              "--save-detailed", "--result-filename=-"}),
                "result",
                {"", "/provenance", "/provenance/model", "/provenance/backend", "/provenance/fleet",
                 "/provenance/accuracy", "/over_time", "/cause_seconds", "/mean_wait_ms", "/by/replica/0"});
  check_keys_of(first_output({"bench", "--model", tiny, "--num-prompts=2", "--input-len=8", "--output-len=2",
                              "--save-detailed", "--result-filename=-"}),
                "result", {""});
  check_keys_of(first_output({"bench", "--backend=sim", "--num-prompts=1", "--step-log=-"}, true), "step-log",
                {"", "/load", "/pool"});
  check_keys_of(first_output({"eval", "--model", tiny, "--quant=int8", "--text=sampled", "--windows=2", "--window=32",
                              "--attention", "--result-filename=-"}),
                "quality", {"", "/text", "/attention"});
  const Names tables = explained("tables");
  for (const std::string& name : serve::detail::studies::detail_names()) {
    BOOST_TEST(tables.contains(name), "tools/cli/keys/tables.toml lacks " << name);
  }
}

BOOST_AUTO_TEST_CASE(every_key_that_is_explained_is_in_the_sources) {
  Names sources;
  for (const char* folder : {"include", "kernels", "policies", "src", "tools"}) {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(source_path(folder))) {
      if (entry.path().extension().string().ends_with("pp"))
        sources.merge(words_in(serve::detail::read_text(entry, 1 << 20)));
    }
  }
  const std::regex composed("_M_|^KEY_|_ms$|^spec_decode_num_$");
  // Read by libcurl, or named as what we do not read.
  sources.insert({"https_proxy", "no_proxy", "do_sample", "log_type", "elapsed_time"});
  const auto is_in_sources = [&](const std::string& word) {
    std::string column = word;  // The readers of traces match names without their underscores.
    std::erase(column, '_');
    return sources.contains(word) || sources.contains(column) || sources.contains(word + "_total");
  };
  int checked = 0;
  for (const std::string& line : serve::detail::split(run_servelab({"keys"}).output, '\n')) {
    const std::string format = line.substr(0, line.find(' '));
    if (format.empty()) continue;
    for (const std::string& word : explained(format)) {
      if (word.find('_') == std::string::npos || word.front() == '_' || std::regex_search(word, composed)) continue;
      ++checked;
      BOOST_TEST(is_in_sources(word), "no source has " << word << ", of the format " << format);
    }
  }
  BOOST_TEST(checked > 300);
}

BOOST_AUTO_TEST_CASE(an_unknown_format_is_refused) {
  BOOST_TEST(refused(run_servelab({"keys", "reslut"}), "did you mean 'result'"));
}

BOOST_AUTO_TEST_SUITE_END()
