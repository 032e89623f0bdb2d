// The file format of device profiles. One table of keys serves reading, writing and listing.

#include <filesystem>
#include <functional>
#include <initializer_list>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/sim/profile.hpp>

#include "src/support/files.hpp"
#include "src/support/format_versions.hpp"
#include "src/support/toml.hpp"
#include "src/support/words.hpp"

namespace serve {
namespace {

using detail::Bounds;

constexpr Bytes max_file_size = 1 << 20;

/// A setting, bound to one profile's member.
struct Key {
  std::string section;  ///< Empty at the top of the file.
  std::string name;
  std::string comment;
  std::function<void(const toml::node&, const std::string& path)> read;
  std::function<std::optional<std::string>()> value;  ///< Empty if unset.
  bool quoted = false;

  std::string path() const { return section.empty() ? name : section + "." + name; }
};

/// A file's unit in the profile's, and the values that a file may give.
struct Unit {
  double size = 1;
  Bounds bounds;
};

constexpr Bounds any_rate{.low = 1e-9};
constexpr Bounds any_amount{.high = 1e9};
constexpr Unit gib{0x1p30, any_amount};
constexpr Unit kib{0x1p10, any_amount};
constexpr Unit gb_per_s{1e9, any_rate};
constexpr Unit tops{1e12, any_rate};
constexpr Unit ms{1e-3, any_amount};
constexpr Unit us{1e-6, any_amount};
constexpr Unit ps{1e-12, any_amount};

std::string spell(double value) { return fmt::format("{:.9g}", value); }

class Keys {
 public:
  explicit Keys(DeviceProfile& profile) {
    text("name", profile.name);
    text("description", profile.description);
    truth("calibrated", profile.calibrated, "fitted to measurements");
    engine(profile);
    memory(profile.memory);
    bandwidth(profile.bandwidth);
    arithmetic(profile.arithmetic);
    overheads(profile.host, profile.quirks);
  }

  const std::vector<Key>& all() const { return keys_; }

  /// What may stand in a section. At the top, that includes the sections.
  std::vector<std::string> names_in(const std::string& section) const {
    std::vector<std::string> names;
    if (section.empty()) names.emplace_back("version");
    for (const Key& key : keys_) {
      if (key.section == section) {
        names.push_back(key.name);
      } else if (section.empty() && names.back() != key.section) {
        names.push_back(key.section);
      }
    }
    return names;
  }

 private:
  void engine(DeviceProfile& profile) {
    section_ = "engine";
    truth("vllm_layout", profile.vllm_layout, "the pool is counted as vLLM counts it");
    whole("max_model_len", profile.max_model_len, "unless --max-model-len is given");
    add(
        "fixed_step_ms", "every step takes exactly this long",
        [&profile](const toml::node& node, const std::string& path) {
          profile.fixed_step = Duration{detail::toml_real(node, path, {1e-6, 1e9}) / 1000};
        },
        [&profile] { return profile.fixed_step ? spell(seconds(*profile.fixed_step) * 1000) : Value{}; });
    truth("plans_ahead", profile.plans_ahead, "an arrival is seen one step late");
    duration("request_latency_ms", profile.request_latency, ms, "from the client to the scheduler");
    duration("request_intake_ms", profile.request_intake, ms, "the front end's work on each request of a burst");
  }

  void memory(DeviceProfile::Memory& memory) {
    section_ = "memory";
    real("usable_gib", memory.usable, gib, "for weights, workspaces and the pool");
    real("workspace_gib", memory.workspace, gib, "");
    real("workspace_per_hidden_kib", memory.workspace_per_hidden, kib, "for each unit of the hidden size");
    real("vision_weights_gib", memory.vision_weights, gib, "if the engine loads a multimodal model's vision tower");
    real("vision_workspace_gib", memory.vision_workspace, gib, "");
    real("speculation_workspace_gib", memory.speculation_workspace, gib, "if there is a drafter");
  }

