#include "kernels/cuda/tuning.hpp"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <set>
#include <sstream>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <serve/core/error.hpp>

#include "kernels/cuda/runtime.hpp"

namespace serve::detail::gpu {
namespace {

/// What `bench_gpu --tune` has found, by the name that CUDA gives a GPU. Any other GPU has the defaults.
std::string_view tuned_for(const std::string& gpu) {
  static const std::map<std::string, std::string_view> table{};
  const auto row = table.find(gpu);
  return row != table.end() ? row->second : "";
}

void apply_setting(std::string_view setting, Tuning& tuning) {
  std::vector<std::string> known;
  for (const TuningKey& key : tuning_keys()) {
    for (const int value : key.values) {
      if (setting != fmt::format("{}={}", key.name, value)) continue;
      tuning.*key.member = value;
      return;
    }
    known.push_back(fmt::format("{}={}", key.name, fmt::join(key.values, "|")));
  }
  throw InputError(fmt::format("SERVE_CUDA_TUNING has '{}'; it takes {}", setting, fmt::join(known, ", ")));
}

}  // namespace

std::span<const TuningKey> tuning_keys() {
  static const TuningKey keys[] = {{"bf16_ring_bytes", &Tuning::bf16_ring_bytes, {0, 4096, 6144}},
                                   {"packed_ring_bytes", &Tuning::packed_ring_bytes, {0, 4096, 6144}},
                                   {"thin_occupancy_percent", &Tuning::thin_occupancy_percent, {50, 75, 100}},
                                   {"most_tiled_rows", &Tuning::most_tiled_rows, {64, 128, 256, 512}},
                                   {"blas_lt_choice", &Tuning::blas_lt_choice, {0, 1, 2, 3}},
                                   {"chunk_tokens", &Tuning::chunk_tokens, {16, 32}},
                                   {"attention_blocks", &Tuning::attention_blocks, {1, 2, 4}},
                                   {"one_token_delta", &Tuning::one_token_delta, {0, 1}},
                                   {"most_sliced_rows", &Tuning::most_sliced_rows, {0, 16, 128}},
                                   {"overlap", &Tuning::overlap, {0, 1}}};
  return keys;
}

Tuning parse_tuning(std::string_view text) {
  std::string spaced(text);
  std::ranges::replace(spaced, ',', ' ');
  std::istringstream settings(spaced);
  std::set<std::string> names;
  Tuning tuning;
  for (std::string setting; settings >> setting;) {
    apply_setting(setting, tuning);
    const std::string name = setting.substr(0, setting.find('='));
    if (!names.insert(name).second) throw InputError(fmt::format("SERVE_CUDA_TUNING has '{}' twice", name));
  }
  return tuning;
}

std::string format_tuning(const Tuning& tuning) {
  std::vector<std::string> settings;
  for (const TuningKey& key : tuning_keys()) {
    if (tuning.*key.member != Tuning{}.*key.member)
      settings.push_back(fmt::format("{}={}", key.name, tuning.*key.member));
  }
  return fmt::format("{}", fmt::join(settings, ","));
}

Tuning& tuning() {
  static const char* const given = std::getenv("SERVE_CUDA_TUNING");
  static Tuning in_use = parse_tuning(given != nullptr ? given : tuned_for(device().name));
  return in_use;
}

}  // namespace serve::detail::gpu
