#pragma once
// All that the host's kernel sets are given. A back end owns the threads and the pool's memory.

#include <algorithm>
#include <atomic>

#include <serve/core/threads.hpp>
#include <serve/model/rotary.hpp>

#include "kernels/state_store.hpp"
#include "kernels/window_store.hpp"

namespace serve::detail {

struct KernelContext {
  /// `state_strip` is as StateFormat takes it.
  KernelContext(ModelShape model_shape, CodecTable codec_table, Threads& loops, int state_strip)
      : shape(std::move(model_shape)),
        codecs(std::move(codec_table)),
        rotary(shape.attention()),
        threads(loops),
        kv(shape, codecs, 1),
        windows(shape, codecs, kv),
        states(shape, codecs, state_strip) {}

  const ModelShape shape;
  const CodecTable codecs;
  const Rotary rotary;
  Threads& threads;
  KvStore kv;
  WindowStore windows;
  StateStore states;
};

// How attention kernels add to a Watch's sums.

/// A NaN counts as nothing; the logits will show it.
inline std::uint32_t whole_weight(float weight) {
  return static_cast<std::int32_t>(std::max(0.0F, weight * Watch::full_weight + 0.5F));
}

inline void add_weight(std::uint64_t& sum, std::uint64_t weight) {
  std::atomic_ref(sum).fetch_add(weight, std::memory_order_relaxed);
}

}  // namespace serve::detail
