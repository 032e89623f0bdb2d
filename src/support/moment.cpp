#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/core/moment.hpp>

namespace serve::detail {

void break_rule(const std::string& policy, const Moment& moment, const std::string& rule) {
  throw PolicyError(fmt::format("{}, in step {}: {}", policy, moment.step, rule));
}

}  // namespace serve::detail
