// Reads a [[figure]].

#include <algorithm>

#include <fmt/format.h>

#include "src/support/words.hpp"
#include "tools/study/plan/manifest_reader.hpp"

namespace serve::detail::studies {
namespace {

constexpr std::size_t max_panels = 26;  // Each has a letter.

std::vector<std::string> plot_keys() {
  return {"x", "y", "series", "where", "rows", "kind", "log", "x-label", "y-label", "wide"};
}

/// The place among `words` of the node's text.
std::size_t read_word(const toml::node& node, const std::string& key, const std::vector<std::string>& words) {
  const std::string text = toml_string(node, key);
  const auto word = std::ranges::find(words, column_name(text));
  if (word == words.end()) fail_at(node, unknown_name(key, text, words));
  return word - words.begin();
}

/// Everything but y, over what `plot` has from its figure.
PlotSpec read_plot(const Section& section, PlotSpec plot) {
  plot.origin = section.origin();
  if (const toml::node* x = section.find("x")) plot.x = read_formula(*x, "x");
  if (const toml::node* rows = section.find("rows"))
    plot.rows = detail_names()[read_word(*rows, "rows", detail_names())];
  if (const toml::node* kind = section.find("kind")) {
    plot.kind = static_cast<PlotKind>(read_word(*kind, "kind", {"lines", "points", "bars", "stacked"}));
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
  return plot;
}

/// A panel for each y.
void add_panels(FigureSpec& figure, PlotSpec plot, const toml::node& all_y) {
  for (const toml::node* y : elements_of(&all_y)) {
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
  if (section.find("panel") == nullptr) add_panels(figure, shared, section.require("y"));
  for (const toml::node* node : elements_of(section.find("panel"))) {
    const Section panel(node, "panel");
    panel.allow(plot_keys());
    const bool inherits_y = panel.find("y") == nullptr && section.find("y") != nullptr;
    add_panels(figure, read_plot(panel, shared), (inherits_y ? section : panel).require("y"));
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
