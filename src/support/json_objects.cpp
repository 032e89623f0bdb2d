#include "src/support/json_objects.hpp"

#include <fmt/format.h>

#include <serve/core/error.hpp>

#include "src/support/files.hpp"
#include "src/support/lines.hpp"

namespace serve::detail {

bool JsonObjects::next() {
  while (next_ < text_.size()) {
    const char letter = text_[next_];
    if (letter == '{') {
      scan_object();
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

Json JsonObjects::parse() const {
  try {
    return parse_json(object_, "");
  } catch (const InputError& error) {
    // The library counts lines from the object's first one.
    constexpr std::string_view marker = "parse error at line ";
    const std::string message = error.what();
    const std::size_t place = message.find(marker);
    if (place == std::string::npos) refuse(line_, message.substr(2));
    const auto lines_in = static_cast<std::uint32_t>(std::stoul(message.substr(place + marker.size())));
    refuse(line_ + lines_in - 1, "not valid JSON" + message.substr(message.find(": ", place)));
  }
}

const std::vector<JsonObjects::Member>& JsonObjects::members() const {
  if (!Json::accept(object_)) parse();  // For its message.
  return members_;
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

/// From a string's opening quote to its closing one, or else to the end of the line.
std::size_t JsonObjects::string_end(std::size_t at) const {
  for (++at; at < text_.size() && text_[at] != '"' && text_[at] != '\n'; ++at) {
    if (text_[at] == '\\') ++at;
  }
  return std::min(at, text_.size() - 1);
}

void JsonObjects::scan_object() {
  const std::size_t start = next_;
  line_ = next_line_;
  members_.clear();
  std::size_t key = start + 1;
  std::size_t colon = 0;
  int depth = 0;
  for (std::size_t& at = next_; at < text_.size(); ++at) {
    const char letter = text_[at];
    if (letter == '"') at = string_end(at);
    if (letter == '"' && text_[at] != '"') break;
    if (letter == '\n') ++next_line_;
    if (depth == 1 && letter == ':') colon = at;
    if (depth == 1 && (letter == ',' || letter == '}') && colon > key) {
      if (members_.size() == max_json_record_keys)
        refuse(line_, fmt::format("more than {} keys", max_json_record_keys));
      members_.push_back({strip(text_.substr(key, colon - key)), strip(text_.substr(colon + 1, at - colon - 1))});
      key = at + 1;
    }
    if ((letter == '{' || letter == '[') && ++depth > max_json_depth) {
      refuse(line_, fmt::format("this object is not closed, or nests deeper than {}", max_json_depth));
    }
    if ((letter == '}' || letter == ']') && --depth == 0) {
      object_ = text_.substr(start, ++at - start);
      return;
    }
  }
  refuse(line_, "not valid JSON: a quote or a bracket in this object is never closed");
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
