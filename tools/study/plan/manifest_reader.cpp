// Reads a manifest's sections: any one's keys, the settings, the sweep and the figures.

#include "tools/study/plan/manifest_reader.hpp"

#include <algorithm>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <serve/model/model.hpp>
#include <serve/sim/profile.hpp>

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
  const bool takes_profile = key == "device" || key == "runtime";
  if (takes_profile && is_shipped_profile(text)) return;
  std::error_code ignored;
  const std::filesystem::path path = folder.path / text;
  const bool takes_folder =
      key.ends_with("model") || key == "trace-tokenizer" || key == "trace" || key == "disk-folder";
  const bool takes_file = takes_folder || takes_profile || key == "quality.text" || key == "acceptance-from" ||
                          key == "replay-steps" || setting.is_parameter();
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
  // Any other flag's name is free, and the cases' names then take its column: a new flag must break no study.
  static const std::set<std::string> reserved{"part",      "run",         "failure",     "failed", "caveats",
                                              "simulated", "capacity",    "meets",       "model",  "backend",
                                              "seed",      "num-prompts", "request-rate"};
  if (axis.of_cases && reserved.contains(axis.name)) {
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

namespace {

constexpr std::size_t max_panels = 26;  // Each has a letter.

std::vector<std::string> plot_keys() {
  return {"x",       "y",       "series",  "where",   "rows", "kind",    "log",
          "x-label", "y-label", "x-range", "y-range", "wide", "diagonal"};
}

/// The place among `words` of the node's text.
std::size_t read_word(const toml::node& node, const std::string& key, const std::vector<std::string>& words) {
  const std::string text = toml_string(node, key);
  const auto word = std::ranges::find(words, column_name(text));
  if (word == words.end()) fail_at(node, unknown_name(key, text, words));
  return word - words.begin();
}

void read_range(const Section& section, const char* key, bool log, std::optional<AxisRange>& range) {
  if (const toml::node* node = section.find(key)) {
    constexpr Bounds finite{-1e100, 1e100};
    const std::vector<const toml::node*> ends = elements_of(node);
    if (ends.size() != 2) fail_at(*node, fmt::format("{} is two numbers, as in [0, 100]", key));
    range = {toml_real(*ends[0], key, finite), toml_real(*ends[1], key, finite)};
    const double least_span = 1e-6 * std::max({std::abs(range->low), std::abs(range->high), 1e-94});
    if (range->high - range->low < least_span)
      fail_at(*node, fmt::format("{} has to rise from its first number to its second", key));
  }
  if (log && range && range->low < 1e-100)
    section.origin().refuse(fmt::format("on a logarithmic axis, {} starts above 0", key));
}

/// Everything but y, over what `plot` has from its figure.
PlotSpec read_plot(const Section& section, PlotSpec plot) {
  plot.origin = section.origin();
  if (const toml::node* x = section.find("x")) plot.x = read_formula(*x, "x");
  if (const toml::node* rows = section.find("rows"))
    plot.rows = detail_names()[read_word(*rows, "rows", detail_names())];
  if (const toml::node* kind = section.find("kind")) {
    plot.kind = static_cast<PlotKind>(read_word(*kind, "kind", {"lines", "points", "bars", "stacked", "cdf"}));
  }
  if (const toml::node* log = section.find("log")) {
    const std::size_t bits = read_word(*log, "log", {"none", "x", "y", "xy"});
    plot.log_x = (bits & 1) != 0;
    plot.log_y = (bits & 2) != 0;
  }
  section.read("series", plot.series);
  section.read("where", plot.where);
  section.read("x-label", plot.x_label);
  section.read("y-label", plot.y_label);
  section.read("wide", plot.wide);
  section.read("diagonal", plot.diagonal);
  read_range(section, "x-range", plot.log_x, plot.x_range);
  read_range(section, "y-range", plot.log_y, plot.y_range);
  return plot;
}

/// A panel for each y of the section.
void add_panels(FigureSpec& figure, PlotSpec plot, const Section& section) {
  if (plot.kind == PlotKind::cdf) {
    if (const toml::node* y = section.find("y")) fail_at(*y, "a cdf has no y: its quantity is x");
    if (!plot.x) plot.origin.refuse("a cdf needs the key x, which is its quantity");
    return figure.panels.push_back(plot);
  }
  for (const toml::node* y : elements_of(&section.require("y"))) {
    if (y->is_table()) {
      plot.y = Section(y, "y").formulas();
    } else {
      plot.y = {{"", read_formula(*y, "y")}};
    }
    if (plot.y.empty()) fail_at(*y, "y is empty");
    if (plot.kind == PlotKind::stacked && plot.log_y) fail_at(*y, "a stack cannot have a logarithmic y axis");
    figure.panels.push_back(plot);
  }
}

}  // namespace

FigureSpec read_figure(const Section& section, const std::string& stem, std::size_t number) {
  std::vector<std::string> keys = plot_keys();
  keys.insert(keys.end(), {"name", "caption", "panel"});
  section.allow(keys);
  FigureSpec figure;
  section.read("caption", figure.caption);
  const PlotSpec shared = read_plot(section, {});
  if (section.find("panel") == nullptr) add_panels(figure, shared, section);
  for (const toml::node* node : elements_of(section.find("panel"))) {
    const Section panel(node, "panel");
    panel.allow(plot_keys());
    const PlotSpec plot = read_plot(panel, shared);
    const bool inherits_y = panel.find("y") == nullptr && section.find("y") != nullptr && plot.kind != PlotKind::cdf;
    add_panels(figure, plot, inherits_y ? section : panel);
  }
  if (figure.panels.empty() || figure.panels.size() > max_panels) {
    section.origin().refuse(fmt::format("a figure has 1 to {} panels", max_panels));
  }

  std::string name = fmt::format("{}-{}", stem, number);
  section.read_name(name);
  char letter = 'a';
  for (PlotSpec& panel : figure.panels) {
    panel.name = figure.panels.size() == 1 ? name : fmt::format("{}-{}", name, letter++);
  }
  return figure;
}

}  // namespace serve::detail::studies
