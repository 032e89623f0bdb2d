// Reads [settings] and [sweep].

#include <algorithm>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <serve/model/model.hpp>
#include <serve/sim/profile.hpp>

#include "src/support/words.hpp"
#include "tools/study/plan/manifest_reader.hpp"

namespace serve::detail::studies {
namespace {

std::vector<std::string> written_texts(const toml::node& node, const std::string& key) {
  std::vector<std::string> texts;
  for (const toml::node* element : elements_of(&node)) {
    texts.push_back(scalar_text(*element, key));
  }
  return texts;
}

/// A file is looked for beside the manifest, so that a study means the same from any working folder.
void resolve_path(Setting& setting, const StudyFolder& folder) {
  if (folder.shipped || setting.texts.size() != 1) return;
  std::string& text = setting.texts.front();
  const std::string& key = setting.key;
  if (key.ends_with("model") && std::ranges::count(built_in_models(), text) > 0) return;
  if (key == "device" && std::ranges::count(profile_names(), canonical_name(text)) > 0) return;
  std::error_code ignored;
  const std::filesystem::path path = folder.path / text;
  const bool takes_folder = key == "model" || key == "quality.baseline-model" || key == "trace-tokenizer";
  const bool takes_file = takes_folder || key == "device" || key == "trace" || key == "quality.text" ||
                          key == "acceptance-from" || key == "replay-steps" || setting.is_parameter();
  if ((takes_file && is_regular_file(path, ignored)) || (takes_folder && is_directory(path, ignored))) {
    text = absolute(path).lexically_normal();
  }
}

Setting read_setting(const std::string& key, const toml::node& node, const StudyFolder& folder) {
  Setting setting = make_setting(key, written_texts(node, key), origin_of(node));
  resolve_path(setting, folder);
  return setting;
}

void add_setting(Settings& settings, const Setting& setting) {
  if (!settings.emplace(setting.key, setting).second) setting.origin.refuse(setting.key + " is given twice");
}

Choice read_value(const std::string& key, const toml::node& node, const StudyFolder& folder) {
  const Setting setting = read_setting(key, node, folder);
  Choice choice{.value = value_from(setting.text()),
                .label = fmt::format("{}", fmt::join(written_texts(node, key), " ")),
                .settings = {{setting.key, setting}}};
  if (!number_in(choice.value)) choice.value = choice.label;
  return choice;
}

/// Settings that go together, under a `name`: by default their values.
Choice read_case(const Section& section, const StudyFolder& folder) {
  Choice choice;
  std::vector<std::string> values;
  for (const auto& [key, node] : section.leaves()) {
    if (node == section.find("name")) continue;
    add_setting(choice.settings, read_setting(key, *node, folder));
    std::ranges::copy(written_texts(*node, key), std::back_inserter(values));
  }
  const toml::node* name = section.find("name");
  choice.label = name != nullptr ? scalar_text(*name, "name") : fmt::format("{}", fmt::join(values, ", "));
  if (choice.label.empty()) section.origin().refuse("a case needs a name or a setting");
  choice.value = name != nullptr && name->is_number() ? value_from(choice.label) : choice.label;
  return choice;
}

Axis read_axis(const std::string& key, const toml::node& node, const StudyFolder& folder) {
  Axis axis{.name = canonical_name(key), .of_cases = node.is_array_of_tables()};
  static const std::set<std::string> reserved{"part",    "run",       "failure",  "failed",
                                              "caveats", "simulated", "capacity", "meets"};
  if (axis.of_cases && (!flag_named(key).empty() || reserved.contains(axis.name))) {
    fail_at(node, fmt::format("{} is a column already, so give this list of cases another name", key));
  }
  std::set<std::string> seen;
  for (const toml::node* element : elements_of(&node)) {
    Choice choice = axis.of_cases ? read_case(Section(element, key), folder) : read_value(key, *element, folder);
    if (!seen.insert(canonical_name(text_of(choice.value))).second) {
      fail_at(*element, fmt::format("{} has {} twice", key, choice.label));
    }
    if (choice.settings.contains("seed")) fail_at(*element, "seeds are not swept: write seeds = 5 above [sweep]");
    if (!axis.of_cases) axis.name = choice.settings.begin()->first;
    axis.choices.push_back(std::move(choice));
  }
  if (axis.choices.empty()) fail_at(node, fmt::format("{} has no values", key));
  return axis;
}

}  // namespace

Settings read_settings(const Section& section, const StudyFolder& folder) {
  Settings settings;
  for (const auto& [key, node] : section.leaves()) {
    if (canonical_name(key) == "seeds") fail_at(*node, "seeds goes above [settings]");
    add_setting(settings, read_setting(key, *node, folder));
  }
  return settings;
}

std::vector<Axis> read_sweep(const Section& section, const StudyFolder& folder) {
  std::vector<Axis> axes;
  std::map<std::string, std::size_t> axis_of_setting;
  for (const auto& [key, node] : section.leaves()) {
    if (canonical_name(key) == "seeds") fail_at(*node, "seeds goes above [sweep]");
    axes.push_back(read_axis(key, *node, folder));
    for (const Choice& choice : axes.back().choices) {
      for (const auto& [name, setting] : choice.settings) {
        const std::size_t owner = axis_of_setting.try_emplace(name, axes.size() - 1).first->second;
        if (owner + 1 == axes.size()) continue;
        setting.origin.refuse(fmt::format("{} is swept already, under {}", name, axes[owner].name));
      }
    }
  }
  return axes;
}

}  // namespace serve::detail::studies
