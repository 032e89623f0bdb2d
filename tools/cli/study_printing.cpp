#include "tools/cli/study_printing.hpp"

#include <fmt/format.h>

#include "src/support/words.hpp"
#include "tools/cli/terminal.hpp"
#include "tools/study/table/wording.hpp"

namespace serve::detail {

void print_shipped_studies() {
  for (const std::string& name : studies::shipped_study_names()) {
    fmt::print("{:<20} {}\n", name, studies::load_manifest(name).title);
  }
}

void print_parts(const studies::Manifest& manifest) {
  for (const studies::Part& part : manifest.parts) {
    const std::size_t trials = studies::make_plan(part).points.size() * std::max<std::size_t>(1, part.seeds.size());
    fmt::print("{:<20} {:>5} {:<9} {}{}\n", part.name, trials, part.capacity ? "searches" : "runs",
               studies::printable(part.title), part.optional ? " (only with --part)" : "");
  }
}

void print_findings(const studies::StudyResults& study) {
  constexpr std::size_t most_warnings = 5;
  for (const auto& results : study.parts) {
    const std::vector<std::string>& warnings = results->warnings;
    for (std::size_t i = 0; i < std::min(warnings.size(), most_warnings); ++i) {
      print_notice(warnings[i]);
    }
    if (warnings.size() > most_warnings)
      print_notice(fmt::format("{}: {}; the report has {} more warnings", results->part->name, results->caveats(),
                               warnings.size() - most_warnings));
    std::vector<std::string> lines;
    if (std::string finding = studies::finding_of(*results); !finding.empty()) lines.push_back(std::move(finding));
    for (const studies::Judgement& each : studies::judge_claims(*results)) {
      lines.push_back(fmt::format("{}{}{}: {} against {}; {}", each.claim->text, each.subject.empty() ? "" : ", on ",
                                  each.subject, studies::ours_text(each), studies::published_text(*each.claim),
                                  name_of(each.verdict)));
    }
    if (!lines.empty()) fmt::print("{} ({})\n", results->part->name, studies::printable(results->caveats()));
    for (const std::string& line : lines) {
      fmt::print("  {}\n", trim(studies::printable(line)));
    }
  }
}

}  // namespace serve::detail
