#include "src/loader/fields.hpp"

#include <cmath>

#include <fmt/format.h>

#include <serve/core/error.hpp>

namespace serve::detail {

std::string excerpt(const Json& value) {
  constexpr std::size_t longest = 120;
  const std::string text = value.dump(-1, ' ', true, Json::error_handler_t::replace);
  return text.size() <= longest ? text : text.substr(0, longest) + "...";
}

bool is_whole(const Json& value) { return value.is_number() && std::fmod(value.get<double>(), 1) == 0; }

void refuse_lfs_pointer(const std::filesystem::path& file, std::string_view beginning) {
  if (beginning.starts_with("version https://git-lfs")) {
    throw InputError(fmt::format("{}: a Git LFS pointer, not the file itself; run `git lfs pull`", file.string()));
  }
}

Json read_object(const std::filesystem::path& file) {
  constexpr Bytes limit = Bytes{32} << 20;
  Json object = read_json(file, limit);
  if (!object.is_object()) throw InputError(fmt::format("{}: expected a JSON object", file.string()));
  return object;
}

const Json* Fields::find(const std::string& key) const {
  const auto found = object_->find(key);
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

Fields Fields::object(const std::string& key) const {
  static const Json empty = Json::object();
  const Json* value = find(key);
  if (value != nullptr && !value->is_object()) refuse(key, "expected an object");
  return {value == nullptr ? empty : *value, place_ + key + "."};
}

std::vector<Fields> Fields::entries(const std::string& key) const {
  const Fields holder = object(key);
  std::vector<Fields> entries;
  for (const auto& [name, entry] : holder.all().items()) {
    if (entry.is_object()) entries.push_back(holder.object(name));
  }
  return entries;
}

int Fields::size(const std::string& key, int most, std::optional<int> fallback) const {
  const Json* value = find(key);
  if (value == nullptr && fallback) return *fallback;
  if (value == nullptr || !is_whole(*value) || *value < 1 || value->get<double>() > most) {
    refuse(key, fmt::format("expected a whole number from 1 to {}", most));
  }
  return value->get<int>();
}

double Fields::positive(const std::string& key, std::optional<double> fallback) const {
  const Json* value = find(key);
  if (value == nullptr && fallback) return *fallback;
  if (value == nullptr || !value->is_number() || value->get<double>() <= 0) refuse(key, "expected a positive number");
  return value->get<double>();
}

bool Fields::flag(const std::string& key, bool fallback) const {
  const Json* value = find(key);
  if (value == nullptr) return fallback;
  if (!value->is_boolean()) refuse(key, "expected true or false");
  return value->get<bool>();
}

std::string Fields::text(const std::string& key, std::optional<std::string> fallback) const {
  const Json* value = find(key);
  if (value == nullptr && fallback) return *std::move(fallback);
  if (value == nullptr || !value->is_string()) refuse(key, "expected a string");
  return value->get<std::string>();
}

void Fields::refuse(const std::string& key, std::string_view cause) const {
  const Json* value = find(key);
  throw InputError(fmt::format("{}{} is {}: {}", place_, key, value == nullptr ? "missing" : excerpt(*value), cause));
}

}  // namespace serve::detail
