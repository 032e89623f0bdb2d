// Device profiles: their files, their names, and the rates that they may leave out.

#include <algorithm>
#include <filesystem>
#include <initializer_list>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/sim/profile.hpp>

#include "src/sim/profile_keys.hpp"
#include "src/support/files.hpp"
#include "src/support/format_versions.hpp"
#include "src/support/words.hpp"

namespace serve {
namespace {

using detail::ProfileKey;

constexpr Bytes max_file_size = 1 << 20;
constexpr std::string_view runtimes_folder = "runtimes/";

std::string stem_of(std::string_view file) { return std::filesystem::path(file).stem().string(); }

/// Version 1 had two keys that have been replaced, and it charged nothing for codecs, unpacking and scoring.
void migrate_from_version_1(DeviceProfile& profile, std::vector<ProfileKey>& keys) {
  Hardware::Arithmetic& rates = profile.arithmetic;
  rates.scoring = rates.codec = rates.unpacking = profile.bandwidth.compaction = Hardware::unlimited;
  keys.push_back({"engine", "vllm_layout", "", [&profile](const toml::node& node, const std::string& path) {
                    profile.pool_layout = detail::toml_truth(node, path) ? PoolLayout::vllm : PoolLayout::native;
                  }});
  keys.push_back({"host", "compaction_ps", "", [&profile](const toml::node& node, const std::string& path) {
                    const double picoseconds = detail::toml_real(node, path, {.high = 1e9});
                    profile.bandwidth.compaction = picoseconds > 0 ? 1e12 / picoseconds : Hardware::unlimited;
                  }});
}

/// What may stand in a section. At the top, that includes the sections.
std::vector<std::string> names_in(const std::vector<ProfileKey>& keys, const std::string& section) {
  std::vector<std::string> names;
  if (section.empty()) names.emplace_back("version");
  for (const ProfileKey& key : keys) {
    if (key.section == section) {
      names.push_back(key.name);
    } else if (section.empty() && std::ranges::count(names, key.section) == 0) {
      names.push_back(key.section);
    }
  }
  return names;
}

void check_limits(const Runtime::Limits& limits, const toml::table& top) {
  const std::size_t steps = limits.from.size();
  if (limits.max_num_seqs.size() == steps && limits.max_num_batched_tokens.size() == steps &&
      std::ranges::is_sorted(limits.from)) {
    return;
  }
  detail::fail_at(top, "engine.limits_from_gib must rise, and be as long as max_num_seqs and max_num_batched_tokens");
}

std::vector<std::string> shipped_names(bool of_runtimes) {
  std::vector<std::string> names;
  for (const detail::EmbeddedFile& file : detail::shipped_profiles()) {
    if (file.name.starts_with(runtimes_folder) == of_runtimes) names.push_back(stem_of(file.name));
  }
  return names;
}

std::optional<DeviceProfile> shipped(const std::string& name, ProfilePart part) {
  const std::string path = fmt::format("{}{}.toml", part == ProfilePart::runtime ? runtimes_folder : "", name);
  const auto files = detail::shipped_profiles();
  const auto file = std::ranges::find(files, path, &detail::EmbeddedFile::name);
  return file == files.end() ? std::nullopt : std::optional(parse_profile(file->text, path, part));
}

/// One that is fitted as a whole, as `a10g-vllm` is, goes before the pair of that name.
std::optional<DeviceProfile> shipped_or_paired(const std::string& name) {
  if (std::optional<DeviceProfile> whole = shipped(name, ProfilePart::whole)) return whole;
  const std::size_t dash = name.rfind('-');
  if (dash == std::string::npos) return std::nullopt;
  const auto hardware = shipped(name.substr(0, dash), ProfilePart::whole);
  const auto runtime = shipped(name.substr(dash + 1), ProfilePart::runtime);
  return hardware && runtime ? std::optional(with_runtime(*hardware, *runtime)) : std::nullopt;
}

bool may_be_file(const std::string& name) {
  std::error_code ignored;
  return name.find_first_of("/.") != std::string::npos || std::filesystem::exists(name, ignored);
}

}  // namespace

DeviceProfile parse_profile(std::string_view text, const std::string& file, ProfilePart part) {
  const toml::table top = detail::parse_toml(text, file);
  detail::check_version(top, detail::profile_version);
  DeviceProfile profile;
  profile.name = stem_of(file);
  std::vector<ProfileKey> keys = detail::profile_keys(profile);
  if (top["version"].value_or(0) == 1) migrate_from_version_1(profile, keys);
  detail::check_keys(top, names_in(keys, ""));
  std::string checked;
  for (const ProfileKey& key : keys) {
    const toml::node* section = key.section.empty() ? &top : top.get(key.section);
    if (section == nullptr) continue;
    const toml::table& table = detail::toml_table(*section, key.section);
    if (std::exchange(checked, key.section) != key.section) detail::check_keys(table, names_in(keys, key.section));
    if (const toml::node* node = table.get(key.name)) key.read(*node, key.path());
  }
  check_limits(profile.limits, top);
  if (part == ProfilePart::runtime) return profile;
  if (profile.usable_memory == 0) detail::fail_at(top, "memory.usable_gib is missing");
  profile = with_derived_rates(profile);
  const bool streams = profile.bandwidth.weights > 0 && profile.bandwidth.weights < DeviceProfile::unlimited;
  if (!profile.fixed_step && !streams && profile.host.step == 0) {
    detail::fail_at(top, "a step could take no time: set bandwidth.weights_gb_per_s or engine.fixed_step_ms");
  }
  return profile;
}

DeviceProfile with_runtime(DeviceProfile hardware, const DeviceProfile& runtime) {
  if (hardware.fixed_step || runtime.fixed_step) {
    throw InputError(fmt::format("{} gives every step one time, so it goes with no other profile",
                                 hardware.fixed_step ? hardware.name : runtime.name));
  }
  static_cast<Runtime&>(hardware) = runtime;
  hardware.description = fmt::format("{}, under {}", hardware.description, runtime.name);
  hardware.name += "-" + runtime.name;
  hardware.calibrated = hardware.calibrated && runtime.calibrated;
  return hardware;
}

DeviceProfile load_profile(const std::string& name_or_path) {
  if (std::optional<DeviceProfile> profile = shipped_or_paired(detail::canonical_name(name_or_path))) return *profile;
  if (may_be_file(name_or_path)) return parse_profile(detail::read_text(name_or_path, max_file_size), name_or_path);
  std::vector<std::string> known = profile_names();
  const std::string before_dash = name_or_path.substr(0, name_or_path.rfind('-'));
  for (const std::string& hardware : profile_names()) {
    if (before_dash == name_or_path || !detail::is_near_any(before_dash, {hardware})) continue;
    for (const std::string& runtime : runtime_names()) {
      known.push_back(fmt::format("{}-{}", hardware, runtime));
    }
  }
  throw InputError(detail::unknown_name("device", name_or_path, known));
}

DeviceProfile load_runtime(const std::string& name_or_path) {
  const std::string name = detail::canonical_name(name_or_path);
  if (std::optional<DeviceProfile> runtime = shipped(name, ProfilePart::runtime)) return *runtime;
  if (std::optional<DeviceProfile> profile = shipped_or_paired(name)) return *profile;
  if (!may_be_file(name_or_path)) throw InputError(detail::unknown_name("runtime", name_or_path, runtime_names()));
  return parse_profile(detail::read_text(name_or_path, max_file_size), name_or_path, ProfilePart::runtime);
}

DeviceProfile with_runtime_named(DeviceProfile profile, const std::string& name_or_path) {
  if (profile.runtime == detail::canonical_name(name_or_path)) return profile;
  return with_runtime(std::move(profile), load_runtime(name_or_path));
}

std::vector<std::string> profile_names() { return shipped_names(false); }
std::vector<std::string> runtime_names() { return shipped_names(true); }

bool is_shipped_profile(const std::string& name) {
  const std::string wanted = detail::canonical_name(name);
  return shipped(wanted, ProfilePart::runtime) || shipped_or_paired(wanted);
}

std::string to_toml(const DeviceProfile& profile, ProfilePart part) {
  DeviceProfile copy = profile;
  DeviceProfile blank;
  const std::vector<ProfileKey> keys = detail::profile_keys(copy);
  const std::vector<ProfileKey> defaults = detail::profile_keys(blank);
  std::string text = fmt::format("version = {}\n", detail::profile_version);
  std::string section;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const ProfileKey& key = keys[i];
    const std::optional<std::string> value = key.value();
    if (!value || value == defaults[i].value() || (key.of_hardware && part == ProfilePart::runtime)) continue;
    if (key.section != section) text += fmt::format("\n[{}]\n", key.section);
    section = key.section;
    const std::string line = fmt::format("{} = {}", key.name, key.quoted ? detail::toml_quoted(*value) : *value);
    text += key.comment.empty() ? line + "\n" : fmt::format("{:<35} # {}\n", line, key.comment);
  }
  return text;
}

