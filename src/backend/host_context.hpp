#pragma once
// What the kernel sets that run on the host's own processors share, and the parts of a step that need no kernel.

#include <span>

#include <serve/engine/backend.hpp>
#include <serve/model/step_plan.hpp>

#include "kernels/kv_store.hpp"
#include "kernels/state_store.hpp"
#include "kernels/window_store.hpp"
#include "src/model/rotary.hpp"
#include "src/support/thread_pool.hpp"

namespace serve::detail {

/// For BackendOptions::threads. Throws InputError if it is out of range.
int threads_to_use(int requested);

struct HostContext {
  /// `state_strip` is as StateFormat takes it. Throws InputError for a codec that cannot be used where it is put.
  HostContext(ModelShape model_shape, CodecTable codec_table, int thread_count, int state_strip);

  void reserve(const PoolExtent& extent);
  void vacate(const Vacated& vacated);
  /// Checks the batch, hands back vacated memory, and clears or restores the states of admitted sequences.
  void begin_step(const Batch& batch);
  /// Saves the states that are asked for, once `sample_counts` tells how many guesses each holds.
  void end_step(const Batch& batch, std::span<const int> sample_counts);

  const ModelShape shape;
  const CodecTable codecs;
  const Rotary rotary;
  ThreadPool threads;
  KvStore kv;
  WindowStore windows;
  StateStore states;
};

/// `samples` has one for each of the plan's logit rows. Moves those that follow only kept guesses to `output`.
void keep_samples(const Batch& batch, std::span<Sample> samples, BatchOutput& output);

}  // namespace serve::detail
