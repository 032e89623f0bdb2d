#include <cctype>
#include <cstdlib>
#include <memory>

#include <cxxabi.h>

#include <serve/policy/wiring.hpp>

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
