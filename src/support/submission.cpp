#include <algorithm>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/core/submission.hpp>

#include "src/support/words.hpp"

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

const Attributes::Entry* Attributes::find(std::string_view name) const {
  const auto entry = std::ranges::find(entries_, name, &Entry::name);
  if (entry == entries_.end()) return nullptr;
  if (entry->is_hindsight && witness_) *witness_ = true;
  return &*entry;
}

}  // namespace serve
