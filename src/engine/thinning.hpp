#pragma once
// One thinning of one sequence: shows the policy each layer that is over its budget, and checks what it keeps.

#include <functional>

#include <serve/engine/backend.hpp>
#include <serve/memory/layout.hpp>

#include "src/engine/signal_log.hpp"

namespace serve::detail {

/// What Head and Selection are views of.
class Thinning {
 public:
  const RetentionPlan& plan;
  const Moment& moment;
  const Occupant& sequence;
  std::uint64_t seed;
  RetentionRecord& record;  ///< With its positions listed.
  const KvEditor& kv;
  Survivors survivors;

  /// Fills `survivors`.
  void choose(const std::function<void(Selection&)>& select);
  [[noreturn]] void break_rule(const std::string& rule) const { detail::break_rule(plan.policy(), moment, rule); }
  void require_signal(bool declared, const char* name) const;

 private:
  /// By how many tokens a layer's survivors exceed its budget.
  Tokens excess(int layer) const;
};

}  // namespace serve::detail
