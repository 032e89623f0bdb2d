#include "src/report/report.hpp"

#include <cerrno>
#include <cstring>

#include <fmt/format.h>
#include <unistd.h>

#include "src/core/files.hpp"
#include "src/core/words.hpp"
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

/// Moves a plot's files from where gnuplot ran to the figures' folder: its pictures only if both are whole. gnuplot
/// exits with 0 even if it could not write them.
void publish(DrawnPlot& drawn, const std::string& failure, const std::filesystem::path& scratch) {
  constexpr Bytes max_picture_size = Bytes{1} << 30;
  const auto content = [&](const char* extension) {
    return read_text(scratch / (drawn.plot.name + extension), max_picture_size);
  };
  const auto move_out = [&](const char* extension) {
    const std::string name = drawn.plot.name + extension;
    rename(scratch / name, scratch.parent_path() / name);
  };
  move_out(".csv");
  move_out(".gp");
  if (!failure.empty()) {
    drawn.trouble = failure == no_gnuplot ? failure : "gnuplot failed: " + failure;
    return;
  }
  std::string svg = content(".svg");
  const std::string pdf = content(".pdf");
  if (!trim(svg).ends_with("</svg>") || !trim(pdf).ends_with("%%EOF")) {
    drawn.trouble = "gnuplot left a picture unfinished; is the disk full?";
    return;
  }
  move_out(".svg");
  move_out(".pdf");
  drawn.svg = std::move(svg);
  drawn.trouble.clear();
}

void draw_plots(Plots& plots, const std::filesystem::path& folder, const StudyOptions& options) {
  const std::filesystem::path scratch = folder / "drawing.tmp";
  remove_all(scratch);  // An interrupted study leaves it behind.
  create_directory(scratch);
  Children children;
  std::int64_t started = 0;
  for (auto& entry : plots) {
    const std::string& name = entry.first;
    DrawnPlot& drawn = entry.second;
    if (options.progress) options.progress("figures", started++, std::ssize(plots));
    if (drawn.plot.series.empty()) continue;
    const PlotFiles files = gnuplot_files(drawn.plot);
    write_file(scratch / (name + ".csv"), files.data);
    write_file(scratch / (name + ".gp"), files.script);
    if (std::cmp_greater_equal(children.size(), options.jobs)) children.finish_one();
    children.start([&](int messages) { execute_gnuplot(scratch, name + ".gp", messages); },
                   [&drawn, &scratch](const std::string& failure) { publish(drawn, failure, scratch); });
  }
  while (children.size() > 0) {
    children.finish_one();
  }
  remove_all(scratch);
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
