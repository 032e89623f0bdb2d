// The JSON library checks each object and decodes its escapes. This file only finds where objects and their members
// begin and end: building a tree for each would take several times as long, and would lose the line numbers.
#include <algorithm>
#include <functional>
#include <map>

#include <fmt/format.h>

#include <serve/core/error.hpp>

#include "src/core/json.hpp"
#include "src/workload/trace/readers.hpp"

namespace serve::detail::traces {
namespace {

class ObjectReader {
 public:
  ObjectReader(Sheet& sheet, Place start) : sheet_(sheet), text_(sheet.text), next_(start) {}

  void read(const Progress& progress) {
    std::optional<std::uint32_t> open_array;  // its line
    while (next_.offset < text_.size()) {
      const char letter = text_[next_.offset];
      if (letter == '{') {
        read_object(progress);
      } else if (letter == (open_array ? ']' : '[')) {
        open_array = open_array ? std::nullopt : std::optional{next_.line};
        ++next_.offset;
      } else if (letter == '\n' || letter == ' ' || letter == '\t' || letter == ',') {
        next_.line += letter == '\n' ? 1 : 0;
        ++next_.offset;
      } else {
        skip_remark();
      }
    }
    if (open_array) sheet_.refuse(*open_array, "this array is never closed; the file may be cut short");
  }

 private:
  struct Member {
    std::string_view key;  ///< Both as JSON.
    std::string_view value;
  };

  void skip_remark() {
    std::string_view rest = text_.substr(next_.offset);
    rest = rest.substr(0, rest.find('\n'));
    const std::string_view visible = strip(rest);
    if (visible.empty() || is_remark(visible)) {
      next_.offset += rest.size();
    } else if (visible.data() != rest.data()) {  // a byte-order mark, where files were joined
      next_.offset += visible.data() - rest.data();
    } else {
      sheet_.refuse(next_.line, fmt::format("expected a JSON object, found {}", excerpt(visible)));
    }
  }

  /// From a string's opening quote to its closing one, or else to the end of the line.
  std::size_t string_end(std::size_t at) const {
    for (++at; at < text_.size() && text_[at] != '"' && text_[at] != '\n'; ++at) {
      if (text_[at] == '\\') ++at;
    }
    return std::min(at, text_.size() - 1);
  }

  /// Fills `members_`, which mean nothing unless the object turns out to be valid.
  std::string_view scan_object() {
    const std::size_t start = next_.offset;
    const std::uint32_t first_line = next_.line;
    members_.clear();
    std::size_t key = start + 1;
    std::size_t colon = 0;
    int depth = 0;
    for (std::size_t& at = next_.offset; at < text_.size(); ++at) {
      const char letter = text_[at];
      if (letter == '"') at = string_end(at);
      if (letter == '"' && text_[at] != '"') break;
      if (letter == '\n') ++next_.line;
      if (depth == 1 && letter == ':') colon = at;
      if (depth == 1 && (letter == ',' || letter == '}') && colon > key) {
        if (members_.size() == max_trace_columns) {
          sheet_.refuse(first_line, fmt::format("more than {} keys", max_trace_columns));
        }
        members_.push_back({strip(text_.substr(key, colon - key)), strip(text_.substr(colon + 1, at - colon - 1))});
        key = at + 1;
      }
      if ((letter == '{' || letter == '[') && ++depth > max_json_depth) {
        sheet_.refuse(first_line, fmt::format("this object is not closed, or nests deeper than {}", max_json_depth));
      }
      if ((letter == '}' || letter == ']') && --depth == 0) return text_.substr(start, ++at - start);
    }
    sheet_.refuse(first_line, "not valid JSON: a quote or a bracket in this object is never closed");
  }

  /// The library counts lines from the object's first one.
  void refuse_invalid(std::string_view object, std::uint32_t line) const {
    try {
      parse_json(object, "");
    } catch (const InputError& error) {
      constexpr std::string_view marker = "parse error at line ";
      const std::string message = error.what();
      const std::size_t place = message.find(marker);
      if (place == std::string::npos) sheet_.refuse(line, message.substr(2));
      const auto lines_in = static_cast<std::uint32_t>(std::stoul(message.substr(place + marker.size())));
      sheet_.refuse(line + lines_in - 1, "not valid JSON" + message.substr(message.find(": ", place)));
    }
  }

  /// A string's content, nothing for null, and any other value as it is written.
  std::string_view decode(std::string_view value) {
    if (value == "null") return {};
    if (!value.starts_with('"')) return value;
    if (value.find('\\') == std::string_view::npos) return strip(value.substr(1, value.size() - 2));
    const auto content = parse_json(value, sheet_.name).get<std::string>();
    std::ranges::copy(content, sheet_.text.begin() + (value.data() - text_.data()));
    return strip(value.substr(0, content.size()));
  }

  std::uint32_t column_of(std::string_view key, std::uint32_t line) {
    const auto known = columns_.find(key);
    if (known != columns_.end()) return known->second;
    return columns_[std::string(key)] = sheet_.add_column(key, line);
  }

  void read_object(const Progress& progress) {
    const std::uint32_t line = next_.line;
    const std::string_view object = scan_object();
    if (!Json::accept(object)) refuse_invalid(object, line);

    seen_.clear();
    for (const Member& member : members_) {
      const std::uint32_t column = column_of(decode(member.key), line);
      for (const std::uint32_t earlier : seen_) {
        if (!sheet_.columns[column].repeats(sheet_.columns[earlier])) continue;
        sheet_.refuse(line, fmt::format("the keys {} and {} mean the same", excerpt(sheet_.columns[earlier].name),
                                        excerpt(sheet_.columns[column].name)));
      }
      seen_.push_back(column);
      sheet_.add_cell(column, decode(member.value));
    }
    sheet_.end_row(line, progress);
  }

  Sheet& sheet_;
  std::string_view text_;
  Place next_;
  std::vector<Member> members_;
  std::vector<std::uint32_t> seen_;
  std::map<std::string, std::uint32_t, std::less<>> columns_;
};

}  // namespace

void read_objects(Sheet& sheet, Place start, const Progress& progress) {
  sheet.first_line = start.line;
  ObjectReader(sheet, start).read(progress);
}

}  // namespace serve::detail::traces
