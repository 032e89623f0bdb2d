#include "tools/study/page/index.hpp"

#include <cctype>

#include <fmt/format.h>

#include "src/support/files.hpp"
#include "tools/study/page/html_tables.hpp"
#include "tools/study/page/markup.hpp"
#include "tools/study/table/wording.hpp"

namespace serve::detail::studies {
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
