#pragma once
// Runs a stored result again, and tells where the two differ. docs/experiments.md says what has to be equal.

#include <filesystem>
#include <string>
#include <vector>

#include <serve/study/catalogue.hpp>

#include "tools/study/plan/setting.hpp"

namespace serve::detail::studies {

struct ReproductionOptions {
  std::vector<std::string> overrides;  ///< KEY=VALUE, for a file that lies elsewhere now.
  double tolerance = 0.1;              ///< Relative, for what is measured and not computed.
  Progress progress;
};

struct Reproduction {
  std::string result;                   ///< The new result file.
  std::int64_t compared = 0;            ///< Values.
  std::vector<std::string> mismatches;  ///< Each names a key, and gives both values.
  std::vector<std::string> remarks;     ///< How the circumstances differ, and what was therefore not compared.
};

/// Throws InputError if the file is no result of `bench` or `eval`.
Reproduction reproduce(const std::filesystem::path& file, const Catalogue& policies,
                       const ReproductionOptions& options);

}  // namespace serve::detail::studies
