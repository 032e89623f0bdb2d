#include "src/workload/specs.hpp"

#include <algorithm>
#include <limits>

#include <fmt/format.h>

#include <serve/core/error.hpp>

#include "src/support/flags.hpp"
#include "src/support/words.hpp"

namespace serve::detail {
namespace {

constexpr double largest = std::numeric_limits<double>::max();

/// Calls `take` with each key and its value, and puts the key before the cause of a mistake.
void for_each_key(const std::string& text, const std::vector<std::string>& keys,
                  const std::function<void(const std::string&, const std::string&)>& take) {
  std::vector<std::string> seen;
  for (const std::string& part : split(text, ',')) {
    const std::size_t equals = part.find('=');
    if (equals == std::string::npos) throw InputError(fmt::format("'{}' is not KEY=VALUE", part));
    const std::string key = canonical_name(part.substr(0, equals));
    if (std::ranges::count(keys, key) == 0) throw InputError(unknown_name("key", key, keys));
    if (std::ranges::count(seen, key) > 0) throw InputError(fmt::format("{} is given twice in '{}'", key, text));
    seen.push_back(key);
    try {
      take(key, std::string(trim(part.substr(equals + 1))));
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}: {}", key, error.what()));
    }
  }
}

}  // namespace

Injection parse_injection(const std::string& text) {
  Injection injection;
  const auto take = [&](const std::string& key, const std::string& value) {
    if (key == "at") injection.at = Duration{to_real(value, {0, largest})};
    if (key == "count") injection.count = to_whole(value, {0, max_workload_requests});
    if (key == "input-len") injection.input_len = to_whole(value, {1, max_workload_tokens});
    if (key == "output-len") injection.output_len = to_whole(value, {1, max_workload_tokens});
    if (key == "group") injection.group = value;
  };
  for_each_key(text, {"at", "count", "input-len", "output-len", "group"}, take);
  return injection;
}

SloTier parse_slo_tier(const std::string& text) {
  SloTier tier;
  const auto take = [&](const std::string& key, const std::string& value) {
    if (key == "name") tier.name = value;
    if (key == "share") tier.share = to_real(value, {0, 1e12});
    if (key == "ttft-ms") tier.slo.ttft = Duration{to_real(value, {}) / 1000};
    if (key == "tpot-ms") tier.slo.tpot = Duration{to_real(value, {}) / 1000};
    if (key == "e2el-ms") tier.slo.e2el = Duration{to_real(value, {}) / 1000};
    if (key == "priority") tier.priority = static_cast<int>(to_whole(value, {-1e9, 1e9}));
  };
  for_each_key(text, {"name", "share", "ttft-ms", "tpot-ms", "e2el-ms", "priority"}, take);
  return tier;
}

std::string spell(const Injection& injection) {
  std::string text = fmt::format("at={},count={}", seconds(injection.at), injection.count);
  if (injection.input_len) text += fmt::format(",input-len={}", *injection.input_len);
  if (injection.output_len) text += fmt::format(",output-len={}", *injection.output_len);
  return text + ",group=" + injection.group;
}

std::string spell(const SloTier& tier) {
  std::string text = tier.name.empty() ? "" : fmt::format("name={},", tier.name);
  text += fmt::format("share={}", tier.share);
  const auto add_target = [&](const char* key, Duration target) {
    // 15 digits undo the rounding of the change of unit.
    if (target != forever) text += fmt::format(",{}={:.15g}", key, seconds(target) * 1000);
  };
  add_target("ttft-ms", tier.slo.ttft);
  add_target("tpot-ms", tier.slo.tpot);
  add_target("e2el-ms", tier.slo.e2el);
  if (tier.priority) text += fmt::format(",priority={}", *tier.priority);
  return text;
}

}  // namespace serve::detail
