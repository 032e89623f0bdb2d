#pragma once
// A table of named settings. The command line, a study's manifest and a result's provenance all go through the same
// table, so a flag that is added once works in all three.

#include <concepts>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <vector>

namespace serve::detail {

/// What the other settings have to be for anything to read a flag.
struct Condition {
  std::function<bool()> holds;
  std::string otherwise;  ///< Follows the flag's name in a refusal, as in "needs --trace".
};

struct Flag {
  enum class Kind {
    value,
    toggle,  ///< `--name` and `--no-name`, set as "true" and "false".
    list,    ///< May be given several times, or with several words; each is one call of `set`.
  };

  std::string name;  ///< Without the dashes. One in capitals is a positional argument.
  std::string placeholder;
  std::string help;
  Kind kind = Kind::value;
  /// Throws InputError with the cause; Flags::set puts the flag's name before it.
  std::function<void(const std::string&)> set;
  /// Texts that would set the flag to its present value: none if it is unset, and several only for a list.
  std::function<std::vector<std::string>()> get;
  std::vector<std::string> aliases;
  std::string group;  ///< Its heading in the help.
  std::vector<Condition> conditions;
  std::vector<std::string> defaults;  ///< What `get` gave when it was added.

  Flag& only_if(Condition condition) {
    conditions.push_back(std::move(condition));
    return *this;
  }
  /// Why nothing reads it, with the other settings as they are now; empty if something does.
  std::string why_unread() const;
};

/// The least and greatest lawful values, both included.
struct Bounds {
  double low = 0;
  double high = std::numeric_limits<double>::infinity();
};

/// These throw InputError with the cause. A whole number may be written as 2048, 2048.0 or 1e6.
std::int64_t to_whole(const std::string& text, Bounds bounds);
double to_real(const std::string& text, Bounds bounds);
std::string to_text(double value);

class Flags {
 public:
  /// Later flags stand under this heading, and are read only if the conditions hold.
  void begin_group(std::string heading, std::vector<Condition> conditions = {}) {
    group_ = std::move(heading);
    conditions_ = std::move(conditions);
  }

  Flag& add(Flag flag);
  Flag& add(std::string name, std::string& value, std::string placeholder, std::string help);
  Flag& add(std::string name, std::vector<std::string>& values, std::string placeholder, std::string help);
  Flag& toggle(std::string name, bool& value, std::string help);

  template <class Number>
    requires std::is_arithmetic_v<Number>
  Flag& add(const std::string& name, Number& value, Bounds bounds, const std::string& help) {
    return add({.name = name,
                .placeholder = std::integral<Number> ? "N" : "X",
                .help = help,
                .set = [&value, bounds](const std::string& text) { value = parse<Number>(text, bounds); },
                .get = [&value] { return spell(value); }});
  }

  template <class Number>
  Flag& add(const std::string& name, std::optional<Number>& value, Bounds bounds, const std::string& help) {
    return add({.name = name,
                .placeholder = std::integral<Number> ? "N" : "X",
                .help = help,
                .set = [&value, bounds](const std::string& text) { value = parse<Number>(text, bounds); },
                .get = [&value] { return value ? spell(*value) : std::vector<std::string>{}; }});
  }

  /// `_` may stand for `-` in the name. Throws InputError, with the nearest name if there is no such flag.
  const Flag& find(const std::string& name) const;
  void set(const std::string& name, const std::string& text) const;
  /// Throws InputError for a flag that has been changed from its default, and that nothing reads.
  void refuse_unread() const;
  const std::vector<Flag>& all() const { return flags_; }

 private:
  template <class Number>
  static Number parse(const std::string& text, Bounds bounds) {
    if constexpr (std::integral<Number>) {
      bounds.high = std::min(bounds.high, static_cast<double>(std::numeric_limits<Number>::max()));
      return static_cast<Number>(to_whole(text, bounds));
    } else {
      return static_cast<Number>(to_real(text, bounds));
    }
  }

  template <class Number>
  static std::vector<std::string> spell(Number value) {
    return {std::integral<Number> ? std::to_string(value) : to_text(static_cast<double>(value))};
  }

  std::string group_;
  std::vector<Condition> conditions_;
  std::vector<Flag> flags_;
};

}  // namespace serve::detail
