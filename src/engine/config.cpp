#include "src/engine/config.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include <fmt/format.h>

#include <serve/model/tensors.hpp>

#include "src/support/words.hpp"

namespace serve::detail {
namespace {

constexpr Tokens largest_block_size = 1 << 20;

EngineInfo describe_policies(const Model& model, const Policies& policies) {
  EngineInfo info{.model = model.name,
                  .synthetic_weights = model.synthetic(),
                  .scheduler = policies.scheduler,
                  .cache = policies.cache,
                  .quant = policies.quant,
                  .oracle = policies.wiring.oracle,
                  .reads_length_hints = policies.wiring.reads_length_hints()};
  for (const Parameter& parameter : policies.wiring.parameters.all()) {
    info.parameters[parameter.key()] = parameter.value();
  }
  return info;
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
  if (model.shape.attention_layers() == 0)
    throw InputError(model.name + " has no attention layer, which is not supported");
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

void resolve_limits(EngineConfig& config, const EngineOptions& options) {
  EngineInfo& info = config.info;
  const Tokens positions = config.model.shape.max_positions;
  info.max_model_len =
      options.max_model_len.value_or(std::min(positions, info.runtime.max_model_len.value_or(positions)));
  config.truncates = options.max_model_len.has_value();
  info.max_num_seqs = options.max_num_seqs;
  info.max_num_batched_tokens = options.max_num_batched_tokens;
  info.enable_chunked_prefill = options.enable_chunked_prefill;
  info.seed = options.seed;
}

void check_speculation(const EngineConfig& config, const Wiring& wiring, const EngineOptions& options) {
  const std::vector<Wiring::Drafter>& drafters = wiring.drafters;
  const std::string& name = drafters.front().policy;
  if (drafters.size() > 1) throw InputError(fmt::format("there are two drafters, {} and {}", name, drafters[1].policy));
  if (options.draft_tokens < 1 || options.draft_tokens > most_draft_tokens) {
    throw InputError(
        fmt::format("--draft-tokens must be from 1 to {}, not {}", most_draft_tokens, options.draft_tokens));
  }
  if (const double rate = options.draft_rate.value_or(0); std::isnan(rate) || rate < 0 || rate > 1) {
    throw InputError("--draft-rate must be from 0 to 1");
  }
  if (!wiring.retentions.empty()) {
    throw InputError(fmt::format("the drafter {} cannot run with {}: token retention would count rejected guesses",
                                 name, wiring.retentions.front().policy));
  }
  if (config.codecs.kv_window() && (drafters.front().uses_mtp || !config.traits.verifies_drafts_in_kv_window)) {
    const std::string backend = options.loaded_backend ? options.loaded_backend->info().name : options.backend;
    throw InputError(fmt::format("the drafter {} cannot run {}under {}, whose KV window cannot take guesses back", name,
                                 drafters.front().uses_mtp ? "" : "on " + backend + " ", config.info.quant));
  }
}

/// Refuses what cannot be exact, and gives the model its MTP head if the drafter uses that.
void resolve_speculation(EngineConfig& config, const Wiring& wiring, const EngineOptions& options,
                         const BackendFactory& factory) {
  const bool has_rates = !options.acceptance.empty() || !options.acceptance_from.empty();
  if (wiring.drafters.empty()) {
    if (has_rates || options.draft_rate > 0) {
      throw InputError("--acceptance, --acceptance-from and --draft-rate need a --drafter");
    }
    return;
  }
  check_speculation(config, wiring, options);
  const Wiring::Drafter& drafter = wiring.drafters.front();
  config.info.drafter = drafter.policy;
  config.info.draft_tokens = options.draft_tokens;
  if (drafter.uses_mtp) config.model = with_mtp(config.model);
  if (config.has_tensors() && (has_rates || options.draft_rate)) {
    throw InputError("--acceptance, --acceptance-from and --draft-rate work only on the sim back end");
  }
  config.draft_model = factory.draft_model();
  config.info.simulates_drafts = config.draft_model != nullptr;
  if (!config.has_tensors() && !config.draft_model && options.draft_rate != 0) {
    throw InputError(fmt::format("sim has no text for the drafter {} to guess: give --acceptance or --acceptance-from",
                                 drafter.policy));
  }
}

void check_simulator_flags(const EngineConfig& config, const EngineOptions& options) {
  if (options.weight_memory && config.has_tensors()) throw InputError("--weight-memory works only on the sim back end");
  if (!options.replay_steps.empty() && (config.has_tensors() || options.loaded_backend)) {
    throw InputError("--replay-steps works only on the sim back end");
  }
}

}  // namespace

EngineConfig configure(const Model& model, const EngineOptions& options, const BackendFactory& factory,
                       const Policies& policies) {
  const Wiring& wiring = policies.wiring;
  EngineConfig config{.model = model,
                      .traits = factory.traits(),
                      .info = describe_policies(model, policies),
                      .reuses_prefixes = !wiring.evictions.empty()};
  policies.choose_codecs(config.codecs);
  config.info.stored_formats = stored_formats(model.shape, config.codecs);
  check_options(options, model);
  require_runnable_layers(model.shape, options.backend);
  check_cache_parts(wiring, config.codecs, policies.quant);

  config.info.profile = factory.profile();
  config.info.runtime = factory.runtime();
  config.info.replayed_steps = options.replay_steps;
  resolve_limits(config, options);
  resolve_speculation(config, wiring, options, factory);
  check_simulator_flags(config, options);
  size_pool(config, options, factory, wiring);
  if (!options.checks_only) config.step_time = factory.step_time(config.model.shape, config.codecs);
  return config;
}

std::shared_ptr<Backend> load_backend(const EngineConfig& config, const BackendFactory& factory, const Wiring& wiring) {
  std::shared_ptr<Backend> backend = factory.load(config.model, config.codecs);
  backend->reserve(pool_extent(config));
  if (!config.has_tensors()) return backend;
  if (backend->info().has_mtp != config.model.shape.mtp) {
    throw InputError("a loaded back end must hold the model with_mtp() if the drafter uses that head, and only then");
  }
  if (!wiring.retentions.empty() && !backend->edit({})) {
    throw InputError(
        fmt::format("the back end '{}' cannot drop tokens, as {} needs", backend->info().name, config.info.cache));
  }
  return backend;
}

namespace {

constexpr Tokens default_block_size = 16;
constexpr Bytes largest_pool = Bytes{1} << 56;

/// vLLM enlarges its blocks until one attention layer's page holds one recurrent layer's state, in which the
/// convolution's window has room for the draft tokens too.
Tokens vllm_block_size(ModelShape shape, const CodecTable& codecs, Tokens draft_tokens) {
  const Tokens least = fitting_block_size(codecs, default_block_size);
  if (!shape.hybrid()) return least;
  for (Layer& layer : shape.layers) {
    if (auto* net = std::get_if<DeltaNetShape>(&layer.mixer)) net->conv_taps += static_cast<int>(draft_tokens);
  }
  const Footprint sizes = footprint(shape, codecs, least);
  const Bytes layer_state = (sizes.slot - sizes.kv_window) / shape.recurrent_layers();
  return ceil_div(layer_state, sizes.page / shape.attention_layers()) * least;
}

/// The largest step, with the rest left empty.
PoolExtent step_extent(const EngineInfo& info) {
  const bool budget_binds = info.max_num_batched_tokens / info.max_model_len < info.max_num_seqs;
  const Tokens tokens = budget_binds ? info.max_num_batched_tokens : info.max_num_seqs * info.max_model_len;
  const std::int64_t sequences = std::min(info.max_num_seqs, tokens);
  return {.block_size = info.block_size,
          .step_tokens = tokens,
          .step_sequences = sequences,
          .step_drafts = std::min(sequences * info.draft_tokens, tokens)};
}

/// Under the shipped scheme whose weights are in `Group`s.
template <class Group>
bool would_fit(const EngineConfig& config, const BackendFactory& factory) {
  CodecTable codecs;
  codecs.set_weights(AnyCodec::packed<Group>());
  codecs.set_weights(Role::delta_rates, Bf16Codec{});
  const ModelShape& shape = config.model.shape;
  const Footprint sizes = footprint(shape, codecs, default_block_size);
  return factory.pool_room(shape, codecs, step_extent(config.info)).most >= sizes.slot + sizes.page;
}

[[noreturn]] void refuse_model(const EngineConfig& config, const BackendFactory& factory, const PoolRoom& room) {
  const Footprint& sizes = config.info.footprint;
  std::string advice = "no --quant would fit, so choose a smaller model";
  if (would_fit<Int4Group>(config, factory)) advice = "--quant int4 would fit";
  if (would_fit<Int8Group>(config, factory)) advice = "--quant int8 would fit";
  throw InputError(fmt::format("{} in {} does not fit in memory: it needs {}, and {} has room for {}; {}",
                               config.model.name, config.info.quant,
                               format_size(room.weights + sizes.slot + sizes.page), room.holder,
                               format_size(std::max<Bytes>(0, room.weights + room.most)), advice));
}

Bytes pool_budget(const EngineConfig& config, const EngineOptions& options, const BackendFactory& factory) {
  const PoolRoom room = factory.pool_room(config.model.shape, config.codecs, step_extent(config.info));
  const Bytes page = config.info.footprint.page;
  if (room.most < config.info.footprint.slot + page) refuse_model(config, factory, room);
  if (!options.cache_memory && !options.num_blocks) return room.by_default;

  const Bytes asked = options.num_blocks ? std::min(*options.num_blocks, largest_pool / page) * page
                                         : std::min(*options.cache_memory, largest_pool);
  if (asked <= room.most || room.may_exceed) return asked;
  throw InputError(fmt::format("a pool of {} does not fit in memory: {} has room for {} beside the weights{}",
                               format_size(asked), room.holder, format_size(room.most),
                               config.has_tensors() ? "" : "; to imagine a larger one, raise usable_gib in a profile"));
}

/// The sizes in whole blocks.
PoolSizes vllm_sizes(const EngineConfig& config, PoolSizes sizes) {
  const EngineInfo& info = config.info;
  const ModelShape& shape = config.model.shape;
  const auto blocks_for = [&](Bytes bytes) { return ceil_div(bytes, sizes.page); };
  // A block serves a group of as many layers as have attention, so a state takes one for each recurrent group. If
  // --block-size has made them too small for that it takes more, except on paper, where only the counts mean anything.
  const std::int64_t groups = ceil_div(shape.recurrent_layers(), shape.attention_layers());
  const std::int64_t by_size = info.runtime.fixed_step ? 0 : blocks_for(sizes.slot - info.footprint.kv_window);
  const std::int64_t state_blocks = std::max(groups, by_size);
  // vLLM rolls back by keeping a state for each draft token.
  sizes.slot = ((1 + info.draft_tokens) * state_blocks + blocks_for(info.footprint.kv_window)) * sizes.page;
  sizes.saved_state = blocks_for(sizes.saved_state) * sizes.page;
  return sizes;
}

}  // namespace

void size_pool(EngineConfig& config, const EngineOptions& options, const BackendFactory& factory,
               const Wiring& wiring) {
  const ModelShape& shape = config.model.shape;
  const CodecTable& codecs = config.codecs;
  EngineInfo& info = config.info;
  // It goes by the device and the flags alone, so that no policy in a sweep brings an allocator of its own.
  info.pool_layout = options.pool_layout.value_or(info.runtime.pool_layout);
  const bool as_vllm = info.pool_layout == PoolLayout::vllm;
  if (as_vllm && config.has_tensors()) throw InputError("--pool-layout vllm: it runs only on the sim back end");
  info.block_size = options.block_size.value_or(as_vllm ? vllm_block_size(shape, codecs, info.draft_tokens)
                                                        : fitting_block_size(codecs, default_block_size));
  check_block_size(codecs, info.block_size);
  info.footprint = footprint(shape, codecs, info.block_size);
  if (!wiring.retentions.empty())
    config.retention = RetentionPlan(wiring.retentions.front(), shape, codecs, info.block_size);
  info.cache_memory = pool_budget(config, options, factory);
}

std::unique_ptr<Layout> make_layout(const EngineConfig& config, const Wiring& wiring, Moment& moment) {
  const EngineInfo& info = config.info;
  const PoolSizes sizes{info.block_size, info.cache_memory, info.footprint.page, info.footprint.slot,
                        info.footprint.saved_state};
  std::unique_ptr<Layout> layout = info.pool_layout == PoolLayout::native
                                       ? make_native_layout(sizes, wiring, moment)
                                       : make_vllm_layout(vllm_sizes(config, sizes), wiring, moment);
  if (layout->most_pages() > 0) return layout;
  throw InputError(fmt::format("a pool of {} cannot hold one request: a page takes {} and a recurrent state {}",
                               format_size(info.cache_memory), format_size(layout->page()),
                               format_size(layout->slot())));
}

PoolExtent pool_extent(const EngineConfig& config) {
  const EngineInfo& info = config.info;
  const auto how_many = [&](Bytes size) {
    return size == 0 ? 0 : std::min<std::int64_t>(info.cache_memory / size, std::numeric_limits<std::int32_t>::max());
  };
  PoolExtent extent = step_extent(info);
  extent.budget = info.cache_memory;
  extent.pages = how_many(info.footprint.page);
  extent.slots = std::min(how_many(info.footprint.slot), info.max_num_seqs);
  extent.saved_states = config.reuses_prefixes ? how_many(info.footprint.saved_state) : 0;
  return extent;
}

}  // namespace serve::detail
