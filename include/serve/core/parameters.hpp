#pragma once
// Numbers that go into a policy, and numbers that come out of it.

#include <algorithm>
#include <concepts>
#include <functional>
#include <limits>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <serve/core/types.hpp>

namespace serve {

/// One run-time setting of a policy, bound to the member that holds it.
class Parameter {
 public:
  /// Values outside these limits are refused.
  Parameter& at_least(double low) { return between(low, high_); }
  Parameter& between(double low, double high) {
    low_ = low;
    high_ = high;
    return *this;
  }

  const std::string& key() const { return key_; }  ///< `policy.name`, as `--set` takes it.
  const std::string& help() const { return help_; }
  const std::vector<std::string>& choices() const { return choices_; }
  std::string value() const;
  /// Throws InputError if `text` is not a lawful value.
  void set(const std::string& text) const;

 private:
  friend class Parameters;

  std::string key_;
  std::string help_;
  std::vector<std::string> choices_;  ///< If there are any, the number is an index into them.
  std::string* text_ = nullptr;       ///< Set in place of the two functions for a parameter that is text.
  std::function<double()> read_;
  std::function<void(double)> write_;
  bool whole_ = false;
  bool single_ = false;  ///< It is a float, and is shown with a float's digits.
  double low_ = -std::numeric_limits<double>::infinity();
  double high_ = std::numeric_limits<double>::infinity();
};

/// What a policy's `declare` fills in. The value that a member has at that moment is its default.
class Parameters {
 public:
  template <class Number>
    requires std::is_arithmetic_v<Number>
  Parameter& add(const std::string& name, Number& value, std::string help) {
    Parameter& parameter = open(name, std::move(help));
    parameter.read_ = [&value] { return static_cast<double>(value); };
    parameter.write_ = [&value](double given) { value = static_cast<Number>(given); };
    parameter.single_ = std::same_as<Number, float>;
    if constexpr (std::same_as<Number, bool>) {
      parameter.choices_ = {"false", "true"};
    } else if constexpr (std::integral<Number>) {
      parameter.whole_ = true;
      parameter.low_ = std::max(-0x1p62, static_cast<double>(std::numeric_limits<Number>::lowest()));
      parameter.high_ = std::min(0x1p62, static_cast<double>(std::numeric_limits<Number>::max()));
    }
    return parameter;
  }

  /// A choice: `choices` names the enumerators, in order.
  template <class Enum>
    requires std::is_enum_v<Enum>
  void add(const std::string& name, Enum& value, std::vector<std::string> choices, std::string help) {
    Parameter& parameter = open(name, std::move(help));
    parameter.read_ = [&value] { return static_cast<double>(number(value)); };
    parameter.write_ = [&value](double index) { value = static_cast<Enum>(static_cast<int>(index)); };
    parameter.choices_ = std::move(choices);
  }

  void add(const std::string& name, std::string& text, std::string help) { open(name, std::move(help)).text_ = &text; }

  /// Later parameters belong to this policy.
  void begin_policy(std::string name) { policy_ = std::move(name); }
  /// Throws InputError, with the nearest key, if there is no such parameter. A name alone will do if it is unique.
  void set(const std::string& key, const std::string& text) const;
  const std::vector<Parameter>& all() const { return parameters_; }

 private:
  Parameter& open(const std::string& name, std::string help);

  std::string policy_;
  std::vector<Parameter> parameters_;
};

/// What a policy's `measure` fills in: members that the engine reads, and that reach the result.
class Measurements {
 public:
  struct Gauge {
    std::string key;  ///< `policy.name`
    bool series = false;
    std::function<double()> read;
  };

  /// Read once, at the end of a run.
  template <class Number>
  void counter(const std::string& name, const Number& value) {
    gauges_.push_back({policy_ + "." + name, false, [&value] { return static_cast<double>(value); }});
  }

  /// Read after every step; each change is kept with its time.
  template <class Number>
  void series(const std::string& name, const Number& value) {
    counter(name, value);
    gauges_.back().series = true;
  }

  /// A temporary would be gone when it is read.
  template <class Number>
  void counter(const std::string&, const Number&&) = delete;
  template <class Number>
  void series(const std::string&, const Number&&) = delete;

  void begin_policy(std::string name) { policy_ = std::move(name); }
  const std::vector<Gauge>& all() const { return gauges_; }

 private:
  std::string policy_;
  std::vector<Gauge> gauges_;
};

}  // namespace serve
