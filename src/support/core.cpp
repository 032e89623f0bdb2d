// The few functions of serve/core/ that are not inline.

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/core/kernel_profile.hpp>
#include <serve/core/moment.hpp>
#include <serve/core/request.hpp>
#include <serve/core/step_cost.hpp>
#include <serve/core/submission.hpp>
#include <serve/core/tiers.hpp>
#include <serve/core/version.hpp>

#include "src/support/words.hpp"

namespace serve {

std::string_view version() { return SERVE_VERSION; }

const char* name_of(Obstacle obstacle) {
  constexpr std::array names{"none", "token_budget", "sequence_cap", "memory", "scheduler", "step_running", "copy"};
  return names.at(number(obstacle));
}

const char* name_of(Ending ending) {
  constexpr std::array names{"length", "stop", "cancelled", "refused", "handed_over"};
  return names.at(number(ending));
}

const char* name_of(Cause cause) {
  constexpr std::array names{"weights", "arithmetic", "kv",          "attention", "state",
                             "host",    "quirks",     "collectives", "copies"};
  static_assert(names.size() == cause_count);
  return names.at(number(cause));
}

const char* name_of(Tier tier) { return std::array{"device", "host", "disk"}.at(number(tier)); }

const char* name_of(Route route) {
  return std::array{"device_to_host", "host_to_device", "host_to_disk", "disk_to_host"}.at(number(route));
}

const char* name_of(Transfer::Purpose purpose) {
  return std::array{"offload", "load", "prefetch", "swap_out", "swap_in"}.at(number(purpose));
}

const char* name_of(KernelFamily family) {
  static constexpr std::array names{"projections", "mlp", "head", "attention", "delta_net", "rows", "sampling"};
  return names.at(number(family));
}

}  // namespace serve

namespace serve::detail {

void break_rule(const std::string& policy, const Moment& moment, const std::string& rule) {
  throw PolicyError(fmt::format("{}, in step {}: {}", policy, moment.step, rule));
}

}  // namespace serve::detail

namespace serve {

void Attributes::set(std::string name, std::string text) {
  std::erase_if(entries_, [&](const Entry& entry) { return entry.name == name; });
  const std::optional<double> number = detail::parse_number(text);
  entries_.push_back({std::move(name), std::move(text), number});
}

void Attributes::set(std::string name, double value) { set(std::move(name), fmt::format("{}", value)); }

void Attributes::mark_as_hindsight(std::string_view name) {
  const auto entry = std::ranges::find(entries_, name, &Entry::name);
  if (entry != entries_.end()) entry->is_hindsight = true;
}

void Attributes::report_to(const detail::Witness& witness) {
  if (std::ranges::any_of(entries_, &Entry::is_hindsight)) witness_ = witness;
}

double Attributes::number(std::string_view name, double otherwise) const {
  const Entry* entry = find(name);
  if (entry == nullptr || entry->text.empty()) return otherwise;
  if (!entry->number) throw InputError(fmt::format("the attribute {} is '{}', not a number", name, entry->text));
  return *entry->number;
}

std::string_view Attributes::text(std::string_view name) const {
  const Entry* entry = find(name);
  return entry == nullptr ? std::string_view{} : entry->text;
}

std::vector<std::string_view> Attributes::names() const {
  std::vector<std::string_view> all;
  all.reserve(entries_.size());
  for (const Entry& entry : entries_) {
    all.push_back(find(entry.name)->name);  // To know that one is there may be hindsight too.
  }
  return all;
}

const Attributes::Entry* Attributes::find(std::string_view name) const {
  const auto entry = std::ranges::find(entries_, name, &Entry::name);
  if (entry == entries_.end()) return nullptr;
  if (entry->is_hindsight && witness_) *witness_ = true;
  return &*entry;
}

}  // namespace serve
