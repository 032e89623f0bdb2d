#pragma once

#include <optional>
#include <string>
#include <vector>

#include "src/support/flags.hpp"
#include "src/support/json.hpp"

namespace serve::detail {

/// The members of one object of a request's body, which must outlive it. A null member is an absent one. Whatever is
/// of the wrong kind or out of bounds throws an ApiError that names it.
class BodyFields {
 public:
  /// `path` names the object, as in "messages[2]"; it is empty for the body itself.
  explicit BodyFields(const Json& object, std::string path = {});

  const Json* find(const std::string& key) const;
  const Json& require(const std::string& key) const;
  std::string path_of(const std::string& key) const { return path_.empty() ? key : path_ + "." + key; }

  std::optional<bool> truth(const std::string& key) const;
  std::optional<double> real(const std::string& key, Bounds bounds) const;
  std::optional<std::int64_t> whole(const std::string& key, Bounds bounds) const;
  std::optional<std::string> text(const std::string& key, Bytes longest = std::numeric_limits<Bytes>::max()) const;
  /// With no members if it is absent.
  BodyFields object(const std::string& key) const;
  /// `list` is the member, or a part of it.
  std::vector<TokenId> token_ids(const std::string& key, const Json& list, TokenId vocabulary) const;

  const Json& all() const { return *object_; }
  /// `complaint` continues a sentence that begins with the field's name.
  [[noreturn]] void refuse(const std::string& key, std::string_view complaint) const;

 private:
  const Json* object_;
  std::string path_;
};

}  // namespace serve::detail
