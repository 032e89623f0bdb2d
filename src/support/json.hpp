#pragma once
// The one place where users' JSON is parsed.

#include <filesystem>
#include <string_view>

#include <nlohmann/json.hpp>

#include <serve/core/types.hpp>

namespace serve::detail {

using Json = nlohmann::json;

inline constexpr int max_json_depth = 64;

/// Throws InputError, beginning with `place`, if `text` is not JSON or nests deeper than max_json_depth.
Json parse_json(std::string_view text, std::string_view place);

Json read_json(const std::filesystem::path& path, Bytes limit);

/// The member `key` of a line, in any letter case; null if there is none.
const Json* find_member(const Json& line, std::string_view key);

/// A value as text. Bytes that are not UTF-8, as a file's name may have, become U+FFFD instead of an error.
template <class Value>
std::string json_text(const Value& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace serve::detail
