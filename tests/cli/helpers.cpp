#include "tests/cli/helpers.hpp"

#include <sstream>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "src/support/files.hpp"

namespace serve::test {
namespace {

std::vector<Sample> scored_rows(const detail::Json& line) {
  const auto ids = line.at("top_ids").get<std::vector<std::vector<TokenId>>>();
  const auto logprobs = line.at("top_logprobs").get<std::vector<std::vector<float>>>();
  std::vector<Sample> rows(ids.size());
  for (std::size_t row = 0; row < rows.size(); ++row) {
    for (std::size_t rank = 0; rank < ids[row].size(); ++rank) {
      rows[row].top.push_back({ids[row][rank], logprobs.at(row).at(rank)});
    }
  }
  return rows;
}

}  // namespace

Words joined(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::string tiny_folder() { return source_path("tests/data/tiny-qwen3.5"); }

std::string file_text(const std::filesystem::path& file) { return detail::read_text(file, Bytes{1} << 24); }

std::vector<detail::Json> json_lines(const std::string& text) {
  std::vector<detail::Json> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) {
    lines.push_back(detail::Json::parse(line));
  }
  return lines;
}

std::string score_input(const Recording& expected) {
  std::string input;
  for (const ForcedText& text : expected.texts) {
    input += detail::Json{{"prompt", text.prompt}, {"continuation", text.continuation}}.dump() + "\n";
  }
  return input;
}

boost::test_tools::predicate_result scores_agree(const Recording& expected, const Words& flags, Tolerance tolerance,
                                                 RunOptions options) {
  options.input = score_input(expected);
  const Words command = {"score", "--input", "-", "--top", std::to_string(enough_logprobs)};
  const ProgramRun run = run_servelab(joined(command, flags), options);
  if (run.status != 0) return succeeded(run);
  std::vector<std::vector<Sample>> rows;
  std::ranges::transform(json_lines(run.output), std::back_inserter(rows), scored_rows);
  return agrees(expected, rows, tolerance, fmt::format("score {}", fmt::join(flags, " ")));
}

void check_tokenize(const std::string& model, const std::filesystem::path& cases, RunOptions options) {
  std::string expected;
  for (const detail::Json& line : json_lines(file_text(cases))) {
    if (!line.contains("text")) continue;
    options.input += detail::Json{{"text", line.at("text")}}.dump() + "\n";
    expected += detail::Json{{"ids", line.at("ids")}}.dump() + "\n";
  }
  BOOST_TEST_REQUIRE(!expected.empty());
  const ProgramRun run = run_servelab({"tokenize", "--model", model, "--input", "-"}, options);
  BOOST_TEST(succeeded(run));
  BOOST_TEST(run.output == expected);
}

}  // namespace serve::test
