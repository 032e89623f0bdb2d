#include <cmath>

#include <fmt/format.h>

#include "tools/server/api_request.hpp"
#include "tools/server/http_server.hpp"

namespace serve::detail {
namespace {

bool is_within(const Json& value, Bounds bounds) {
  return value.is_number() && value.get<double>() >= bounds.low && value.get<double>() <= bounds.high;
}

/// JavaScript and spreadsheets may write 16 as 16.0.
bool is_whole_within(const Json& value, Bounds bounds) {
  return is_within(value, bounds) && value.get<double>() == std::floor(value.get<double>());
}

}  // namespace

BodyFields::BodyFields(const Json& object, std::string path) : object_(&object), path_(std::move(path)) {
  if (object.is_object()) return;
  const std::string name = path_.empty() ? "the body" : "'" + path_ + "'";
  throw ApiError(HttpStatus::bad_request, name + " must be a JSON object", path_);
}

const Json* BodyFields::find(const std::string& key) const {
  const auto member = object_->find(key);
  return member == object_->end() || member->is_null() ? nullptr : &*member;
}

const Json& BodyFields::require(const std::string& key) const {
  const Json* member = find(key);
  if (member == nullptr) refuse(key, "is required");
  return *member;
}

std::optional<bool> BodyFields::truth(const std::string& key) const {
  const Json* member = find(key);
  if (member == nullptr) return std::nullopt;
  if (!member->is_boolean()) refuse(key, "must be true or false");
  return member->get<bool>();
}

std::optional<double> BodyFields::real(const std::string& key, Bounds bounds) const {
  const Json* member = find(key);
  if (member == nullptr) return std::nullopt;
  if (!is_within(*member, bounds)) refuse(key, fmt::format("must be a number from {} to {}", bounds.low, bounds.high));
  return member->get<double>();
}

std::optional<std::int64_t> BodyFields::whole(const std::string& key, Bounds bounds) const {
  const Json* member = find(key);
  if (member == nullptr) return std::nullopt;
  if (!is_whole_within(*member, bounds)) {
    refuse(key, fmt::format("must be a whole number from {:.0f} to {:.0f}", bounds.low, bounds.high));
  }
  return member->get<std::int64_t>();
}

std::optional<std::string> BodyFields::text(const std::string& key, Bytes longest) const {
  const Json* member = find(key);
  if (member == nullptr) return std::nullopt;
  if (!member->is_string()) refuse(key, "must be a string");
  std::string text = member->get<std::string>();
  if (std::ssize(text) > longest) refuse(key, fmt::format("is longer than the limit of {} bytes", longest));
  return text;
}

BodyFields BodyFields::object(const std::string& key) const {
  static const Json nothing = Json::object();
  const Json* member = find(key);
  return BodyFields(member == nullptr ? nothing : *member, path_of(key));
}

std::vector<TokenId> BodyFields::token_ids(const std::string& key, const Json& list, TokenId vocabulary) const {
  if (!list.is_array()) refuse(key, "must be a list of token ids");
  std::vector<TokenId> ids;
  for (const Json& item : list) {
    if (!is_whole_within(item, {0, vocabulary - 1.0})) {
      refuse(key, fmt::format("holds {:.40}, and token ids are from 0 to {}", json_text(item), vocabulary - 1));
    }
    ids.push_back(item.get<TokenId>());
  }
  return ids;
}

void BodyFields::refuse(const std::string& key, std::string_view complaint) const {
  const std::string path = fmt::format("{:.100}", path_of(key));
  throw ApiError(HttpStatus::bad_request, fmt::format("'{}' {}", path, complaint), path);
}

}  // namespace serve::detail
