#include "tests/studies/study_folder.hpp"

#include <regex>

#include "src/support/files.hpp"
#include "tools/study/plan/table.hpp"

namespace serve::test {

std::filesystem::path StudyFolder::manifest(const std::string& body) const {
  return write("study.toml", "version = 1\n" + body);
}

std::filesystem::path StudyFolder::without_searches(const std::string& shipped) const {
  const std::string whole = detail::read_text(source_path("bench/studies") / shipped / "study.toml", 1 << 20);
  const std::regex search(R"(capacity\]\n(.*)\n(.+\n)*)");
  return write("study.toml",
               std::regex_replace(whole, search, "capacity]\n$1 \nvary = 'num-prompts'\nfrom = 3\nto = 4\n"));
}

ProgramRun StudyFolder::study(const std::string& body, const std::vector<std::string>& flags,
                              const RunOptions& options) const {
  std::vector<std::string> arguments{"study", manifest(body), "--out", out()};
  arguments.insert(arguments.end(), flags.begin(), flags.end());
  return run_servelab(arguments, options);
}

std::string StudyFolder::text(const std::string& file) const { return detail::read_text(out() / file, 1 << 30); }

std::vector<std::string> StudyFolder::cells(const std::string& column, const std::string& file) const {
  const auto table = detail::studies::read_published_table(text(file), {file, 1}, {column}).values;
  std::vector<std::string> texts(table.size());
  for (std::size_t row = 0; row < table.size(); ++row) {
    texts[row] = detail::studies::text_of(table.at(row, column));
  }
  return texts;
}

std::vector<double> StudyFolder::numbers(const std::string& column, const std::string& file) const {
  std::vector<double> values;
  for (const std::string& cell : cells(column, file)) {
    if (!cell.empty()) values.push_back(std::stod(cell));
  }
  return values;
}

}  // namespace serve::test
