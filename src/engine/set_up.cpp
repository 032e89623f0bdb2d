#include "src/engine/set_up.hpp"

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/model/tensors.hpp>
#include <serve/sim/calibration.hpp>
#include <serve/sim/sim.hpp>

#include "src/backend/cuda/backend.hpp"
#include "src/engine/backend_options.hpp"
#include "src/engine/speculation.hpp"
#include "src/support/words.hpp"

namespace serve::detail {
namespace {

constexpr Tokens largest_block_size = 1 << 20;
constexpr const char* no_profile = "none";

/// Gives the policies their settings, and records their names and parameters.
void adopt_policies(EngineState& state, Policies& policies, const EngineOptions& options) {
  state.wiring = std::move(policies.wiring);
  state.info = {.model = state.model.name,
                .synthetic_weights = state.model.synthetic(),
                .scheduler = std::move(policies.scheduler),
                .cache = std::move(policies.cache),
                .quant = std::move(policies.quant)};
  options.drafter.wire_erased(state.wiring);
  state.info.oracle = state.wiring.oracle;
  state.info.reads_length_hints = state.wiring.reads_length_hints();
  for (const auto& [key, value] : options.settings) {
    state.wiring.parameters.set(key, value);
  }
  for (const Parameter& parameter : state.wiring.parameters.all()) {
    state.info.parameters[parameter.key()] = parameter.value();
  }
}

void require_at_least(std::string_view flag, std::optional<std::int64_t> value, std::int64_t least) {
  if (value && *value < least) throw InputError(fmt::format("--{} must be at least {}, not {}", flag, least, *value));
}

void check_options(const EngineOptions& options, const Model& model) {
  require_at_least("max-num-seqs", options.max_num_seqs, 1);
  require_at_least("max-num-batched-tokens", options.max_num_batched_tokens, 1);
  require_at_least("max-model-len", options.max_model_len, 2);
  require_at_least("block-size", options.block_size, 1);
  require_at_least("num-blocks", options.num_blocks, 1);
  if (options.block_size > largest_block_size) {
    throw InputError(fmt::format("--block-size must be at most {}", largest_block_size));
  }
  if (options.num_blocks && options.cache_memory) throw InputError("give --num-blocks or --cache-memory, not both");
  if (options.max_model_len && *options.max_model_len > model.shape.max_positions) {
    throw InputError(fmt::format("--max-model-len {} is beyond the {} positions of {}", *options.max_model_len,
                                 model.shape.max_positions, model.name));
  }
  if (model.shape.lanes() == 0) throw InputError(model.name + " has no attention layer, which is not supported");
}

void check_cache_parts(const Wiring& wiring, const CodecTable& codecs, const std::string& quant) {
  if (wiring.retentions.size() > 1) {
    throw InputError(
        fmt::format("the cache has two retention policies, {} and {}; keep one, or wrap one in the other as "
                    "docs/retention.md shows",
                    wiring.retentions[0].policy, wiring.retentions[1].policy));
  }
  if (!wiring.retentions.empty() && codecs.kv_window()) {
    throw InputError(fmt::format("{} cannot drop tokens under {}, whose KV window codes neighbouring tokens together",
                                 wiring.retentions[0].policy, quant));
  }
  if (wiring.evictions.size() > 1) {
    throw InputError(fmt::format("the cache has two eviction policies, {} and {}; keep one", wiring.evictions[0].policy,
                                 wiring.evictions[1].policy));
  }
  if (wiring.evictions.empty() && !wiring.placements.empty()) {
    throw InputError(
        fmt::format("{0} places checkpoints, but nothing is cached without an eviction policy; try lru+{0}",
                    wiring.placements.front().policy));
  }
}

SimOptions sim_options(const EngineOptions& options) {
  SimOptions sim{.weight_memory = options.weight_memory};
  if (options.replay_steps.empty()) return sim;
  sim.step_times.emplace();
  for (const TimedStep& step : read_step_log(options.replay_steps).steps) {
    sim.step_times->push_back(step.duration);
    sim.step_loads.push_back(step.load);
  }
  return sim;
}

std::shared_ptr<Backend> load_backend(const EngineState& state, const CodecTable& codecs,
                                      const EngineOptions& options) {
  if (options.loaded_backend) return options.loaded_backend;
  if (options.backend == "sim") return make_sim_backend(state.model, codecs, *state.info.profile, sim_options(options));
  return make_backend(state.model, codecs, backend_options(options));
}

void resolve_limits(EngineState& state, const EngineOptions& options) {
  EngineInfo& info = state.info;
  info.replayed_steps = options.replay_steps;
  info.profile = profile_for(options);
  const Tokens positions = state.model.shape.max_positions;
  const Tokens usual_length =
      on_sim(options) ? std::min(positions, info.profile->max_model_len.value_or(positions)) : positions;
  info.max_model_len = options.max_model_len.value_or(usual_length);
  state.truncates = options.max_model_len.has_value();
  info.max_num_seqs = options.max_num_seqs;
  info.max_num_batched_tokens = options.max_num_batched_tokens;
  info.enable_chunked_prefill = options.enable_chunked_prefill;
  info.seed = options.seed;
}

void check_sim_flags(const EngineOptions& options) {
  if (options.weight_memory && !on_sim(options)) throw InputError("--weight-memory works only on the sim back end");
  if (!options.replay_steps.empty() && (!on_sim(options) || options.loaded_backend)) {
    throw InputError("--replay-steps works only on the sim back end");
  }
}

void check_real_backend(const EngineState& state) {
  const EngineInfo& info = state.info;
  if (info.backend.has_mtp != state.model.shape.mtp) {
    throw InputError("a loaded back end must hold the model with_mtp() if the drafter uses that head, and only then");
  }
  if (!state.wiring.retentions.empty() && !state.backend->edit({})) {
    throw InputError(fmt::format("the back end '{}' cannot drop tokens, as {} needs", info.backend.name, info.cache));
  }
}

void start_policies(EngineState& state) {
  Setup& setup = state.setup;
  setup.shape = &state.model.shape;
  setup.block_size = state.info.block_size;
  setup.page = state.layout->page();
  setup.slot = state.layout->slot();
  setup.saved_state = state.layout->saved_state();
  setup.capacity = state.layout->capacity();
  setup.seed = state.info.seed;
  const ModelShape& shape = state.model.shape;
  for (const TensorSpec& tensor : tensors_of(shape)) {
    const bool in_layers = tensor.role && tensor.role != Role::embedding && tensor.role != Role::head;
    setup.token_operations += in_layers ? 2.0 * tensor.elements() : 0;
  }
  setup.pair_operations = 4.0 * shape.count(Mixer::attention) * shape.attention.query_width();
  for (const auto& start : state.wiring.starts) {
    start(setup);
  }
}

}  // namespace

std::string profile_of_gpu(std::string_view name) {
  // Whole names, since the PCIe, 40 GB and laptop cards of these families have other rates.
  constexpr std::array<std::pair<std::string_view, const char*>, 5> known{{{"NVIDIA A10G", "a10g"},
                                                                           {"NVIDIA A100-SXM4-80GB", "a100"},
                                                                           {"NVIDIA H100 80GB HBM3", "h100"},
                                                                           {"NVIDIA H200", "h200"},
                                                                           {"NVIDIA GeForce RTX 4090", "rtx4090"}}};
  for (const auto& [gpu, profile] : known) {
    if (name == gpu) return profile;
  }
  return {};
}

std::shared_ptr<const DeviceProfile> profile_for(const EngineOptions& options) {
  if (options.profile) return std::make_shared<const DeviceProfile>(with_derived_rates(*options.profile));
  std::string device = options.device;
  if (device.empty() && on_gpu(options)) {
    device = profile_of_gpu(options.loaded_backend ? options.loaded_backend->info().device : gpu_name());
    if (device.empty()) return std::make_shared<const DeviceProfile>(DeviceProfile{.name = no_profile});
  }
  // A replay must have the layout, the front end and the estimates that the real run had.
  if (device.empty()) device = on_sim(options) && options.replay_steps.empty() ? "a10g-vllm" : "cpu";
  return std::make_shared<const DeviceProfile>(load_profile(device));
}

std::string default_cache(const ModelShape& shape, const EngineOptions& options) {
  return on_sim(options) && shape.hybrid() && profile_for(options)->vllm_layout ? "none" : "lru";
}

void set_up(EngineState& state, const Model& model, const EngineOptions& options, Policies policies) {
  state.model = model;
  adopt_policies(state, policies, options);
  CodecTable codecs;
  policies.choose_codecs(codecs);
  state.info.stored_formats = stored_formats(model.shape, codecs);

  check_options(options, model);
  check_cache_parts(state.wiring, codecs, state.info.quant);
  resolve_limits(state, options);
  set_up_speculation(state, codecs, options);  // From here on, state.model may have an MTP head that `model` lacks.
  check_sim_flags(options);
  set_up_pool(state, codecs, options);
  if (options.checks_only) return;

  const DeviceProfile& profile = *state.info.profile;
  if (!on_gpu(options) || profile.name != no_profile) {
    state.cost_model = std::make_unique<CostModel>(profile, state.model.shape, codecs, options.weight_memory);
  }
  state.backend = load_backend(state, codecs, options);
  state.backend->reserve(pool_extent(state));
  state.info.backend = state.backend->info();
  if (!on_sim(options)) check_real_backend(state);
  start_policies(state);
}

}  // namespace serve::detail
