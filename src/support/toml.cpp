#include "src/support/toml.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include <serve/core/error.hpp>

#include "src/support/words.hpp"

namespace serve::detail {
namespace {

/// Just past the string that begins at `start`, or the end of its line if it is cut short there.
std::size_t end_of_string(std::string_view text, std::size_t start) {
  const char quote = text[start];
  const bool multiline = text.substr(start, 3) == std::string(3, quote);
  const std::string_view delimiter = text.substr(start, multiline ? 3 : 1);
  for (std::size_t i = start + delimiter.size(); i < text.size(); ++i) {
    if (text[i] == '\n' && !multiline) return i;
    if (text[i] == '\\' && quote == '"') {
      ++i;
    } else if (text.substr(i).starts_with(delimiter)) {
      // A string of several lines may end in quotes of its own.
      return multiline ? text.find_first_not_of(quote, i) : i + 1;
    }
  }
  return text.size();
}

/// The parser limits the nesting of arrays, but recurses once for each part of a dotted key.
void check_key_depth(std::string_view text, const std::string& file) {
  int dots = 0;
  for (std::size_t i = 0; i < text.size();) {
    const char letter = text[i];
    if (letter == '\n' || letter == ',' || letter == '=') dots = 0;
    if (letter == '.' && ++dots >= max_toml_key_depth) {
      const auto line = std::ranges::count(text.substr(0, i), '\n') + 1;
      throw InputError(fmt::format("{}:{}: a key has more than {} parts", file, line, max_toml_key_depth));
    }
    if (letter == '"' || letter == '\'') {
      i = end_of_string(text, i);
    } else {
      i = letter == '#' ? text.find('\n', i) : i + 1;
    }
  }
}

}  // namespace

toml::table parse_toml(std::string_view text, const std::string& file) {
  // TOML allows LF and CRLF. A file with only CR can mean just one thing.
  const bool has_only_cr = text.find('\n') == std::string_view::npos;
  const std::string lines = has_only_cr ? replace_all(text, "\r", "\n") : std::string(text);
  check_key_depth(lines, file);
  try {
    return toml::parse(lines, std::string_view{file});
  } catch (const toml::parse_error& error) {
    throw InputError(fmt::format("{}:{}: {}", file, error.source().begin.line, error.description()));
  }
}

void fail_at(const toml::node& node, std::string_view cause) {
  const toml::source_region& source = node.source();
  throw InputError(fmt::format("{}:{}: {}", source.path ? *source.path : "TOML", source.begin.line, cause));
}

void check_keys(const toml::table& table, const std::vector<std::string>& known) {
  for (const auto& [key, value] : table) {
    if (std::ranges::find(known, key.str()) == known.end()) fail_at(value, unknown_name("key", key.str(), known));
  }
}

void check_version(const toml::table& table, int newest) {
  const toml::node* node = table.get("version");
  if (node == nullptr) fail_at(table, fmt::format("the file must begin with `version = {}`", newest));
  const std::int64_t version = toml_whole(*node, "version", {.low = 1});
  if (version > newest) {
    fail_at(*node, fmt::format("version {} needs a newer ServeLab; this one reads up to version {}", version, newest));
  }
}

const toml::table& toml_table(const toml::node& node, std::string_view key) {
  if (!node.is_table()) fail_at(node, fmt::format("{0} must be a table, as in [{0}]", key));
  return *node.as_table();
}

std::string toml_string(const toml::node& node, std::string_view key) {
  if (!node.is_string()) fail_at(node, fmt::format("{} must be text in quotes", key));
  return node.as_string()->get();
}

bool toml_truth(const toml::node& node, std::string_view key) {
  if (!node.is_boolean()) fail_at(node, fmt::format("{} must be true or false", key));
  return node.as_boolean()->get();
}

double toml_real(const toml::node& node, std::string_view key, Bounds bounds) {
  if (!node.is_number()) fail_at(node, fmt::format("{} must be a number", key));
  const double value =
      node.is_integer() ? static_cast<double>(node.as_integer()->get()) : node.as_floating_point()->get();
  if (std::isnan(value)) fail_at(node, fmt::format("{} must be a number", key));
  if (value < bounds.low) fail_at(node, fmt::format("{} must be at least {}, not {}", key, bounds.low, value));
  if (value > bounds.high) fail_at(node, fmt::format("{} must be at most {}, not {}", key, bounds.high, value));
  return value;
}

std::int64_t toml_whole(const toml::node& node, std::string_view key, Bounds bounds) {
  bounds.high = std::min(bounds.high, 0x1p53);
  const double value = toml_real(node, key, bounds);
  if (value != std::floor(value)) fail_at(node, fmt::format("{} must be a whole number, not {}", key, value));
  return static_cast<std::int64_t>(value);
}

std::string toml_quoted(std::string_view text) {
  std::string quoted = "\"";
  for (const char letter : text) {
    if (static_cast<unsigned char>(letter) < ' ' || letter == '\x7f') {
      quoted += fmt::format("\\u{:04x}", static_cast<int>(letter));
      continue;
    }
    if (letter == '"' || letter == '\\') quoted += '\\';
    quoted += letter;
  }
  return quoted + '"';
}

}  // namespace serve::detail