std::vector<std::pair<std::string, std::string>> settings_of(const DeviceProfile& profile) {
  DeviceProfile copy = profile;
  std::vector<std::pair<std::string, std::string>> settings{{"version", std::to_string(detail::profile_version)}};
  for (const ProfileKey& key : detail::profile_keys(copy)) {
    if (const std::optional<std::string> value = key.value()) settings.emplace_back(key.path(), *value);
  }
  return settings;
}

DeviceProfile profile_from(const std::vector<std::pair<std::string, std::string>>& settings, const std::string& place) {
  DeviceProfile blank;
  const std::vector<ProfileKey> keys = detail::profile_keys(blank);
  const bool has_version =
      std::ranges::any_of(settings, [](const auto& setting) { return setting.first == "version"; });
  std::string text = has_version ? "" : "version = 1\n";
  for (const auto& [path, value] : settings) {
    const auto key = std::ranges::find(keys, path, &ProfileKey::path);
    text += fmt::format("{} = {}\n", path, key != keys.end() && key->quoted ? detail::toml_quoted(value) : value);
  }
  return parse_profile(text, place);
}

namespace {

// Beside the rate of 16-bit products. On GPUs of the last five years kernels reach about 70% of the peak in products,
// 50% in attention and 6% in DeltaNet's recurrence, and the scalar units issue about a twentieth as many operations.
constexpr double fp32_share = 0.5;
constexpr double attention_share = 50.0 / 70;
constexpr double recurrence_share = 6.0 / 70;
constexpr double scalar_share = 1.0 / 20;

/// The first that is stated, or `unstated`.
double first_stated(std::initializer_list<double> rates) {
  for (const double rate : rates) {
    if (rate != DeviceProfile::unstated) return rate;
  }
  return DeviceProfile::unstated;
}

}  // namespace

