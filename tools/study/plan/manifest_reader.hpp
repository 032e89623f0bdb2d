#pragma once
// What the readers of a manifest's sections share.

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "src/support/toml.hpp"
#include "tools/study/plan/manifest.hpp"

namespace serve::detail::studies {

Origin origin_of(const toml::node& node);
/// Of the first character of a string, which may span lines.
Origin start_of_text(const toml::node& node);

/// An array's elements, or else the node alone: where a list is expected, one thing needs no brackets.
std::vector<const toml::node*> elements_of(const toml::node* node);

/// A string, number or truth as the text of a flag.
std::string scalar_text(const toml::node& node, const std::string& key);

/// A formula in quotes, or a bare number or truth.
Formula read_formula(const toml::node& node, const std::string& key);

/// A TOML table with its keys in the order of the file. Letter case, and `_` for `-`, do not matter in a key.
class Section {
 public:
  using Entry = std::pair<std::string, const toml::node*>;

  /// A null node is an empty section.
  Section(const toml::node* node, const std::string& name);

  const std::vector<Entry>& entries() const { return entries_; }
  /// The same, with those of nested tables under dotted keys.
  std::vector<Entry> leaves() const;
  const Origin& origin() const { return origin_; }

  /// Refuses any other key, and suggests the nearest.
  void allow(const std::vector<std::string>& keys) const;
  const toml::node* find(const std::string& key) const;
  const toml::node& require(const std::string& key) const;

  // These leave `value` alone if the key is absent.
  void read(const std::string& key, std::string& value) const;
  void read(const std::string& key, bool& value) const;
  void read(const std::string& key, double& value, Bounds bounds) const;
  void read(const std::string& key, Formula& value) const;
  void read(const std::string& key, Prose& value) const;
  void read(const std::string& key, std::optional<std::vector<Formula>>& value) const;
  /// Of letters, digits and hyphens, since it becomes part of a file's name.
  void read_name(std::string& name) const;

  /// Every entry as a formula under its key.
  std::vector<NamedFormula> formulas() const;

 private:
  std::string name_;
  Origin origin_;
  std::vector<Entry> entries_;
};

/// Where a manifest lies, for the files that it names.
struct StudyFolder {
  std::filesystem::path path;
  bool shipped = false;  ///< It is built into the program.

  std::string read(const std::string& file) const;
};

Settings read_settings(const Section& section, const StudyFolder& folder);
std::vector<Axis> read_sweep(const Section& section, const StudyFolder& folder);
/// `stem` begins the names of its panels' files.
FigureSpec read_figure(const Section& section, const std::string& stem, std::size_t number);

}  // namespace serve::detail::studies
