// The pool's layout, block size and budget, and the refusal of a model that leaves no room for one.

#include <algorithm>
#include <functional>
#include <limits>

#include <fmt/format.h>
#include <sys/resource.h>

#include <serve/core/error.hpp>
#include <serve/policies/quant/int4.hpp>
#include <serve/policies/quant/int8.hpp>

#include "src/backend/cuda/backend.hpp"
#include "src/engine/set_up.hpp"
#include "src/support/machine.hpp"
#include "src/support/words.hpp"

namespace serve::detail {
namespace {

constexpr Tokens default_block_size = 16;
constexpr double usual_utilization = 0.9;
constexpr Bytes largest_pool = Bytes{1} << 56;

/// It goes by the device and the flags alone, so that no policy in a sweep brings an allocator of its own.
PoolLayout choose_layout(const DeviceProfile& profile, const EngineOptions& options) {
  if (options.pool_layout == PoolLayout::vllm && !on_sim(options)) {
    throw InputError("--pool-layout vllm: it runs only on the sim back end");
  }
  return options.pool_layout.value_or(profile.vllm_layout && on_sim(options) ? PoolLayout::vllm : PoolLayout::native);
}

/// vLLM enlarges its blocks until one attention layer's page holds one recurrent layer's state, in which the
/// convolution's window has room for the guesses too.
Tokens vllm_block_size(ModelShape shape, const CodecTable& codecs, Tokens draft_tokens) {
  const Tokens least = fitting_block_size(codecs, default_block_size);
  if (!shape.hybrid()) return least;
  shape.delta_net.conv_taps += static_cast<int>(draft_tokens);
  const Footprint sizes = footprint(shape, codecs, least);
  const Bytes layer_state = (sizes.slot - sizes.kv_window) / shape.count(Mixer::delta_net);
  return ceil_div(layer_state, sizes.page / shape.count(Mixer::attention)) * least;
}

/// What would be left for the pool under some codecs; negative if the weights alone do not fit.
using Room = std::function<Bytes(const CodecTable&)>;

template <QuantScheme Scheme>
bool would_fit(const ModelShape& shape, const Room& room) {
  CodecTable codecs;
  Scheme{}.choose(codecs);
  const Footprint sizes = footprint(shape, codecs, default_block_size);
  return room(codecs) >= sizes.slot + sizes.page;
}

[[noreturn]] void refuse_model(const EngineState& state, Bytes left, Bytes weights, const Room& room,
                               std::string_view where) {
  const ModelShape& shape = state.model.shape;
  const Footprint& sizes = state.info.footprint;
  std::string advice = "no --quant would fit, so choose a smaller model";
  if (would_fit<Int4>(shape, room)) advice = "--quant int4 would fit";
  if (would_fit<Int8>(shape, room)) advice = "--quant int8 would fit";
  throw InputError(fmt::format("{} in {} does not fit in memory: it needs {}, and {} has room for {}; {}",
                               state.model.name, state.info.quant, format_size(weights + sizes.slot + sizes.page),
                               where, format_size(std::max<Bytes>(0, weights + left)), advice));
}

std::string holder_of_pool(const EngineState& state, const EngineOptions& options) {
  if (on_sim(options)) return "the device " + state.info.profile->name;
  return on_gpu(options) ? gpu_name() : "this machine";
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

/// What the machine, its GPU or the simulated device, has room for beside the weights.
Bytes room_for_pool(const EngineState& state, const CodecTable& codecs, const EngineOptions& options) {
  const ModelShape& shape = state.model.shape;
  const DeviceProfile& profile = *state.info.profile;
  const bool simulated = on_sim(options);
  const double beyond_usual = options.gpu_memory_utilization.value_or(usual_utilization) / usual_utilization - 1;
  const Room room = [&](const CodecTable& table) {
    if (simulated) {
      const double for_drafts = state.info.draft_tokens > 0 ? profile.memory.speculation_workspace : 0;
      return CostModel(profile, shape, table, options.weight_memory).cache_memory() -
             static_cast<Bytes>(for_drafts - beyond_usual * profile.memory.usable);
    }
    if (on_gpu(options)) {
      const auto beside_weights = options.loaded_backend ? options.loaded_backend->info().device_memory : std::nullopt;
      return gpu_pool_room(shape, table, step_extent(state.info), beside_weights,
                           options.gpu_memory_utilization.value_or(1));
    }
    const Bytes to_load = options.loaded_backend ? 0 : footprint(shape, table, default_block_size).lowered_weights;
    return static_cast<Bytes>((1 + beyond_usual) * static_cast<double>(usable_memory())) - to_load;
  };
  const Bytes left = room(codecs);
  if (left < state.info.footprint.slot + state.info.footprint.page) {
    const Bytes weights = simulated ? state.info.footprint.weights : state.info.footprint.lowered_weights;
    refuse_model(state, left, weights, room, holder_of_pool(state, options));
  }
  return left;
}

/// A real back end reserves addresses for the whole budget in pages, in slots and in saved states.
Bytes within_address_limit(Bytes room) {
  rlimit limit{};
  return getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY ? room / 4 : room;
}

Bytes pool_budget(const EngineState& state, const CodecTable& codecs, const EngineOptions& options) {
  const Bytes room = room_for_pool(state, codecs, options);
  const Bytes page = state.info.footprint.page;
  if (!options.cache_memory && !options.num_blocks) {
    return on_sim(options) || on_gpu(options) ? room : within_address_limit(room);
  }

  const Bytes asked = options.num_blocks ? std::min(*options.num_blocks, largest_pool / page) * page
                                         : std::min(*options.cache_memory, largest_pool);
  // Neither a replay nor a schedule on paper says anything about a device's memory.
  const DeviceProfile& profile = *state.info.profile;
  if (asked <= room || (on_sim(options) && (profile.fixed_step || !options.replay_steps.empty()))) return asked;
  throw InputError(fmt::format("a pool of {} does not fit in memory: {} has room for {} beside the weights{}",
                               format_size(asked), holder_of_pool(state, options), format_size(room),
                               on_sim(options) ? "; to imagine a larger one, raise usable_gib in a profile" : ""));
}

/// The sizes in whole blocks.
PoolSizes vllm_sizes(const EngineState& state, PoolSizes sizes) {
  const EngineInfo& info = state.info;
  const ModelShape& shape = state.model.shape;
  const auto blocks_for = [&](Bytes bytes) { return ceil_div(bytes, sizes.page); };
  // A block serves a group of as many layers as have attention, so a state takes one for each recurrent group. If
  // --block-size has made them too small for that it takes more, except on paper, where only the counts mean anything.
  const std::int64_t groups = ceil_div(shape.count(Mixer::delta_net), shape.count(Mixer::attention));
  const std::int64_t by_size = info.profile->fixed_step ? 0 : blocks_for(sizes.slot - info.footprint.kv_window);
  const std::int64_t state_blocks = std::max(groups, by_size);
  // vLLM rolls back by keeping a state for each guess.
  sizes.slot = ((1 + info.draft_tokens) * state_blocks + blocks_for(info.footprint.kv_window)) * sizes.page;
  sizes.saved_state = blocks_for(sizes.saved_state) * sizes.page;
  return sizes;
}

std::unique_ptr<Layout> make_layout(EngineState& state) {
  const EngineInfo& info = state.info;
  const PoolSizes sizes{info.block_size, info.cache_memory, info.footprint.page, info.footprint.slot,
                        info.footprint.saved_state};
  if (info.pool_layout == PoolLayout::native) return make_native_layout(sizes, state.wiring, state.moment);
  return make_vllm_layout(vllm_sizes(state, sizes), state.wiring, state.moment);
}

}  // namespace

void set_up_pool(EngineState& state, const CodecTable& codecs, const EngineOptions& options) {
  const ModelShape& shape = state.model.shape;
  EngineInfo& info = state.info;
  info.pool_layout = choose_layout(*info.profile, options);
  const bool as_vllm = info.pool_layout == PoolLayout::vllm;
  info.block_size = options.block_size.value_or(as_vllm ? vllm_block_size(shape, codecs, info.draft_tokens)
                                                        : fitting_block_size(codecs, default_block_size));
  check_block_size(codecs, info.block_size);
  info.footprint = footprint(shape, codecs, info.block_size);
  if (!state.wiring.retentions.empty()) {
    state.retention = RetentionPlan(state.wiring.retentions.front(), shape, codecs, info.block_size);
  }
  info.cache_memory = pool_budget(state, codecs, options);
  state.layout = make_layout(state);
  if (state.pool_tokens() <= 0) {
    throw InputError(fmt::format("a pool of {} cannot hold one request: a page takes {} and a recurrent state {}",
                                 format_size(info.cache_memory), format_size(state.layout->page()),
                                 format_size(state.layout->slot())));
  }
}

PoolExtent pool_extent(const EngineState& state) {
  const EngineInfo& info = state.info;
  const auto how_many = [&](Bytes size) {
    return size == 0 ? 0 : std::min<std::int64_t>(info.cache_memory / size, std::numeric_limits<std::int32_t>::max());
  };
  PoolExtent extent = step_extent(info);
  extent.budget = info.cache_memory;
  extent.pages = how_many(info.footprint.page);
  extent.slots = std::min(how_many(info.footprint.slot), info.max_num_seqs);
  extent.saved_states = state.reuses_prefixes() ? how_many(info.footprint.saved_state) : 0;
  return extent;
}

}  // namespace serve::detail
