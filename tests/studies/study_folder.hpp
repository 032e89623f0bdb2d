#pragma once
// A manifest in a scratch folder, and what a study of it writes.

#include <string>
#include <vector>

#include "tests/support/program.hpp"

namespace serve::test {

class StudyFolder : public ScratchFolder {
 public:
  /// Writes study.toml: `version = 1` on the first line, and `body` from the second.
  std::filesystem::path manifest(const std::string& body) const;
  std::filesystem::path out() const { return path() / "out"; }

  /// Writes study.toml as a shipped study's, with two runs of a few prompts in place of each search for a capacity.
  std::filesystem::path without_searches(const std::string& shipped) const;

  /// `servelab study` on that manifest, into out().
  ProgramRun study(const std::string& body, const std::vector<std::string>& flags = {},
                   const RunOptions& options = {}) const;

  /// A file below out().
  std::string text(const std::string& file) const;
  /// A column of a CSV file below out().
  std::vector<std::string> cells(const std::string& column, const std::string& file = "results.csv") const;
  /// The same, without the empty cells.
  std::vector<double> numbers(const std::string& column, const std::string& file = "results.csv") const;
};

}  // namespace serve::test