/// No work is free for want of a figure.
DeviceProfile with_derived_rates(DeviceProfile profile) {
  DeviceProfile::Bandwidth& bandwidth = profile.bandwidth;
  DeviceProfile::Arithmetic& rates = profile.arithmetic;
  const auto derive = [&](double& rate, double value) {
    if (rate != DeviceProfile::unstated) return;
    rate = profile.fixed_step ? DeviceProfile::unlimited : value;
    profile.has_derived_rates = profile.has_derived_rates || !profile.fixed_step;
  };

  const double memory = first_stated({bandwidth.weights, bandwidth.kv, bandwidth.state, bandwidth.activations});
  for (double* rate : {&bandwidth.weights, &bandwidth.kv, &bandwidth.state, &bandwidth.activations}) {
    derive(*rate, memory);
  }
  derive(bandwidth.compaction, bandwidth.kv);

  // Quantized weights are taken to be multiplied in 16 bits.
  const double products = first_stated({rates.bf16, rates.generic, rates.int8, rates.int4, rates.fp32 / fp32_share});
  for (double* rate : {&rates.bf16, &rates.int8, &rates.int4, &rates.generic}) {
    derive(*rate, products);
  }
  derive(rates.fp32, products * fp32_share);
  derive(rates.attention, products * attention_share);
  derive(rates.recurrence, products * recurrence_share);
  derive(rates.scoring, rates.attention);
  derive(rates.codec, products * scalar_share);
  derive(rates.unpacking, rates.codec);

  // These are the same work as another that is stated, so nothing is assumed.
  bandwidth.experts = first_stated({bandwidth.experts, bandwidth.weights});
  rates.generic_codec = first_stated({rates.generic_codec, rates.codec});
  rates.fp8_block = first_stated({rates.fp8_block, rates.fp8});
  return profile;
}

}  // namespace serve
