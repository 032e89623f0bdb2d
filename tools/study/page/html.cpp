#include <algorithm>
#include <cctype>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <serve/core/version.hpp>

#include "src/results/result_file.hpp"
#include "src/support/files.hpp"
#include "src/support/words.hpp"
#include "tools/study/page/report.hpp"
#include "tools/study/table/wording.hpp"

namespace serve::detail::studies {
namespace {

/// More than this are folded away.
constexpr std::size_t few_rows = 12;

/// A blank line ends a paragraph.
std::string paragraphs_html(const std::string& text) {
  std::string html;
  std::string paragraph;
  for (const std::string& line : split(text + "\n\n", '\n')) {
    if (!trim(line).empty()) {
      paragraph += std::string(trim(line)) + '\n';
    } else if (!paragraph.empty()) {
      html += "<p>" + inline_html(std::exchange(paragraph, {})) + "</p>\n";
    }
  }
  return html;
}

std::string folded(const std::string& summary, const std::string& html, bool open = false) {
  if (html.empty()) return {};
  return fmt::format("<details{}><summary>{}</summary>\n{}</details>\n", open ? " open" : "", summary, html);
}

std::string notices_html(const char* title, const std::vector<std::string>& notices) {
  std::string html;
  for (const std::string& notice : notices) {
    html += "<p class=\"warning\">" + html_text(notice) + "</p>\n";
  }
  return folded(fmt::format("{}: {}", title, notices.size()), html, notices.size() <= few_rows);
}

/// As an image, a picture can run no script and shares no names with the others.
std::string data_address(const std::string& svg) {
  std::string address = "data:image/svg+xml,";
  for (const char letter : svg) {
    const auto byte = static_cast<unsigned char>(letter);
    const bool is_safe =
        byte >= ' ' && byte < 0x7f && std::string_view("\"#%&<>").find(letter) == std::string_view::npos;
    address += is_safe ? std::string(1, letter) : fmt::format("%{:02X}", byte);
  }
  return address;
}

class Page {
 public:
  Page(const StudyResults& study, const std::map<std::string, DrawnPlot>& plots)
      : study_(study), manifest_(*study.manifest), plots_(plots) {}

  std::string html() && {
    std::string body = opening();
    for (const auto& results : study_.parts) {
      body += section(*results);
    }
    return html_page(manifest_.title, body + differences() + closing());
  }

 private:
  /// The study's own text sees the points of all its parts.
  std::string introduction() const {
    Table points;
    const bool incomplete = study_.parts.size() < manifest_.parts.size() || study_.counts.failed > 0;
    for (const auto& results : study_.parts) {
      for (std::size_t point = 0; point < results->points.size(); ++point) {
        points.add_row(results->points.row(point));
      }
    }
    return paragraphs_html(manifest_.text.fill({.table = &points, .points = &points, .incomplete = incomplete}));
  }

  std::string opening() const {
    std::string html = "<h1>" + html_text(manifest_.title) + "</h1>\n";
    for (const auto& [key, setting] : study_.overrides) {
      html += fmt::format("<p class=\"warning\">Every run has <code>{}</code>, whatever the text says.</p>\n",
                          html_text(key + "=" + setting.text()));
    }
    if (study_.counts.failed > 0) {
      html +=
          fmt::format("<p class=\"warning\">{} of the runs failed. They are listed below.</p>\n", study_.counts.failed);
    }
    html += introduction();
    if (manifest_.parts.size() == 1) return html;
    html += "<ul>\n";
    for (const Part& part : manifest_.parts) {
      const auto results = std::ranges::find(study_.parts, &part, [](const auto& each) { return each->part; });
      html += results == study_.parts.end()
                  ? fmt::format("<li class=\"note\">{}: not run. Add <code>--part {}</code>.</li>\n",
                                html_text(part.title), part.name)
                  : fmt::format("<li><a href=\"#{}\">{}</a><br>{}</li>\n", part.name, html_text(part.title),
                                inline_html(finding_of(**results)));
    }
    return html + "</ul>\n";
  }

