#pragma once
// The records of a user's file: JSON objects, one a line, spread over lines or in an array, with remarks between them.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "src/support/json.hpp"

namespace serve::detail {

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
