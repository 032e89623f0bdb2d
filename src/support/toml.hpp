#pragma once
// The one place where users' TOML is parsed. Every value remembers its file and line, so a mistake can name them.

#include <string>
#include <string_view>
#include <vector>

#include <toml++/toml.h>

#include "src/support/flags.hpp"

namespace serve::detail {

/// The most parts that a dotted key may have.
inline constexpr int max_toml_key_depth = 64;

/// Throws InputError, with `file` and the line, if `text` is not TOML.
toml::table parse_toml(std::string_view text, const std::string& file);

/// Throws InputError: "FILE:LINE: cause".
[[noreturn]] void fail_at(const toml::node& node, std::string_view cause);

/// Refuses a key that is not among `known`, and suggests the nearest.
void check_keys(const toml::table& table, const std::vector<std::string>& known);

/// Refuses a table whose `version` is missing or above `newest`. Call it first: a newer file may have unknown keys.
void check_version(const toml::table& table, int newest);

/// These refuse a value of another type or out of bounds, and call it `key` in the message.
const toml::table& toml_table(const toml::node& node, std::string_view key);
std::string toml_string(const toml::node& node, std::string_view key);
bool toml_truth(const toml::node& node, std::string_view key);
double toml_real(const toml::node& node, std::string_view key, Bounds bounds);
std::int64_t toml_whole(const toml::node& node, std::string_view key, Bounds bounds);

/// `text` in double quotes, escaped for a TOML file.
std::string toml_quoted(std::string_view text);

}  // namespace serve::detail