  void bandwidth(DeviceProfile::Bandwidth& bandwidth) {
    section_ = "bandwidth";
    real("weights_gb_per_s", bandwidth.weights, gb_per_s, "");
    real("kv_gb_per_s", bandwidth.kv, gb_per_s, "");
    real("state_gb_per_s", bandwidth.state, gb_per_s, "a state is read and written once a step");
    real("activations_gb_per_s", bandwidth.activations, gb_per_s, "each matrix's inputs and outputs, at 2 bytes");
  }

  void arithmetic(DeviceProfile::Arithmetic& arithmetic) {
    section_ = "arithmetic";
    real("fp32_tops", arithmetic.fp32, tops, "matrix products by the weights' form, in 10^12 operations a second");
    real("bf16_tops", arithmetic.bf16, tops, "");
    real("int8_tops", arithmetic.int8, tops, "");
    real("int4_tops", arithmetic.int4, tops, "");
    real("generic_tops", arithmetic.generic, tops, "a codec that has no packed form");
    real("attention_tops", arithmetic.attention, tops, "query-key pairs");
    real("recurrence_tops", arithmetic.recurrence, tops, "DeltaNet's update");
    real("overlap", arithmetic.overlap, {1, {0, 1}}, "of streaming and multiplying; 1 is the plain roofline");
    whole("tile_rows", arithmetic.tile_rows, "rows are padded to a multiple of this");
  }

  void overheads(DeviceProfile::Host& host, DeviceProfile::Quirks& quirks) {
    section_ = "host";
    real("step_us", host.step, us, "");
    real("layer_us", host.layer, us, "for each layer");
    real("sequence_us", host.sequence, us, "for each sequence in the step");
    real("logit_ps", host.logit, ps, "for each logit that is sampled from");
    real("compaction_ps", host.compaction, ps, "for each byte that token retention reads or writes");
    section_ = "quirks";
    real("prefill_layer_us", quirks.prefill_layer, us, "for each layer of a step that holds prefill");
    real("mixed_state_ps", quirks.mixed_state, ps, "for each state byte of a sequence that decodes in such a step");
  }

  using Value = std::optional<std::string>;

  Key& add(const char* name, const char* comment, decltype(Key::read) read, decltype(Key::value) value) {
    return keys_.emplace_back(Key{section_, name, comment, std::move(read), std::move(value)});
  }

  void text(const char* name, std::string& member) {
    const auto read = [&member](auto& node, auto& path) { member = detail::toml_string(node, path); };
    add(name, "", read, [&member] { return member; }).quoted = true;
  }

  void truth(const char* name, bool& member, const char* comment) {
    const auto read = [&member](auto& node, auto& path) { member = detail::toml_truth(node, path); };
    add(name, comment, read, [&member] { return member ? "true" : "false"; });
  }

  template <class Whole>
  void whole(const char* name, Whole& member, const char* comment) {
    const auto read = [&member](auto& node, auto& path) { member = detail::toml_whole(node, path, {1, 1e9}); };
    add(name, comment, read, [&member] {
      const std::optional<std::int64_t> value = member;
      return value ? std::to_string(*value) : Value{};
    });
  }

  void real(const char* name, double& member, Unit unit, const char* comment) {
    const auto read = [&member, unit](auto& node, auto& path) {
      member = detail::toml_real(node, path, unit.bounds) * unit.size;
    };
    add(name, comment, read, [&member, unit] {
      const bool is_unstated = unit.bounds.low > 0 && member == DeviceProfile::unstated;
      return is_unstated ? Value{} : spell(member / unit.size);
    });
  }

  void duration(const char* name, Duration& member, Unit unit, const char* comment) {
    const auto read = [&member, unit](auto& node, auto& path) {
      member = Duration{detail::toml_real(node, path, unit.bounds) * unit.size};
    };
    add(name, comment, read, [&member, unit] { return spell(seconds(member) / unit.size); });
  }

