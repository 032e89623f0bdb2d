#include "tools/study/run/migration.hpp"

#include <map>

#include <serve/backend/backends.hpp>
#include <serve/sim/profile.hpp>

#include "src/catalogue/wired_policies.hpp"
#include "src/support/json.hpp"
#include "src/support/words.hpp"
#include "tools/study/plan/setting.hpp"

namespace serve::detail::studies {
namespace {

std::string flag_text(const Json& value) { return value.is_string() ? value.get<std::string>() : json_text(value); }

/// Sets the recorded flags but for those that nothing reads, which a run once ignored and would now refuse.
template <class RunSettings>
RunSettings from_flags(const Json& recorded, const std::vector<std::string>& overrides,
                       void (*add_flags)(Flags&, RunSettings&)) {
  const auto set_all = [&](const Flags& flags, const Flags* judge) {
    for (const auto& [name, value] : recorded.items()) {
      if (judge != nullptr && !judge->find(name).why_unread().empty()) continue;
      for (const Json& text : value) {  // A text is a list of itself.
        flags.set(name, flag_text(text));
      }
    }
    for (const std::string& text : overrides) {
      const auto [key, value] = split_assignment(text, Origin{"--with"});
      flags.set(key, value);
    }
  };
  RunSettings all;
  RunSettings read;
  Flags of_all;
  Flags of_read;
  add_flags(of_all, all);
  add_flags(of_read, read);
  set_all(of_all, nullptr);
  set_all(of_read, &of_all);
  of_read.refuse_unread();
  return read;
}

bool is_of_0_1(const Json& result) { return !result.contains("truncated"); }

/// Release 0.1 recorded no flag that was unset, and its defaults were others.
Json with_defaults_of_0_1(const Json& provenance) {
  Json settings = provenance.at("settings");
  const Json& limits = provenance.at("limits");
  settings.emplace("max-tokens", "exact");
  settings.emplace("max-model-len", limits.at("max_model_len"));
  settings.emplace("pool-layout", limits.at("pool_layout"));
  if (!settings.contains("acceptance") && !settings.contains("acceptance-from")) settings["draft-rate"] = "0";
  if (settings.contains("trace")) settings["skip-idle-start"] = "false";
  if (settings.contains("time-scale")) settings["delay-scale"] = settings["time-scale"];
  if (provenance.at("parameters").value("sglang.order", "") == "dfs-weight")
    settings["set"].push_back("sglang.turnover=0");
  return settings;
}

/// Release 0.1 put no default beside the cache's parts that were named, and nor does a generated binary.
void keep_reuse_off(PolicyNames& names, const Json& provenance, const Catalogue& policies) {
  const bool ran_alone = canonical_name(names.cache) == provenance.value("cache", "");
  if (ran_alone && leaves_reuse_open(policies, names)) names.cache = "none+" + names.cache;
}

bool overrides_device(const std::vector<std::string>& overrides) {
  return std::ranges::any_of(overrides,
                             [](const std::string& text) { return canonical_name(text).starts_with("device="); });
}

DeviceProfile recorded_profile(const Json& provenance, bool has_own_pool) {
  std::vector<std::pair<std::string, std::string>> values;
  for (const auto& [key, value] : provenance.at("profile").at("values").items()) {
    values.emplace_back(key, flag_text(value));
  }
  DeviceProfile profile = profile_from(values, "provenance.profile");
  // A simulated pool could once be larger than its device.
  if (has_own_pool) profile.memory.usable += provenance.at("limits").at("cache_memory").get<double>();
  return profile;
}

}  // namespace

BenchSettings recorded_bench_settings(const Json& result, const std::vector<std::string>& overrides,
                                      const Catalogue& policies) {
  const Json& provenance = result.at("provenance");
  auto settings = from_flags<BenchSettings>(
      is_of_0_1(result) ? with_defaults_of_0_1(provenance) : provenance.at("settings"), overrides, add_bench_flags);
  keep_reuse_off(settings.engine.policies, provenance, policies);
  EngineOptions& options = settings.engine.options;
  // On a real back end the profile is the machine's, which may be another one now.
  if (backend_traits(options.backend).simulated && provenance.at("simulated") == true && !overrides_device(overrides)) {
    const bool has_own_pool = options.cache_memory || options.num_blocks;
    options.profile =
        std::make_shared<const DeviceProfile>(recorded_profile(provenance, is_of_0_1(result) && has_own_pool));
  }
  return settings;
}

EvalSettings recorded_eval_settings(const Json& result, const std::vector<std::string>& overrides,
                                    const Catalogue& policies) {
  const Json& provenance = result.at("provenance");
  auto settings = from_flags<EvalSettings>(provenance.at("settings"), overrides, add_eval_flags);
  keep_reuse_off(settings.engine.policies, provenance, policies);
  return settings;
}

bool is_due_to_migration(const Json& result, const std::string& difference) {
  return is_of_0_1(result) && difference.find("memory.usable_gib") != std::string::npos;
}

}  // namespace serve::detail::studies
