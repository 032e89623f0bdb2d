// Policies' parameters, and the names that they go under.

#include <cctype>
#include <cstdlib>
#include <memory>

#include <cxxabi.h>
#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/core/parameters.hpp>
#include <serve/policy/wiring.hpp>

#include "src/support/flags.hpp"
#include "src/support/words.hpp"

namespace serve {
namespace {

std::size_t choose(const std::vector<std::string>& choices, const std::string& text) {
  const std::optional<bool> truth = detail::parse_truth(text);
  if (truth && choices == std::vector<std::string>{"false", "true"}) return *truth ? 1 : 0;
  const auto found = std::ranges::find(choices, detail::canonical_name(text), detail::canonical_name);
  if (found == choices.end()) throw InputError(detail::unknown_name("value", text, choices));
  return found - choices.begin();
}

}  // namespace

std::string Parameter::value() const {
  if (text_ != nullptr) return *text_;
  if (!choices_.empty()) return choices_.at(static_cast<std::size_t>(read_()));
  if (single_) return fmt::format("{}", static_cast<float>(read_()));
  return whole_ ? fmt::format("{:.0f}", read_()) : fmt::format("{}", read_());
}

void Parameter::set(const std::string& text) const try {
  if (text_ != nullptr) {
    *text_ = text;
  } else if (!choices_.empty()) {
    write_(static_cast<double>(choose(choices_, text)));
  } else {
    write_(whole_ ? static_cast<double>(detail::to_whole(text, {low_, high_})) : detail::to_real(text, {low_, high_}));
  }
} catch (const InputError& error) {
  throw InputError(key_ + ": " + error.what());
}

Parameter& Parameters::open(const std::string& name, std::string help) {
  const std::string key = policy_ + "." + name;
  if (std::ranges::count(parameters_, key, &Parameter::key) > 0) {
    throw PolicyError(fmt::format("{} declares the parameter '{}' twice", policy_, name));
  }
  Parameter& parameter = parameters_.emplace_back();
  parameter.key_ = key;
  parameter.help_ = std::move(help);
  return parameter;
}

void Parameters::set(const std::string& key, const std::string& text) const {
  const std::string wanted = detail::canonical_name(key);
  std::vector<std::string> keys;
  std::vector<const Parameter*> matches;
  for (const Parameter& parameter : parameters_) {
    keys.push_back(parameter.key());
    const std::string candidate = detail::canonical_name(parameter.key());
    if (candidate == wanted || candidate.ends_with("." + wanted)) matches.push_back(&parameter);
  }
  if (keys.empty()) throw InputError(fmt::format("unknown parameter '{}'; the chosen policies have none", key));
  const std::string owner = wanted.substr(0, wanted.find('.'));
  const auto is_owners = [&](const std::string& one) { return detail::canonical_name(one).starts_with(owner + "."); };
  if (matches.empty() && owner != wanted && std::ranges::none_of(keys, is_owners) &&
      !detail::is_near_any(wanted, keys)) {
    throw InputError(
        fmt::format("unknown parameter '{}'; no chosen policy that has parameters is called {}", key, owner));
  }
  if (matches.empty()) throw InputError(detail::unknown_name("parameter", key, keys));
  if (matches.size() > 1) {
    throw InputError(fmt::format("the parameter '{}' could be {} or {}", key, matches[0]->key(), matches[1]->key()));
  }
  matches.front()->set(text);
}

}  // namespace serve

namespace serve::detail {

namespace {

std::string demangled_name(const std::type_info& type) {
  const std::unique_ptr<char, void (*)(void*)> demangled(abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr),
                                                         std::free);
  return demangled ? demangled.get() : type.name();
}

}  // namespace

bool is_shipped(const std::type_info& type) { return demangled_name(type).starts_with("serve::"); }

std::string policy_name(const std::type_info& type) {
  const std::string whole = demangled_name(type);
  std::string_view camel = whole;
  camel = camel.substr(0, camel.find('<'));
  camel.remove_prefix(camel.rfind(':') + 1);  // npos + 1 is 0

  std::string name;
  for (const unsigned char letter : camel) {
    if (std::isupper(letter) != 0 && !name.empty()) name += '-';
    name += static_cast<char>(std::tolower(letter));
  }
  return name;
}

}  // namespace serve::detail
