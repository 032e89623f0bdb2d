#include "src/engine/config.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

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

void check_cache_parts(const Wiring& wiring, const ModelShape& shape, const CodecTable& codecs,
                       const std::string& quant) {
  if (!wiring.retentions.empty() && (sliding_window(shape) || shape.attention().kv_heads == 0)) {
    throw InputError(fmt::format("{} cannot drop tokens from a model with {}", wiring.retentions[0].policy,
                                 sliding_window(shape) ? "a sliding window" : "latent attention"));
  }
  if (wiring.retentions.size() > 1) {
    throw InputError(fmt::format("the cache has two KV eviction policies, {} and {}; keep one",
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

/// Adds the cache's sparse read, if it has one, to the codecs.
void resolve_sparse_read(EngineConfig& config, const Wiring& wiring) {
  if (wiring.sparse_reads.empty()) return;
  SparseRead read = wiring.sparse_reads.front()();
  const ModelShape& shape = config.model.shape;
  const auto refuse_if = [&](bool holds, const std::string& why) {
    if (holds) throw InputError(fmt::format("{} cannot read sparsely {}", read.policy, why));
  };
  refuse_if(wiring.sparse_reads.size() > 1, "beside " + wiring.sparse_reads.back()().policy + "; keep one");
  refuse_if(sliding_window(shape).has_value(), "in a model with a sliding window");
  refuse_if(shape.attention().kv_heads == 0, "in a model with latent attention");
  refuse_if(config.codecs.kv_window().has_value(), "under " + config.info.quant + ", which has a KV window");
  if (!wiring.retentions.empty())
    refuse_if(true, "beside " + wiring.retentions.front().policy + ", which evicts tokens");
  const ReadBudget& budget = read.budget;
  refuse_if(budget.page < 1 || budget.first_pages < 0 || budget.pages() <= budget.first_pages,
            fmt::format("with a budget of {} tokens: the pages that it always reads have {}", budget.tokens,
                        Tokens{budget.first_pages + 1} * budget.page));
  const auto attends = [](const Layer& layer) { return !layer.is_recurrent(); };
  refuse_if(std::ranges::none_of(shape.layers | std::views::drop(std::max(budget.dense_layers, 0)), attends),
            fmt::format("in {}, whose attention is all in the first {} layers, which stay dense", config.model.name,
                        budget.dense_layers));
  config.codecs.set_sparse_read(std::move(read));
}

void resolve_limits(EngineConfig& config, const EngineOptions& options) {
  EngineInfo& info = config.info;
  const Tokens positions = config.model.shape.max_positions;
  info.max_model_len =
      options.max_model_len.value_or(std::min(positions, info.runtime.max_model_len.value_or(positions)));
  config.truncates = options.max_model_len.has_value();
  info.max_num_seqs = options.max_num_seqs.value_or(info.runtime.max_num_seqs);
  info.max_num_batched_tokens = options.max_num_batched_tokens.value_or(info.runtime.max_num_batched_tokens);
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
    throw InputError(fmt::format("the drafter {} cannot run with {}: KV eviction would count rejected draft tokens",
                                 name, wiring.retentions.front().policy));
  }
  if (config.codecs.kv_window() && (drafters.front().uses_mtp || !config.traits.verifies_drafts_in_kv_window)) {
    const std::string backend = options.loaded_backend ? options.loaded_backend->info().name : options.backend;
    throw InputError(fmt::format("the drafter {} cannot run {}under {}, whose KV window cannot take draft tokens back",
                                 name, drafters.front().uses_mtp ? "" : "on " + backend + " ", config.info.quant));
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
    throw InputError(fmt::format(
        "sim has no text for the drafter {} to draft from: give --acceptance or --acceptance-from", drafter.policy));
  }
}

void check_simulator_flags(const EngineConfig& config, const EngineOptions& options) {
  for (const auto& [flag, is_given] :
       {std::pair{"weight-memory", options.weight_memory.has_value()},
        {"runtime", !options.runtime.empty()},
        {"quantization", !options.quantization.empty()},
        {"tensor-parallel-size", options.tensor_parallel_size != 1},
        {"enable-expert-parallel", options.enable_expert_parallel},
        {"max-cudagraph-capture-size", options.max_cudagraph_capture_size.has_value()}}) {
    if (is_given && config.has_tensors()) throw InputError(fmt::format("--{} works only on the sim back end", flag));
  }
  if (!options.replay_steps.empty() && (config.has_tensors() || options.loaded_backend)) {
    throw InputError("--replay-steps works only on the sim back end");
  }
}

/// All of these act on a step's tokens or its memory as soon as it is done.
void check_running_ahead(const EngineConfig& config, const Wiring& wiring, const EngineOptions& options) {
  if (!config.has_tensors() || !options.async_scheduling.value_or(false)) return;
  if (!config.traits.runs_ahead) throw InputError("--async-scheduling works only on the sim and cuda back ends");
  for (const auto& [feature, is_used] : {std::pair{"a drafter", !wiring.drafters.empty()},
                                         {"KV eviction", !wiring.retentions.empty()},
                                         {"a lower tier", options.host_memory > 0 || options.disk_memory > 0},
                                         {"a fleet", options.events != nullptr}}) {
    if (is_used) throw InputError(fmt::format("on cuda, --async-scheduling cannot run with {}", feature));
  }
}

}  // namespace

Duration EngineConfig::estimate(const StepLoad& load, std::string_view policy) const {
  if (step_time) return step_time(load);
  throw InputError(
      fmt::format("{} estimates a step's time, and no shipped profile describes this GPU; give --device a similar GPU, "
                  "or a profile that `servelab calibrate` has made",
                  policy));
}

void EngineConfig::require_prefix_cache(std::string_view method, const Moment& moment) const {
  if (reuses_prefixes) return;
  throw NeedsPrefixCache(fmt::format(
      "{}, in step {}: called {}(), though the cache '{}' reuses no prefixes; add an eviction policy such as lru",
      info.scheduler, moment.step, method, info.cache));
}

EngineConfig configure(const Model& model, const EngineOptions& options, const BackendFactory& factory,
                       const Policies& policies) {
  const Wiring& wiring = policies.wiring;
  EngineConfig config{.model = model,
                      .traits = factory.traits(),
                      .info = describe_policies(model, policies),
                      .reuses_prefixes = !wiring.evictions.empty(),
                      .hands_over = options.hands_over};
  policies.choose_codecs(config.codecs);
  check_options(options, model);
  check_simulator_flags(config, options);
  check_running_ahead(config, wiring, options);
  if (config.has_tensors()) require_runnable_layers(model.shape, options.backend);
  check_cache_parts(wiring, model.shape, config.codecs, policies.quant);
  resolve_sparse_read(config, wiring);
  if (options.hands_over && !wiring.retentions.empty()) {
    throw InputError(fmt::format("{} evicts tokens from a request's cache, which then cannot move to another replica",
                                 wiring.retentions.front().policy));
  }
  if (!options.quantization.empty()) config.model = with_quantization(model, options.quantization);
  config.info.stored_formats = stored_formats(config.model.shape, config.codecs, config.has_tensors());
  config.info.parallelism = options.parallelism();
  config.info.has_experts = model.shape.has_experts();
  config.no_load.window = sliding_window(model.shape).value_or(0);

  config.info.profile = factory.profile();
  config.info.runtime = factory.runtime();
  config.info.replayed_steps = options.replay_steps;
  resolve_limits(config, options);
  resolve_speculation(config, wiring, options, factory);
  size_pool(config, options, factory, wiring);
  size_tiers(config, options, factory, wiring);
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

}  // namespace serve::detail
