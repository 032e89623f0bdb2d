#include "src/results/provenance.hpp"

#include <nlohmann/json.hpp>

#include <serve/core/version.hpp>
#include <serve/sim/profile.hpp>

#include "src/loader/checksum.hpp"
#include "src/results/caveats.hpp"
#include "src/support/machine.hpp"

namespace serve::detail {
namespace {

using Object = nlohmann::ordered_json;

Object model_json(const EngineInfo& engine) {
  const Footprint& sizes = engine.footprint;
  return {{"name", engine.model},
          {"synthetic_weights", engine.synthetic_weights},
          {"parameters", sizes.parameters},
          {"nominal_bits", 8.0 * sizes.weights / sizes.parameters},
          {"resident_bits", 8.0 * engine.backend.resident_weights / sizes.parameters},
          {"weight_bytes", sizes.weights},
          {"kv_bytes_per_token", static_cast<double>(sizes.page) / engine.block_size},
          {"state_bytes", sizes.slot}};
}

Object backend_json(const BackendInfo& backend) {
  return {{"name", backend.name},
          {"device", backend.device},
          {"instruction_set", backend.instruction_set},
          {"activations", backend.activations},
          {"threads", backend.threads},
          {"batch_invariant", backend.batch_invariant},
          {"graphs", backend.graphs}};
}

Object limits_json(const EngineInfo& engine) {
  return {{"max_num_seqs", engine.max_num_seqs},
          {"max_num_batched_tokens", engine.max_num_batched_tokens},
          {"max_model_len", engine.max_model_len},
          {"enable_chunked_prefill", engine.enable_chunked_prefill},
          {"pool_layout", engine.pool_layout == PoolLayout::vllm ? "vllm" : "native"},
          {"block_size", engine.block_size},
          {"num_blocks", engine.cache_memory / engine.footprint.page},
          {"cache_memory", engine.cache_memory}};
}

Object profile_json(const DeviceProfile& profile) {
  Object values = Object::object();
  for (const auto& [key, value] : settings_of(profile)) {
    values[key] = value;
  }
  return {{"name", profile.name}, {"calibrated", profile.calibrated}, {"values", values}};
}

Object settings_json(BenchSettings settings, const EngineInfo& engine) {
  if (settings.engine.policies.cache.empty()) settings.engine.policies.cache = engine.cache;
  Flags flags;
  add_bench_flags(flags, settings);
  return flags_json(flags);
}

}  // namespace

const std::string& program_digest() {
  static const std::string digest = hash_file("/proc/self/exe", HashKind::sha256);
  return digest;
}

Object flags_json(const Flags& flags) {
  Object values;
  for (const Flag& flag : flags.all()) {
    const std::vector<std::string> texts = flag.get();
    if (!texts.empty()) values[flag.name] = flag.kind == Flag::Kind::list ? Object(texts) : Object(texts.front());
  }
  return values;
}

Object engine_provenance(const EngineInfo& engine) {
  return {{"version", version()},
          {"program_sha256", program_digest()},
          {"compiler", __VERSION__},
          {"processor", processor_name()},
          {"caveats", caveats(engine)},
          {"simulated", !engine.backend.has_tensors},
          {"oracle", engine.oracle},
          {"scheduler", engine.scheduler},
          {"cache", engine.cache},
          {"quant", engine.quant},
          {"drafter", engine.drafter},
          {"draft_tokens", engine.draft_tokens},
          {"parameters", engine.parameters},
          {"seed", engine.seed},
          {"model", model_json(engine)},
          {"backend", backend_json(engine.backend)},
          {"limits", limits_json(engine)}};
}

Object provenance_json(const BenchSettings& settings, const EngineInfo& engine) {
  Object json = engine_provenance(engine);
  json["profile"] = profile_json(*engine.profile);
  json["trace_sha256"] = trace_digest(settings.workload);
  json["settings"] = settings_json(settings, engine);
  return json;
}

}  // namespace serve::detail
