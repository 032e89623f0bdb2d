#include "tools/study/plan/manifest_reader.hpp"

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "src/support/words.hpp"

namespace serve::detail::studies {

Origin origin_of(const toml::node& node) {
  const toml::source_region& source = node.source();
  return {source.path ? *source.path : "manifest", static_cast<int>(source.begin.line)};
}

std::vector<const toml::node*> elements_of(const toml::node* node) {
  if (node == nullptr) return {};
  if (!node->is_array()) return {node};
  std::vector<const toml::node*> elements;
  for (const toml::node& element : *node->as_array()) {
    elements.push_back(&element);
  }
  return elements;
}

std::string scalar_text(const toml::node& node, const std::string& key) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* whole = node.as_integer()) return std::to_string(whole->get());
  if (const auto* real = node.as_floating_point()) return to_text(real->get());
  if (const auto* truth = node.as_boolean()) return truth->get() ? "true" : "false";
  fail_at(node, fmt::format("{} must be text, a number, true or false", key));
}

Formula read_formula(const toml::node& node, const std::string& key) {
  return {scalar_text(node, key), origin_of(node)};
}

Section::Section(const toml::node* node, const std::string& name) : name_(name) {
  if (node == nullptr) return;
  origin_ = origin_of(*node);
  for (const auto& [key, value] : toml_table(*node, name)) {
    entries_.emplace_back(key.str(), &value);
  }
  std::ranges::stable_sort(entries_, [](const Entry& left, const Entry& right) {
    return left.second->source().begin < right.second->source().begin;
  });
  std::set<std::string> seen;
  for (const auto& [key, value] : entries_) {
    if (!seen.insert(canonical_name(key)).second) fail_at(*value, fmt::format("{} is given twice", key));
  }
}

std::vector<Section::Entry> Section::leaves() const {
  std::vector<Entry> leaves;
  for (const auto& [key, value] : entries_) {
    if (!value->is_table()) {
      leaves.emplace_back(key, value);
      continue;
    }
    for (const auto& [inner_key, leaf] : Section(value, key).leaves()) {
      leaves.emplace_back(fmt::format("{}.{}", key, inner_key), leaf);
    }
  }
  return leaves;
}

void Section::allow(const std::vector<std::string>& keys) const {
  for (const auto& [key, value] : entries_) {
    if (std::ranges::count(keys, canonical_name(key)) > 0) continue;
    if (!flag_named(key).empty() && std::ranges::count(keys, "sweep") > 0) {
      fail_at(*value, fmt::format("{} goes under [settings] or [sweep]", key));
    }
    fail_at(*value, unknown_name("key", key, keys));
  }
}

const toml::node* Section::find(const std::string& key) const {
  const auto entry = std::ranges::find(entries_, key, [](const Entry& each) { return canonical_name(each.first); });
  return entry == entries_.end() ? nullptr : entry->second;
}

const toml::node& Section::require(const std::string& key) const {
  const toml::node* node = find(key);
  if (node == nullptr) origin_.refuse(fmt::format("[{}] needs the key {}", name_, key));
  return *node;
}

void Section::read(const std::string& key, std::string& value) const {
  if (const toml::node* node = find(key)) value = toml_string(*node, key);
}

void Section::read(const std::string& key, bool& value) const {
  if (const toml::node* node = find(key)) value = toml_truth(*node, key);
}

void Section::read(const std::string& key, double& value, Bounds bounds) const {
  if (const toml::node* node = find(key)) value = toml_real(*node, key, bounds);
}

void Section::read(const std::string& key, Formula& value) const {
  if (const toml::node* node = find(key)) value = read_formula(*node, key);
}

void Section::read(const std::string& key, Prose& value) const {
  if (const toml::node* node = find(key)) value = Prose(toml_string(*node, key), start_of_text(*node));
}

void Section::read(const std::string& key, std::optional<std::vector<Formula>>& value) const {
  if (find(key) == nullptr) return;
  value.emplace();
  for (const toml::node* element : elements_of(find(key))) {
    value->push_back(read_formula(*element, key));
  }
}

void Section::read_name(std::string& name) const {
  constexpr std::size_t longest = 64;
  const toml::node* node = find("name");
  if (node == nullptr) return;
  name = canonical_name(scalar_text(*node, "name"));
  if (name.empty() || name.size() > longest || name.front() == '-' ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") != std::string::npos) {
    fail_at(*node,
            fmt::format("a name is 1 to {} letters, digits and hyphens, since files are named after it", longest));
  }
}

std::vector<NamedFormula> Section::formulas() const {
  std::vector<NamedFormula> formulas;
  for (const auto& [key, value] : leaves()) {
    formulas.push_back({key, read_formula(*value, key)});
  }
  return formulas;
}

Origin start_of_text(const toml::node& node) {
  // Counted from the end, because TOML drops a line break that follows the opening quotes.
  Origin origin = origin_of(node);
  const auto breaks = std::ranges::count(node.value_or(std::string_view{}), '\n');
  origin.line = std::max(origin.line, static_cast<int>(node.source().end.line - breaks));
  return origin;
}

}  // namespace serve::detail::studies