  std::string section_;
  std::vector<Key> keys_;
};

std::string stem_of(std::string_view file) { return std::filesystem::path(file).stem().string(); }

}  // namespace

DeviceProfile parse_profile(std::string_view text, const std::string& file) {
  const toml::table top = detail::parse_toml(text, file);
  detail::check_version(top, detail::profile_version);
  DeviceProfile profile{.name = stem_of(file)};
  const Keys keys(profile);
  detail::check_keys(top, keys.names_in(""));
  for (const Key& key : keys.all()) {
    const toml::node* section = key.section.empty() ? &top : top.get(key.section);
    if (section == nullptr) continue;
    const toml::table& table = detail::toml_table(*section, key.section);
    detail::check_keys(table, keys.names_in(key.section));
    if (const toml::node* node = table.get(key.name)) key.read(*node, key.path());
  }
  if (profile.memory.usable == 0) detail::fail_at(top, "memory.usable_gib is missing");
  profile = with_derived_rates(profile);
  const bool streams = profile.bandwidth.weights > 0 && profile.bandwidth.weights < DeviceProfile::unlimited;
  if (!profile.fixed_step && !streams && profile.host.step == 0) {
    detail::fail_at(top, "a step could take no time: set bandwidth.weights_gb_per_s or engine.fixed_step_ms");
  }
  return profile;
}

DeviceProfile load_profile(const std::string& name_or_path) {
  for (const detail::EmbeddedFile& file : detail::shipped_profiles()) {
    if (stem_of(file.name) == detail::canonical_name(name_or_path)) {
      return parse_profile(file.text, std::string{file.name});
    }
  }
  std::error_code ignored;
  if (name_or_path.find_first_of("/.") == std::string::npos && !std::filesystem::exists(name_or_path, ignored)) {
    throw InputError(detail::unknown_name("device", name_or_path, profile_names()));
  }
  return parse_profile(detail::read_text(name_or_path, max_file_size), name_or_path);
}

std::vector<std::string> profile_names() {
  std::vector<std::string> names;
  for (const detail::EmbeddedFile& file : detail::shipped_profiles()) {
    names.push_back(stem_of(file.name));
  }
  return names;
}

std::string to_toml(const DeviceProfile& profile) {
  DeviceProfile copy = profile;
  const Keys keys(copy);
  std::string text = fmt::format("version = {}\n", detail::profile_version);
  std::string section;
  for (const Key& key : keys.all()) {
    const std::optional<std::string> value = key.value();
    if (!value) continue;
    if (key.section != section) text += fmt::format("\n[{}]\n", key.section);
    section = key.section;
    const std::string line = fmt::format("{} = {}", key.name, key.quoted ? detail::toml_quoted(*value) : *value);
    text += key.comment.empty() ? line + "\n" : fmt::format("{:<35} # {}\n", line, key.comment);
  }
  return text;
}

std::vector<std::pair<std::string, std::string>> settings_of(const DeviceProfile& profile) {
  DeviceProfile copy = profile;
  const Keys keys(copy);
  std::vector<std::pair<std::string, std::string>> settings;
  for (const Key& key : keys.all()) {
    if (const std::optional<std::string> value = key.value()) settings.emplace_back(key.path(), *value);
  }
  return settings;
}

DeviceProfile profile_from(const std::vector<std::pair<std::string, std::string>>& settings, const std::string& place) {
  std::string text = fmt::format("version = {}\n", detail::profile_version);
  for (const auto& [key, value] : settings) {
    text += fmt::format("{} = {}\n", key, key == "name" || key == "description" ? detail::toml_quoted(value) : value);
  }
  return parse_profile(text, place);
}

namespace {

// Beside the rate of 16-bit products, as the profiles made from data sheets have them: kernels reach 70% of the peak
// in products, 50% in attention and 6% in DeltaNet's recurrence.
constexpr double fp32_share = 0.5;
constexpr double attention_share = 50.0 / 70;
constexpr double recurrence_share = 6.0 / 70;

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

  // Quantized weights are taken to be multiplied in 16 bits.
  const double products = first_stated({rates.bf16, rates.generic, rates.int8, rates.int4, rates.fp32 / fp32_share});
  for (double* rate : {&rates.bf16, &rates.int8, &rates.int4, &rates.generic}) {
    derive(*rate, products);
  }
  derive(rates.fp32, products * fp32_share);
  derive(rates.attention, products * attention_share);
  derive(rates.recurrence, products * recurrence_share);
  return profile;
}

}  // namespace serve