  static std::string method(const PartResults& results) {
    const std::string caveats = results.caveats();
    std::string text = fmt::format("{} run{}{}{}.", results.runs.size(), results.runs.size() == 1 ? "" : "s",
                                   caveats.empty() ? "" : ", ", caveats);
    const std::size_t seeds = std::ranges::max(results.samples, {}, &std::vector<std::size_t>::size).size();
    if (seeds > 1 && results.seeds_differ()) {
      text += fmt::format(" Means of {} seeds, with 95% confidence intervals where they differ.", seeds);
    } else if (seeds > 1) {
      text += " The seeds draw nothing that matters here, so each point is one sample and has no interval.";
    }
    std::set<std::string> accuracies;
    for (std::size_t run = 0; run < results.runs.size(); ++run) {
      accuracies.insert(text_of(results.runs.at(run, "accuracy.summary")));
    }
    accuracies.erase("");
    if (!accuracies.empty()) text += fmt::format(" Accuracy: {}.", fmt::join(accuracies, "; "));
    if (const auto& capacity = results.part->capacity) {
      text += fmt::format(" Capacity is the last `{}`, to within {:g}%, at which `{}` in a steady state.",
                          capacity->vary, 100 * capacity->tolerance, capacity->meets.text());
    }
    return "<p class=\"note\">" + inline_html(text) + "</p>\n";
  }

  std::string section(const PartResults& results) {
    const Part& part = *results.part;
    std::string html =
        part.title.empty() ? "" : fmt::format("<h2 id=\"{}\">{}</h2>\n", part.name, html_text(part.title));
    html += method(results);
    html += notices_html("Failed runs", results.failures) + notices_html("Warnings", results.warnings);
    if (!results.has_samples()) return html;  // It has no columns for a formula to ask about.

    const std::string finding = finding_of(results);
    if (!finding.empty()) html += "<p class=\"finding\">" + inline_html(finding) + "</p>\n";
    html += claims_table(judge_claims(results));
    html += paragraphs_html(part.text.fill(results.scope_of_part()));
    for (const FigureSpec& spec : part.figures) {
      html += figure(spec, results);
    }
    html += error_summary_table(manifest_, results);
    html += folded("Each published value, with its error", comparison_table(manifest_, results));
    const bool is_wanted =
        part.figures.empty() || manifest_.parts.size() == 1 || (part.table && results.points.size() <= few_rows);
    return html + folded("Ours at each point", points_table(manifest_, results), is_wanted);
  }

  std::string figure(const FigureSpec& spec, const PartResults& results) {
    std::string html = "<figure><div class=\"panels\">\n";
    std::string tables;
    char letter = 'a';
    for (const PlotSpec& each : spec.panels) {
      html += panel(plots_.at(each.name), spec.panels.size() > 1 ? fmt::format("<b>({})</b> ", letter++) : "");
      if (!each.rows.empty() || each.kind == PlotKind::cdf) tables += panel_table(plots_.at(each.name).plot);
    }
    html += fmt::format("</div><figcaption><b>Figure {}.</b> {}</figcaption></figure>\n", ++figures_,
                        inline_html(spec.caption.fill(results.scope_of_part())));
    return html + folded("Its values", tables);
  }

