#include "src/support/csv_reader.hpp"

#include <algorithm>

#include <boost/spirit/home/x3.hpp>
#include <fmt/format.h>

#include <serve/core/error.hpp>

#include "src/support/files.hpp"
#include "src/support/words.hpp"

namespace serve::detail {

CsvHeader find_header(std::string_view text, const std::function<bool(std::string_view)>& is_known,
                      std::ptrdiff_t enough) {
  constexpr std::size_t longest_header = 1 << 20;
  CsvHeader best;
  for (TextPlace place; place.offset < text.size() && place.line <= max_title_lines; ++place.line) {
    const std::string_view line = line_at(text, place.offset);
    for (const char separator : {',', ';', '\t', '|'}) {
      const std::vector<std::string> names = split(line.substr(0, longest_header), separator);
      const CsvHeader here{place, separator, std::ranges::count_if(names, is_known), names.size()};
      const bool is_nearer = std::pair(here.known_names, here.names) > std::pair(best.known_names, best.names);
      if (is_nearer || here.known_names >= enough) best = here;
      if (here.known_names >= enough) break;
    }
    if (best.known_names >= enough && !strip(line).empty() && !is_remark(strip(line))) break;
    place.offset += line.size() + 1;
  }
  return best;
}

CsvReader::CsvReader(std::string name, std::string& text, const CsvHeader& header)
    : name_(std::move(name)), text_(text), separator_(header.separator), next_(header.place) {
  take_row();
  header_ = cells_;
}

bool CsvReader::next(const std::function<bool(const Cells&)>& is_data) {
  const auto is_same_name = [](auto a, auto b) { return a.size() == b.size() && lower_case(a) == lower_case(b); };
  while (next_.offset < text_.size()) {
    const std::string_view line = line_at(text_, next_.offset);
    const bool is_comment =
        is_remark(strip(line)) && (split_row().empty() || cells_.size() > header_.size() || !is_data(cells_));
    if (is_comment || line.find_first_not_of(" \t,;|:-=") == std::string_view::npos) {
      next_ = {next_.offset + line.size() + 1, next_.line + 1};
      continue;
    }
    take_row();
    if (cells_.size() > header_.size()) {
      refuse(fmt::format("{} cells under {} column names; a value that holds '{}' needs quotes", cells_.size(),
                         header_.size(), separator_));
    }
    if (!cells_.empty() && !std::ranges::equal(cells_, header_, is_same_name)) return true;
  }
  return false;
}

void CsvReader::refuse(std::string_view cause) const {
  throw InputError(fmt::format("{}:{}: {}", name_, line_, cause));
}

std::string_view CsvReader::split_row() {
  namespace x3 = boost::spirit::x3;
  constexpr int most_cells = 16'384;  // A spreadsheet's.
  const auto keep = [this](auto& match) {
    cells_.push_back(strip({x3::_attr(match).begin(), x3::_attr(match).end()}));
  };
  const auto gap = x3::lit(separator_);
  const auto spaces = *((x3::lit(' ') | '\t') - gap);
  const auto quoted = '"' >> *(~x3::char_('"') | "\"\"") >> '"';
  const auto cell = spaces >> x3::raw[quoted >> spaces | !x3::lit('"') >> *(~x3::char_('\n') - gap)][keep];
  const auto row = cell >> x3::repeat(0, most_cells)[gap >> cell] >> ('\n' | x3::eoi);

  cells_.clear();
  const char* const start = text_.c_str() + next_.offset;
  const char* end = start;
  if (!x3::parse(end, text_.c_str() + text_.size(), row)) return {};
  while (!cells_.empty() && (cells_.back().empty() || cells_.back() == "\"\"")) {
    cells_.pop_back();
  }
  return {start, end};
}

void CsvReader::take_row() {
  line_ = next_.line;
  const std::string_view row = split_row();
  if (row.empty()) refuse("a quote is opened and never closed, a cell goes on after one, or there are too many cells");
  next_ = {next_.offset + row.size(), static_cast<std::uint32_t>(line_ + std::ranges::count(row, '\n'))};
  for (std::string_view& cell : cells_) {
    if (cell.size() < 2 || !cell.starts_with('"')) continue;
    const std::string content = replace_all(cell.substr(1, cell.size() - 2), "\"\"", "\"");
    std::ranges::copy(content, text_.begin() + (cell.data() - text_.data()));
    cell = strip(cell.substr(0, content.size()));
  }
}

}  // namespace serve::detail
