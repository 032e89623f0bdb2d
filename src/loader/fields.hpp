#pragma once
// Typed access to the JSON files of a model folder, with messages that name the file and the field.

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "src/support/json.hpp"

namespace serve::detail {

/// A value as JSON, on one line and cut short, for a message.
std::string excerpt(const Json& value);

/// 128 or 128.0, which is how a tool that holds every number as a float saves it.
bool is_whole(const Json& value);

/// Throws InputError if `beginning`, the first bytes of `file`, is what Git leaves in place of a large file.
void refuse_lfs_pointer(const std::filesystem::path& file, std::string_view beginning);

/// A file that must hold one JSON object.
Json read_object(const std::filesystem::path& file);

/// A view of a JSON object. A null counts as absent, and an absent field without a fallback is refused.
class Fields {
 public:
  /// `place` comes before a field's name in messages, as in "config.json: text_config.".
  Fields(const Json& object, std::string place) : object_(&object), place_(std::move(place)) {}

  const Json* find(const std::string& key) const;
  /// An absent object has no fields.
  Fields object(const std::string& key) const;
  /// The members of the object `key` that are objects themselves.
  std::vector<Fields> entries(const std::string& key) const;
  const Json& all() const { return *object_; }
  /// A whole number from 1 to `most`.
  int size(const std::string& key, int most, std::optional<int> fallback = {}) const;
  double positive(const std::string& key, std::optional<double> fallback = {}) const;
  bool flag(const std::string& key, bool fallback) const;
  std::string text(const std::string& key, std::optional<std::string> fallback = {}) const;

  /// Throws InputError with the place, the field, its value if it has one, and `cause`.
  [[noreturn]] void refuse(const std::string& key, std::string_view cause) const;

 private:
  const Json* object_;
  std::string place_;
};

}  // namespace serve::detail
