#pragma once
// The one place where users' JSON is parsed. A file's records are objects: one a line, spread over lines or in an
// array, with remarks between them.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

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

/// Reads JSON without making a tree, and stops at a mistake or past max_json_depth. Override what is of interest.
class JsonEvents : public nlohmann::json_sax<Json> {
 public:
  bool is_too_deep() const { return depth_ > max_json_depth; }

  bool start_object(std::size_t /*size*/) override { return ++depth_ <= max_json_depth; }
  bool start_array(std::size_t /*size*/) override { return ++depth_ <= max_json_depth; }
  bool end_object() override { return --depth_ >= 0 && end_of_value(); }
  bool end_array() override { return --depth_ >= 0 && end_of_value(); }
  bool key(std::string& /*name*/) override { return true; }
  bool null() override { return end_of_value(); }
  bool boolean(bool /*value*/) override { return end_of_value(); }
  bool number_integer(std::int64_t /*value*/) override { return end_of_value(); }
  bool number_unsigned(std::uint64_t /*value*/) override { return end_of_value(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return end_of_value(); }
  bool string(std::string& /*text*/) override { return end_of_value(); }
  bool binary(Json::binary_t& /*value*/) override { return false; }
  bool parse_error(std::size_t /*at*/, const std::string& /*token*/, const Json::exception& /*error*/) override {
    return false;
  }

 protected:
  int depth() const { return depth_; }
  virtual bool end_of_value() { return true; }

 private:
  int depth_ = 0;
};

inline constexpr std::size_t max_json_record_keys = 1000;

/// Steps from one object to the next. A tree of the whole file would take several times as long, and would lose the
/// line numbers.
class JsonObjects {
 public:
  struct Member {
    std::string_view key;  ///< Both as JSON.
    std::string_view value;
  };

  /// The lines of `text` end in LF. `name` is what messages call it, and `line` is the number of its first line.
  JsonObjects(std::string name, std::string_view text, std::uint32_t line = 1)
      : name_(std::move(name)), text_(text), next_line_(line) {}

  /// Moves to the next object, and is false at the end. Throws InputError for anything but a valid object or a remark.
  bool next();

  std::uint32_t line() const { return line_; }  ///< On which the object begins.
  Json parse() const { return Json::parse(object_); }
  const std::vector<Member>& members() const { return members_; }

 private:
  [[noreturn]] void refuse(std::uint32_t line, std::string_view cause) const;
  void skip_remark();
  void read_object();

  std::string name_;
  std::string_view text_;
  std::size_t next_ = 0;
  std::uint32_t next_line_;
  std::optional<std::uint32_t> open_array_;  ///< Its line.

  std::string_view object_;
  std::uint32_t line_ = 0;
  std::vector<Member> members_;
};

/// Calls `take` with each object of a file, and the number of its first line.
/// An InputError from it gets the file and the line put before it.
void for_each_json_object(const std::filesystem::path& path, Bytes limit,
                          const std::function<void(const Json&, std::int64_t)>& take);

}  // namespace serve::detail
