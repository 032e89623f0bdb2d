#include "src/support/json.hpp"

#include <algorithm>
#include <utility>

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

namespace {

/// An input iterator whose owner sees how far the parser has read.
struct Cursor {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = char;

  const char** place;

  char operator*() const { return **place; }
  Cursor& operator++() {
    ++*place;
    return *this;
  }
  bool operator==(const Cursor& other) const { return *place == *other.place; }
};

/// Notes the text of an object's members.
class Outline final : public JsonEvents {
 public:
  Outline(const char* start, std::vector<JsonObjects::Member>& members)
      : read(start), noted_(start), members_(members) {}

  bool key(std::string& /*name*/) override {
    if (depth() == 1) members_.push_back({.key = take(" \t\n{,")});
    return members_.size() <= max_json_record_keys;
  }

  bool parse_error(std::size_t /*at*/, const std::string& /*token*/, const Json::exception& error) override {
    mistake = error.what();
    mistake = mistake.substr(0, mistake.find("; last read: "));  // It may quote megabytes.
    mistake.erase(0, mistake.find(mistake.find(": ") == std::string::npos ? "] " : ": ") + 2);
    return false;
  }

  const char* read;
  std::string mistake;

 private:
  bool end_of_value() override {
    if (depth() != 1) return true;
    std::string_view& value = members_.back().value = take(" \t\n:");
    // The parser has to read one letter past a number.
    if (value.front() == '-' || std::isdigit(value.front()) != 0)
      value = value.substr(0, value.find_last_of("0123456789") + 1);
    return true;
  }

  std::string_view take(std::string_view separators) {
    const std::string_view text(std::exchange(noted_, read), read);
    return text.substr(text.find_first_not_of(separators));
  }

  const char* noted_;
  std::vector<JsonObjects::Member>& members_;
};

}  // namespace

bool JsonObjects::next() {
  while (next_ < text_.size()) {
    const char letter = text_[next_];
    if (letter == '{') {
      read_object();
      return true;
    }
    if (letter == (open_array_ ? ']' : '[')) {
      open_array_ = open_array_ ? std::nullopt : std::optional{next_line_};
      ++next_;
    } else if (letter == '\n' || letter == ' ' || letter == '\t' || letter == ',') {
      next_line_ += letter == '\n' ? 1 : 0;
      ++next_;
    } else {
      skip_remark();
    }
  }
  if (open_array_) refuse(*open_array_, "this array is never closed; the file may be cut short");
  return false;
}

void JsonObjects::refuse(std::uint32_t line, std::string_view cause) const {
  throw InputError(fmt::format("{}:{}: {}", name_, line, cause));
}

void JsonObjects::skip_remark() {
  const std::string_view rest = text_.substr(next_);
  const std::string_view gap = rest.substr(0, rest.find_first_of("{[\n", 1));
  if (strip(gap).empty()) {  // Such as a byte-order mark, where files were joined.
    next_ += gap.size();
    return;
  }
  const std::string_view line = rest.substr(0, rest.find('\n'));
  if (!is_remark(strip(line))) {
    refuse(next_line_, "expected a JSON object, found " + json_text(Json(strip(line).substr(0, 40))));
  }
  next_ += line.size();
}

void JsonObjects::read_object() {
  const char* begin = text_.data() + next_;
  const char* end = text_.data() + text_.size();
  line_ = next_line_;
  members_.clear();
  Outline outline(begin, members_);
  const bool is_valid =
      Json::sax_parse(Cursor{&outline.read}, Cursor{&end}, &outline, Json::input_format_t::json, false);
  object_ = {begin, outline.read};
  next_ += object_.size();
  // The letter at fault, which may be a line's end, has been read.
  next_line_ += std::ranges::count(object_.substr(0, object_.size() - 1), '\n');
  if (is_valid) return;
  if (members_.size() > max_json_record_keys) refuse(line_, fmt::format("more than {} keys", max_json_record_keys));
  if (outline.is_too_deep()) refuse(line_, fmt::format("this object nests deeper than {}", max_json_depth));
  if (outline.read == end) refuse(line_, "not valid JSON: a quote or a bracket in this object is never closed");
  refuse(next_line_,
         fmt::format("not valid JSON{}: {}",
                     next_line_ > line_ ? fmt::format(" in the object from line {}", line_) : "", outline.mistake));
}

void for_each_json_object(const std::filesystem::path& path, Bytes limit,
                          const std::function<void(const Json&, std::int64_t)>& take) {
  std::string text = read_text(path, limit);
  unify_line_ends(text);
  for (JsonObjects objects(path.string(), text); objects.next();) {
    const Json object = objects.parse();
    try {
      take(object, objects.line());
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}:{}: {}", path.string(), objects.line(), error.what()));
    }
  }
}

}  // namespace serve::detail
