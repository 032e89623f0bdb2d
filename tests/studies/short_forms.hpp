#pragma once
// Shipped studies at a size that suits a test, and controls of their claims.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "src/support/files.hpp"
#include "src/support/words.hpp"
#include "tests/studies/study_folder.hpp"

namespace serve::test {

using Words = std::vector<std::string>;
/// Texts of a manifest, and what replaces each.
using Edits = std::vector<std::pair<std::string, std::string>>;

/// Every run has to succeed, and every finding to have its numbers.
inline void short_form(const std::string& study, Words flags, const StudyFolder& folder = {}) {
  BOOST_TEST_INFO_SCOPE(study);
  flags.insert(flags.begin(), {"study", study, "--out", folder.out(), "--seeds", "2"});
  // Drawing is most of a short study's time, and has tests of its own.
  BOOST_REQUIRE(succeeded(run_servelab(flags, {.environment = {{"PATH", folder.path()}}})));
  BOOST_TEST(folder.text("report.html").find("n/a") == std::string::npos);
}

/// Has `baseline` run where the axis names `method`.
inline Edits standing_in(const std::string& axis, const Words& values, const std::string& method,
                         const std::string& baseline) {
  Words cases;
  for (const std::string& value : values) {
    cases.push_back(fmt::format(R"({{ name = "{}", {} = "{}" }})", value, axis, value == method ? baseline : value));
  }
  return {{fmt::format(R"({} = ["{}"])", axis, fmt::join(values, R"(", ")")),
           fmt::format("system = [{}]", fmt::join(cases, ", "))},
          {fmt::format("where {} ==", axis), "where system =="}};
}

struct ShortStudy {
  std::string study;
  std::string part;
  Words with;
  Edits shortened;
  /// For each verdict: `+` reproduced or in the same direction, `-` not reproduced, `?` anything better than that.
  std::string expected;
  Edits control;
};

inline void check_claims(const ShortStudy& form) {
  const StudyFolder folder;  // The control finds its runs there.
  std::string manifest = detail::read_text(source_path("bench/studies") / form.study / "study.toml", 1 << 20);
  const auto verdicts_after = [&](const Edits& edits) {
    for (const auto& [from, to] : edits) {
      BOOST_TEST_REQUIRE(contains(manifest, from));
      manifest = detail::replace_all(manifest, from, to);
    }
    Words flags{"--seeds", "3"};
    if (!form.part.empty()) flags.insert(flags.end(), {"--part", form.part});
    for (const std::string& setting : form.with) {
      flags.insert(flags.end(), {"--with", setting});
    }
    short_form(folder.write("study.toml", manifest), flags, folder);
    return folder.cells("verdict", "claims.csv");
  };

  const Words verdicts = verdicts_after(form.shortened);
  BOOST_TEST(contains(folder.text("report.html"), "How the set-up differs"));
  BOOST_TEST_REQUIRE(verdicts.size() == form.expected.size());
  for (std::size_t i = 0; i < verdicts.size(); ++i) {
    const bool holds = verdicts[i] == "reproduced" || verdicts[i] == "same direction";
    const bool may_hold = holds || verdicts[i] == "inconclusive";
    const char sign = form.expected[i];
    BOOST_TEST((sign == '+'   ? holds
                : sign == '?' ? may_hold
                              : verdicts[i] == "not reproduced"),
               "claim " << i << " is " << verdicts[i]);
  }
  BOOST_TEST(verdicts_after(form.control) == Words(verdicts.size(), "not reproduced"),
             boost::test_tools::per_element());
}

}  // namespace serve::test
