#include "src/report/report.hpp"

#include <cerrno>
#include <cstring>

#include <fmt/format.h>
#include <unistd.h>

#include "src/core/files.hpp"
#include "src/report/csv.hpp"
#include "src/report/gnuplot.hpp"
#include "src/report/html.hpp"
#include "src/sweep/children.hpp"

namespace serve::detail::studies {
namespace {

using Plots = std::map<std::string, DrawnPlot>;

constexpr const char* no_gnuplot = "gnuplot is not installed, so only the figures' data and scripts are written";

Plots make_plots(const StudyResults& study) {
  Plots plots;
  for (const auto& results : study.parts) {
    if (!results->has_samples()) continue;
    for (const FigureSpec& figure : results->part->figures) {
      for (const PlotSpec& panel : figure.panels) {
        plots[panel.name] = {.plot = make_plot(*study.manifest, *results, panel), .trouble = "no run has these values"};
      }
    }
  }
  return plots;
}

/// In a child process. No shell is involved, and a user's own start-up file is not read.
void execute_gnuplot(const std::filesystem::path& folder, const std::string& script, int messages) {
  std::filesystem::current_path(folder);
  dup2(messages, STDERR_FILENO);
  execlp("gnuplot", "gnuplot", "--default-settings", script.c_str(), nullptr);
  throw Error(errno == ENOENT ? no_gnuplot : std::strerror(errno));
}

void draw_plots(Plots& plots, const std::filesystem::path& folder, const StudyOptions& options) {
  constexpr Bytes max_picture_size = Bytes{1} << 30;
  Children children;
  std::int64_t started = 0;
  for (auto& entry : plots) {
    DrawnPlot& drawn = entry.second;
    if (options.progress) options.progress("figures", started++, std::ssize(plots));
    if (drawn.plot.series.empty()) continue;
    const auto file = [folder, name = entry.first](const char* extension) { return folder / (name + extension); };
    const PlotFiles files = gnuplot_files(drawn.plot);
    write_file(file(".csv"), files.data);
    write_file(file(".gp"), files.script);
    if (std::cmp_greater_equal(children.size(), options.jobs)) children.finish_one();
    children.start([&](int messages) { execute_gnuplot(folder, file(".gp").filename(), messages); },
                   [&drawn, file](const std::string& failure) {
                     drawn.trouble = failure.empty() || failure == no_gnuplot ? failure : "gnuplot failed: " + failure;
                     if (failure.empty()) {
                       drawn.svg = read_text(file(".svg"), max_picture_size);
                     } else {
                       remove(file(".svg"));
                       remove(file(".pdf"));
                     }
                   });
  }
  while (children.size() > 0) {
    children.finish_one();
  }
  if (options.progress) options.progress("figures", started, started);
}

int tell_troubles(const Plots& plots, const StudyOptions& options) {
  std::set<std::string> notices;
  int failures = 0;
  for (const auto& [name, drawn] : plots) {
    if (drawn.trouble.empty()) continue;
    notices.insert(drawn.trouble == no_gnuplot ? drawn.trouble : fmt::format("{}: {}", name, drawn.trouble));
    if (drawn.trouble != no_gnuplot && !drawn.plot.series.empty()) ++failures;
  }
  if (options.notice) std::ranges::for_each(notices, options.notice);
  return failures;
}

}  // namespace

int write_report(const StudyResults& study, const StudyOptions& options) {
  Plots plots = make_plots(study);
  report_html(study, plots);  // Finds any mistake in the prose while the last report still stands.

  std::vector<const PartResults*> parts;
  std::vector<std::string> part_names;
  for (const auto& results : study.parts) {
    parts.push_back(results.get());
    part_names.push_back(results->part->name);
  }
  std::set<std::string> plot_names;
  for (const auto& [name, drawn] : plots) {
    plot_names.insert(name);
  }
  study.folder->replace_report(part_names, plot_names);

  const std::filesystem::path& folder = study.folder->path();
  write_file(folder / "results.csv", results_csv(parts));
  if (std::ranges::any_of(parts, [](const PartResults* results) { return !results->comparisons.empty(); })) {
    write_file(folder / "comparison.csv", comparison_csv(parts));
  }
  if (std::ranges::any_of(parts, [](const PartResults* results) { return !results->part->claims.empty(); })) {
    write_file(folder / "claims.csv", claims_csv(parts));
  }
  draw_plots(plots, folder / "figures", options);
  write_file(folder / "report.html", report_html(study, plots));
  return tell_troubles(plots, options);
}

}  // namespace serve::detail::studies
