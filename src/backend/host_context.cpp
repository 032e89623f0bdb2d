#include "src/backend/host_context.hpp"

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/model/footprint.hpp>

#include "src/backend/batch_checks.hpp"
#include "src/support/machine.hpp"

namespace serve::detail {
namespace {

/// Calls `action(segment, layer)` in parallel, for the DeltaNet layers of the segments that are `wanted`.
template <class Filter, class Action>
void for_each_state_layer(HostContext& context, const Batch& batch, const Filter& wanted, const Action& action) {
  const std::vector<Mixer>& layers = context.shape.layers;
  for (const Segment& segment : batch.segments) {
    if (!wanted(segment.state)) continue;
    context.threads.for_each(static_cast<int>(layers.size()), [&](int layer, int) {
      if (layers[layer] == Mixer::delta_net) action(segment, layer);
    });
  }
}

}  // namespace

int threads_to_use(int requested) {
  constexpr int most = 1024;
  if (requested < 0 || requested > most) {
    throw InputError(
        fmt::format("cannot run on {} threads; choose from 1 to {}, or 0 for every core", requested, most));
  }
  return requested > 0 ? requested : usable_cores();
}

HostContext::HostContext(ModelShape model_shape, CodecTable codec_table, int thread_count, int state_strip)
    : shape(std::move(model_shape)),
      codecs(std::move(codec_table)),
      rotary(shape.attention),
      threads(threads_to_use(thread_count)),
      kv(shape, codecs),
      windows(shape, codecs, kv),
      states(shape, codecs, state_strip) {
  footprint(shape, codecs, 1);  // Only for what it refuses.
  reserve({});
}

void HostContext::reserve(const PoolExtent& extent) {
  kv.reserve(extent);
  windows.reserve(extent);
  states.reserve(extent);
}

void HostContext::vacate(const Vacated& vacated) {
  for (const PageId page : vacated.pages) {
    kv.release(page);
  }
  for (const SlotId slot : vacated.slots) {
    windows.release(slot);
    states.release(slot);
  }
  for (const SavedStateId saved : vacated.saved_states) {
    windows.release(saved);
    states.release(saved);
  }
}

void HostContext::begin_step(const Batch& batch) {
  for (const Segment& segment : batch.segments) {
    check_tokens(segment, shape);
    kv.check(segment);
    windows.check(segment);
    states.check(segment.state);
  }
  vacate(batch.vacated);
  windows.begin_step(batch);
  for_each_state_layer(
      *this, batch, [](const StateUse& use) { return use.admitted; },
      [&](const Segment& segment, int layer) { states.admit(segment.state, layer, segment.start); });
}

void HostContext::end_step(const Batch& batch, std::span<const int> sample_counts) {
  windows.end_step(sample_counts);
  const auto save = [&](const Segment& segment, int layer) {
    const Tokens last = segment.start + segment.kept(sample_counts[&segment - batch.segments.data()]) - 1;
    states.save(segment.state.slot, segment.state.save.value_or(SavedStateId{}), layer, last);
  };
  for_each_state_layer(*this, batch, [](const StateUse& use) { return use.save.has_value(); }, save);
}

void keep_samples(const Batch& batch, std::span<Sample> samples, BatchOutput& output) {
  output.samples.clear();
  output.sample_counts.clear();
  output.modelled_time.reset();
  for (const Segment& segment : batch.segments) {
    if (!segment.order.sampling) {
      output.sample_counts.push_back(0);
      continue;
    }
    const std::span<const TokenId> drafts = segment.tokens.last(segment.drafts);
    int kept = 0;
    while (kept < segment.drafts && samples[kept].token == drafts[kept]) {
      ++kept;
    }
    std::ranges::move(samples.first(kept + 1), std::back_inserter(output.samples));
    output.sample_counts.push_back(kept + 1);
    samples = samples.subspan(segment.drafts + 1);
  }
}

}  // namespace serve::detail
