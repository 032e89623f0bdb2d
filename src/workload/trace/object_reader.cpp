// JSON objects as the rows of a sheet: each key is a column.

#include <algorithm>
#include <functional>
#include <map>

#include <fmt/format.h>

#include "src/support/json_objects.hpp"
#include "src/support/lines.hpp"
#include "src/workload/trace/readers.hpp"

namespace serve::detail::traces {
namespace {

class ObjectReader {
 public:
  explicit ObjectReader(Sheet& sheet) : sheet_(sheet) {}

  void add_cells(const std::vector<JsonObjects::Member>& members, std::uint32_t line) {
    seen_.clear();
    for (const JsonObjects::Member& member : members) {
      const std::uint32_t column = column_of(decode(member.key), line);
      for (const std::uint32_t earlier : seen_) {
        if (!sheet_.columns[column].repeats(sheet_.columns[earlier])) continue;
        sheet_.refuse(line, fmt::format("the keys {} and {} mean the same", excerpt(sheet_.columns[earlier].name),
                                        excerpt(sheet_.columns[column].name)));
      }
      seen_.push_back(column);
      sheet_.add_cell(column, decode(member.value));
    }
  }

 private:
  /// A string's content, nothing for null, and any other value as it is written.
  std::string_view decode(std::string_view value) {
    if (value == "null") return {};
    if (!value.starts_with('"')) return value;
    if (value.find('\\') == std::string_view::npos) return strip(value.substr(1, value.size() - 2));
    const auto content = parse_json(value, sheet_.name).get<std::string>();
    std::ranges::copy(content, sheet_.text.begin() + (value.data() - sheet_.text.data()));
    return strip(value.substr(0, content.size()));
  }

  std::uint32_t column_of(std::string_view key, std::uint32_t line) {
    const auto known = columns_.find(key);
    if (known != columns_.end()) return known->second;
    return columns_[std::string(key)] = sheet_.add_column(key, line);
  }

  Sheet& sheet_;
  std::vector<std::uint32_t> seen_;
  std::map<std::string, std::uint32_t, std::less<>> columns_;
};

}  // namespace

void read_objects(Sheet& sheet, TextPlace start, const Progress& progress) {
  sheet.first_line = start.line;
  ObjectReader reader(sheet);
  for (JsonObjects objects(sheet.name, std::string_view(sheet.text).substr(start.offset), start.line);
       objects.next();) {
    reader.add_cells(objects.members(), objects.line());
    sheet.end_row(objects.line(), progress);
  }
}

}  // namespace serve::detail::traces
