#include "src/support/flags.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include <fmt/format.h>

#include <serve/core/error.hpp>

#include "src/support/words.hpp"

namespace serve::detail {

double to_real(const std::string& text, Bounds bounds) {
  const std::optional<double> value = parse_number(text);
  if (!value) throw InputError(fmt::format("'{}' is not a number", text));
  if (*value < bounds.low) throw InputError(fmt::format("{} is below the least value, {}", text, bounds.low));
  if (*value > bounds.high) throw InputError(fmt::format("{} is above the greatest value, {}", text, bounds.high));
  return *value;
}

std::int64_t to_whole(const std::string& text, Bounds bounds) {
  const double value = to_real(text, bounds);
  std::int64_t exact = 0;  // A double cannot hold every seed.
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), exact);
  if (error == std::errc{} && end == text.data() + text.size()) return exact;
  if (std::abs(value) >= 0x1p63) throw InputError(fmt::format("{} is too large", text));
  if (value != std::floor(value)) throw InputError(fmt::format("'{}' is not a whole number", text));
  return static_cast<std::int64_t>(value);
}

std::string to_text(double value) { return fmt::format("{}", value); }

std::string Flag::why_unread() const {
  const auto unmet = std::ranges::find_if(conditions, [](const Condition& condition) { return !condition.holds(); });
  return unmet == conditions.end() ? "" : fmt::format("--{} {}", name, unmet->otherwise);
}

Flag& Flags::add(Flag flag) {
  flag.group = group_;
  flag.conditions.insert(flag.conditions.begin(), conditions_.begin(), conditions_.end());
  flag.defaults = flag.get();
  return flags_.emplace_back(std::move(flag));
}

Flag& Flags::add(std::string name, std::string& value, std::string placeholder, std::string help) {
  return add({.name = std::move(name),
              .placeholder = std::move(placeholder),
              .help = std::move(help),
              .set = [&value](const std::string& text) { value = text; },
              .get = [&value] { return value.empty() ? std::vector<std::string>{} : std::vector{value}; }});
}

Flag& Flags::add(std::string name, std::vector<std::string>& values, std::string placeholder, std::string help) {
  return add({.name = std::move(name),
              .placeholder = std::move(placeholder),
              .help = std::move(help),
              .kind = Flag::Kind::list,
              .set = [&values](const std::string& text) { values.push_back(text); },
              .get = [&values] { return values; }});
}

Flag& Flags::toggle(std::string name, bool& value, std::string help) {
  const auto set = [&value](const std::string& text) {
    const std::optional<bool> truth = parse_truth(text);
    if (!truth) throw InputError(fmt::format("'{}' is neither true nor false", text));
    value = *truth;
  };
  return add(
      {.name = std::move(name), .help = std::move(help), .kind = Flag::Kind::toggle, .set = set, .get = [&value] {
         return std::vector<std::string>{value ? "true" : "false"};
       }});
}

const Flag& Flags::find(const std::string& name) const {
  const std::string wanted = canonical_name(name);
  std::vector<std::string> names;
  for (const Flag& flag : flags_) {
    if (canonical_name(flag.name) == wanted || std::ranges::count(flag.aliases, wanted) > 0) return flag;
    names.push_back(flag.name);
  }
  throw InputError(unknown_name("flag", name, names));
}

void Flags::set(const std::string& name, const std::string& text) const {
  const Flag& flag = find(name);
  try {
    flag.set(text);
  } catch (const InputError& error) {
    throw InputError(fmt::format("--{}: {}", flag.name, error.what()));
  }
}

void Flags::refuse_unread() const {
  for (const Flag& flag : flags_) {
    if (const std::string why = flag.why_unread(); !why.empty() && flag.get() != flag.defaults) throw InputError(why);
  }
}

}  // namespace serve::detail