  static std::string panel(const DrawnPlot& drawn, const std::string& letter) {
    const Plot& plot = drawn.plot;
    const std::string description = html_text(plot.y_label + " against " + plot.x_label);
    std::string html = fmt::format("<div class=\"panel{}\">", plot.wide ? " wide" : "");
    html += drawn.svg.empty() ? fmt::format("<p class=\"warning\">{}: {}</p>", description, html_text(drawn.trouble))
                              : fmt::format(R"(<img alt="{}" src="{}">)", description, data_address(drawn.svg));
    std::vector<std::string> links;
    const auto link = [&](const char* word, const char* extension) {
      return fmt::format("<a href=\"figures/{}.{}\">{}</a>", plot.name, extension, word);
    };
    if (!drawn.svg.empty()) links = {link("SVG", "svg"), link("PDF", "pdf")};
    if (!plot.series.empty()) links.insert(links.end(), {link("data", "csv"), link("script", "gp")});
    if (plot.left_out > 0) links.push_back(fmt::format("{} values at or below 0 are left out", plot.left_out));
    return html + fmt::format("<p class=\"note\">{}{}</p></div>\n", letter, fmt::join(links, " · "));
  }

  std::string differences() const {
    std::string items;
    for (const std::string& difference : manifest_.differences) {
      items += "<li>" + inline_html(difference) + "</li>\n";
    }
    return items.empty() ? "" : "<h2>How the set-up differs from the paper's</h2>\n<ul>\n" + items + "</ul>\n";
  }

  std::string closing() const {
    return fmt::format(
        "<h2>Provenance</h2>\n<p>Written by ServeLab {}, whose program has the SHA-256 <code>{:.16}</code>…. "
        "<a href=\"results.csv\">results.csv</a> has a row for each run, and its column <code>run</code> names the "
        "file in <code>runs/</code> with that run's settings and full result.</p>\n{}",
        version(), program_digest(), folded("The manifest", "<pre>" + html_text(manifest_.source) + "</pre>\n"));
  }

  const StudyResults& study_;
  const Manifest& manifest_;
  const std::map<std::string, DrawnPlot>& plots_;
  int figures_ = 0;
};

}  // namespace

std::string report_html(const StudyResults& study, const std::map<std::string, DrawnPlot>& plots) {
  return Page(study, plots).html();
}

namespace {

constexpr const char* index_heading = "<h1>ServeLab studies</h1>\n";

std::string link_to_folder(const std::string& name) {
  std::string address;
  for (const unsigned char letter : name) {
    address += std::isalnum(letter) != 0 || letter == '-' ? std::string(1, letter) : fmt::format("%{:02X}", letter);
  }
  return address;
}

}  // namespace

IndexPage::IndexPage(const std::filesystem::path& folder) : file_(folder / "index.html") {
  constexpr Bytes largest = Bytes{64} << 20;
  if (exists(file_) && read_text(file_, largest).find(index_heading) == std::string::npos) {
    throw InputError(file_.string() + ": no study wrote this; choose another --out");
  }
}

void IndexPage::add(const StudyResults& study) {
  const Manifest& manifest = *study.manifest;
  sections_ += fmt::format("<h2><a href=\"{}/report.html\">{}</a></h2>\n", link_to_folder(manifest.name),
                           html_text(manifest.title));
  for (const auto& [key, setting] : study.overrides) {
    sections_ += fmt::format("<p class=\"warning\">Every run has {}.</p>\n", html_text(key + "=" + setting.text()));
  }
  if (study.counts.failed > 0) {
    sections_ += fmt::format("<p class=\"warning\">{} of its runs failed.</p>\n", study.counts.failed);
  }
  for (const auto& results : study.parts) {
    sections_ += fmt::format("<p>{} <span class=\"note\">({})</span></p>\n{}", inline_html(finding_of(*results)),
                             html_text(results->caveats()), claims_table(judge_claims(*results)));
  }
}

void IndexPage::add_failure(const Manifest& manifest, const std::string& cause) {
  sections_ += fmt::format("<h2>{}</h2>\n<p class=\"warning\">{}</p>\n", html_text(manifest.title), html_text(cause));
}

std::filesystem::path IndexPage::write() const {
  create_directories(file_.parent_path());
  write_file(file_, html_page("ServeLab studies", index_heading + sections_));
  return file_;
}

}  // namespace serve::detail::studies
