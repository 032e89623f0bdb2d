#include "src/support/json.hpp"

#include <fmt/format.h>

#include <serve/core/error.hpp>

#include "src/support/files.hpp"
#include "src/support/words.hpp"

namespace serve::detail {

Json parse_json(std::string_view text, std::string_view place) {
  JsonEvents events;  // First, as copying or printing a deep value would overflow the stack.
  if (!Json::sax_parse(text, &events) && events.is_too_deep())
    throw InputError(fmt::format("{}: JSON nests deeper than {}", place, max_json_depth));
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find("] ") + 2);             // the library's own error code
    cause = cause.substr(0, cause.find("; last read: "));  // may quote megabytes
    // A text of one line is often a line of a file, whose number is in `place`.
    constexpr std::string_view first_line = "parse error at line 1, ";
    if (cause.starts_with(first_line) && text.find('\n') == std::string_view::npos) {
      cause.remove_prefix(first_line.size());
    }
    throw InputError(fmt::format("{}: not valid JSON: {}", place, cause));
  }
}

Json read_json(const std::filesystem::path& path, Bytes limit) {
  return parse_json(read_text(path, limit), path.string());
}

const Json* find_member(const Json& line, std::string_view key) {
  if (const auto exact = line.find(key); exact != line.end()) return &*exact;
  for (const auto& [name, value] : line.items()) {
    if (canonical_name(name) == canonical_name(key)) return &value;
  }
  return nullptr;
}

}  // namespace serve::detail
