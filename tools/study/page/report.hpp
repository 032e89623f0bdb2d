#pragma once
// A study's report, as one page that needs no other file, and the index of several.

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "tools/study/figures/plot.hpp"
#include "tools/study/table/results.hpp"

namespace serve::detail::studies {

struct DrawnPlot {
  Plot plot;
  std::string svg;
  std::string trouble;  ///< Why there is no picture.
};

/// `plots` is by name. Throws InputError for a mistake in a formula.
std::string report_html(const StudyResults& study, const std::map<std::string, DrawnPlot>& plots);

/// Writes the CSV files, the figures and report.html, in place of the folder's last ones. Without gnuplot it says so,
/// and writes all but the pictures. Returns how many figures gnuplot failed on. Throws InputError for a mistake in a
/// formula, and then leaves the last report as it was.
int write_report(const StudyResults& study, const StudyOptions& options);

/// The same for figures that belong to no study. `notice` is told of any that has no picture.
void write_plots(const std::vector<Plot>& plots, const std::filesystem::path& folder,
                 const std::function<void(std::string_view)>& notice);

class IndexPage {
 public:
  /// Throws InputError if the folder has an index.html that is not a study's.
  explicit IndexPage(const std::filesystem::path& folder);

  void add(const StudyResults& study);
  void add_failure(const Manifest& manifest, const std::string& cause);
  /// Returns the file's path.
  std::filesystem::path write() const;

 private:
  std::filesystem::path file_;
  std::string sections_;
};

using Texts = std::vector<std::string>;

/// Safe in an element and in a quoted attribute.
std::string html_text(const std::string& text);
/// The same, with words between backticks as code.
std::string inline_html(const std::string& text);
/// The first `words` columns hold words, and the rest numbers. Empty without rows.
std::string html_table(const Texts& header, const std::vector<Texts>& rows, std::size_t words);
/// A whole file, with its style, around the HTML of `body`.
std::string html_page(const std::string& title, const std::string& body);

/// Our values at each point.
std::string points_table(const Manifest& manifest, const PartResults& results);
/// The values of a panel that draws a table within the runs, or their percentiles if there are many.
std::string panel_table(const Plot& plot);
/// Our mean and worst error against the published values, by measure.
std::string error_summary_table(const Manifest& manifest, const PartResults& results);
/// Each published value beside ours.
std::string comparison_table(const Manifest& manifest, const PartResults& results);
std::string claims_table(const std::vector<Judgement>& judgements);

}  // namespace serve::detail::studies
