#include "tools/study/plan/manifest.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include <fmt/format.h>

#include <serve/study/workloads.hpp>

#include "src/support/files.hpp"
#include "src/support/format_versions.hpp"
#include "src/support/words.hpp"
#include "tools/study/plan/manifest_reader.hpp"

namespace serve::detail {

/// The manifests and tables in bench/studies, as NAME/FILE.
std::span<const EmbeddedFile> shipped_studies();

namespace studies {
namespace {

constexpr std::string_view manifest_file = "study.toml";

std::vector<std::int64_t> read_seeds(const toml::node& node) {
  std::vector<std::int64_t> seeds;
  if (!node.is_array()) {
    seeds.resize(toml_whole(node, "seeds", {1, max_seeds}));
    std::iota(seeds.begin(), seeds.end(), 0);
    return seeds;
  }
  if (node.as_array()->empty() || node.as_array()->size() > max_seeds) {
    fail_at(node, fmt::format("give 1 to {} seeds", max_seeds));
  }
  for (const toml::node* element : elements_of(&node)) {
    seeds.push_back(toml_whole(*element, "a seed", {}));
    if (std::ranges::count(seeds, seeds.back()) > 1) fail_at(*element, "a seed is given twice");
  }
  return seeds;
}

CapacitySpec read_capacity(const Section& section, const std::vector<Axis>& axes) {
  constexpr Bounds positive{1e-9, 1e15};
  section.allow({"meets", "vary", "from", "to", "tolerance", "max-prompts"});
  CapacitySpec capacity{.meets = read_formula(section.require("meets"), "meets")};
  section.read("vary", capacity.vary);
  if (flag_named(capacity.vary) != "request-rate") {
    section.require("from");
    section.require("to");
  }
  section.read("from", capacity.from, positive);
  section.read("to", capacity.to, positive);
  section.read("tolerance", capacity.tolerance, {1e-6, 1});
  section.read("max-prompts", capacity.max_prompts, {2, max_workload_requests});
  if (capacity.from == capacity.to) section.origin().refuse("from and to are the same");
  for (const double end : {capacity.from, capacity.to}) {
    capacity.vary = make_setting(capacity.vary, {to_text(end)}, section.origin()).key;
  }
  for (const Axis& axis : axes) {
    if (std::ranges::any_of(axis.choices, [&](const Choice& each) { return each.settings.contains(capacity.vary); })) {
      section.origin().refuse(fmt::format("the search varies {}, so the sweep cannot", capacity.vary));
    }
  }
  return capacity;
}

PublishedSpec read_published(const Section& section, const StudyFolder& folder) {
  section.allow({"file", "data", "where", "settings", "measures", "fitted"});
  PublishedSpec published{.fitted = Formula("false", section.origin())};
  if (const toml::node* data = section.find("data")) {
    if (section.find("file") != nullptr) fail_at(*data, "give file or data, not both");
    published.text = toml_string(*data, "data");
    published.start = start_of_text(*data);
  } else {
    const toml::node& file = section.require("file");
    const std::string name = toml_string(file, "file");
    published.text = origin_of(file).blame([&] { return folder.read(name); });
    published.start = {folder.path / name, 1};
  }
  section.read("where", published.where);
  section.read("fitted", published.fitted);
  const toml::node* settings = section.find("settings");
  published.columns_are_settings = settings != nullptr && settings->value_or(std::string_view{}) == "columns";
  if (!published.columns_are_settings) published.settings = Section(settings, "settings").formulas();
  published.measures = Section(&section.require("measures"), "measures").formulas();
  if (published.measures.empty()) section.origin().refuse("measures is empty");
  return published;
}

ClaimSpec read_claim(const Section& section, const std::vector<Axis>& axes) {
  constexpr Bounds any{-HUGE_VAL, HUGE_VAL};
  section.allow({"text", "ours", "published", "neutral", "tolerance", "least-effect", "for", "over"});
  ClaimSpec claim{.text = toml_string(section.require("text"), "text"),
                  .ours = read_formula(section.require("ours"), "ours"),
                  .neutral = Formula("1", section.origin())};
  section.read("neutral", claim.neutral);
  section.read("tolerance", claim.tolerance, {0, 1});
  if (section.find("least-effect") != nullptr) section.read("least-effect", claim.least_effect.emplace(), {});
  const toml::node& published = section.require("published");
  const std::vector<const toml::node*> ends = elements_of(&published);
  if (ends.empty() || ends.size() > 2) fail_at(published, "published is a number, or the two ends of a range");
  const auto end = [&](const toml::node* node) {
    return origin_of(*node).blame([&] { return to_real(scalar_text(*node, "published"), any); });
  };
  claim.low = std::min(end(ends.front()), end(ends.back()));
  claim.high = std::max(end(ends.front()), end(ends.back()));

  section.read("for", claim.cases);
  claim.cases = column_name(claim.cases);
  if (!claim.cases.empty() && std::ranges::count(axes, claim.cases, &Axis::column) == 0) {
    fail_at(section.require("for"), fmt::format("the sweep has no axis {}", claim.cases));
  }
  section.read("over", claim.over);
  if (!claim.over.empty() && claim.over != "windows" && claim.over != "questions") {
    fail_at(section.require("over"), unknown_name("table of samples", claim.over, {"windows", "questions"}));
  }
  return claim;
}

/// What a manifest's parts inherit from its top.
void read_inherited(const Section& section, const StudyFolder& folder, Part& part) {
  const Settings own = read_settings(Section(section.find("settings"), "settings"), folder);
  overlay(part.settings, own);
  if (own.contains("seed")) part.seeds.clear();
  if (const toml::node* seeds = section.find("seeds")) {
    if (own.contains("seed")) fail_at(*seeds, "give seeds or the setting seed, not both");
    part.seeds = read_seeds(*seeds);
  }
  for (const NamedFormula& column : Section(section.find("columns"), "columns").formulas()) {
    part.columns.push_back({column_name(column.name), column.formula});
  }
}

/// Every request's times are saved only for a part that looks at them.
void save_details_if_used(Part& part) {
  std::vector<std::string> used;
  const auto note = [&](const Formula& formula) {
    for (const std::string& name : formula.details()) {
      if (std::ranges::count(detail_names(), name) == 0) {
        formula.origin().refuse(unknown_name("table", name, detail_names()));
      }
      used.push_back(name);
    }
  };
  std::ranges::for_each(part.columns, note, &NamedFormula::formula);
  if (part.table) std::ranges::for_each(*part.table, note);
  if (part.capacity) note(part.capacity->meets);
  for (const FigureSpec& figure : part.figures) {
    for (const PlotSpec& panel : figure.panels) {
      used.push_back(panel.rows);
      std::ranges::for_each(panel.y, note, &NamedFormula::formula);
      note(panel.x.value_or(Formula{}));
      note(panel.where);
    }
  }
  if (std::ranges::any_of(used, needs_saved_details)) {
    part.settings["save-detailed"] = make_setting("save-detailed", {"true"}, part.origin);
  }
}

/// `stem` begins the names of its figures.
void read_experiment(const Section& section, const StudyFolder& folder, const std::string& stem, Part& part) {
  part.origin = section.origin();
  section.read("finding", part.finding);
  section.read("table", part.table);
  part.axes = read_sweep(Section(section.find("sweep"), "sweep"), folder);
  if (const toml::node* node = section.find("capacity"))
    part.capacity = read_capacity(Section(node, "capacity"), part.axes);
  for (const toml::node* node : elements_of(section.find("published"))) {
    part.published.push_back(read_published(Section(node, "published"), folder));
  }
  for (const toml::node* node : elements_of(section.find("claim"))) {
    part.claims.push_back(read_claim(Section(node, "claim"), part.axes));
  }
  for (const toml::node* node : elements_of(section.find("figure"))) {
    part.figures.push_back(read_figure(Section(node, "figure"), stem, part.figures.size() + 1));
  }
  save_details_if_used(part);
}

std::vector<std::string> experiment_keys() {
  return {"sweep", "capacity", "published", "claim", "figure", "table", "finding"};
}

std::vector<std::string> keys_with(const std::vector<std::string>& own) {
  std::vector<std::string> keys = experiment_keys();
  keys.insert(keys.end(), {"title", "text", "seeds", "settings", "columns"});
  keys.insert(keys.end(), own.begin(), own.end());
  return keys;
}

Part read_part(const Section& section, const StudyFolder& folder, Part part) {
  section.allow(keys_with({"name", "optional"}));
  section.require("name");
  section.read_name(part.name);
  part.title = part.name;
  section.read("title", part.title);
  section.read("text", part.text);
  section.read("optional", part.optional);
  read_inherited(section, folder, part);
  read_experiment(section, folder, part.name, part);
  return part;
}

void require_distinct_names(const Manifest& manifest) {
  std::set<std::string> parts;
  std::set<std::string> plots;
  for (const Part& part : manifest.parts) {
    if (!parts.insert(part.name).second) part.origin.refuse(fmt::format("another part is named {}", part.name));
    for (const FigureSpec& figure : part.figures) {
      for (const PlotSpec& plot : figure.panels) {
        if (!plots.insert(plot.name).second) plot.origin.refuse(fmt::format("another figure is named {}", plot.name));
      }
    }
  }
}

Manifest parse_manifest(const std::string& name, std::string text, const std::string& file, const StudyFolder& folder) {
  const toml::table table = parse_toml(text, file);
  check_version(table, manifest_version);
  const Section top(&table, "study");
  top.allow(keys_with({"version", "labels", "differences", "part"}));

  Manifest manifest{.name = name, .source = std::move(text), .title = name};
  top.read("title", manifest.title);
  top.read("text", manifest.text);
  for (const toml::node* node : elements_of(top.find("differences"))) {
    manifest.differences.push_back(toml_string(*node, "a difference"));
  }
  for (const auto& [column, label] : Section(top.find("labels"), "labels").leaves()) {
    manifest.labels[column_name(column)] = toml_string(*label, column);
  }
  Part shared{.name = "main"};
  read_inherited(top, folder, shared);
  for (const toml::node* node : elements_of(top.find("part"))) {
    if (manifest.parts.size() == max_parts) fail_at(*node, fmt::format("a study has at most {} parts", max_parts));
    manifest.parts.push_back(read_part(Section(node, "part"), folder, shared));
  }
  for (const std::string& key : experiment_keys()) {
    if (manifest.parts.empty() || top.find(key) == nullptr) continue;
    fail_at(top.require(key), fmt::format("in a study with parts, {0} belongs to one of them, as part.{0}", key));
  }
  if (manifest.parts.empty()) read_experiment(top, folder, "figure", manifest.parts.emplace_back(shared));
  require_distinct_names(manifest);
  return manifest;
}

}  // namespace

std::string StudyFolder::read(const std::string& file) const {
  if (!shipped) return read_text(absolute(path / file), max_published_size);
  const std::string wanted = (path / file).lexically_normal();
  const auto found = std::ranges::find(shipped_studies(), wanted, &EmbeddedFile::name);
  if (found == shipped_studies().end()) throw InputError(wanted + " is not built into this program");
  return std::string(found->text);
}

std::vector<std::string> shipped_study_names() {
  std::vector<std::string> names;
  for (const EmbeddedFile& file : shipped_studies()) {
    const std::filesystem::path path(file.name);
    if (path.filename() == manifest_file) names.push_back(path.parent_path());
  }
  return names;
}

Manifest load_manifest(const std::string& name_or_path) {
  std::error_code ignored;
  std::filesystem::path path(name_or_path);
  const bool is_folder = is_directory(path, ignored);
  if (is_folder) path /= manifest_file;
  if (!exists(path, ignored)) {
    const std::string name = canonical_name(name_or_path);
    if (std::ranges::count(shipped_study_names(), name) > 0) {
      const StudyFolder folder{name, true};
      return parse_manifest(name, folder.read(std::string(manifest_file)), folder.path / manifest_file, folder);
    }
    if (!is_folder && name.find_first_of("./") == std::string::npos) {
      throw InputError(unknown_name("study", name_or_path, shipped_study_names()));
    }
  }
  std::string text = read_text(path, max_manifest_size);
  const std::filesystem::path whole = absolute(path).lexically_normal();
  const std::string name = whole.filename() == manifest_file ? whole.parent_path().filename() : whole.stem();
  return parse_manifest(name, std::move(text), path, {path.parent_path()});
}

}  // namespace studies
}  // namespace serve::detail
