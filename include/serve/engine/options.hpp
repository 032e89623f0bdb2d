#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <serve/core/drafts.hpp>
#include <serve/core/progress.hpp>
#include <serve/core/tiers.hpp>
#include <serve/core/types.hpp>
#include <serve/model/shape.hpp>
#include <serve/policy/any.hpp>

namespace serve {

class Backend;
class EventQueue;
struct DeviceProfile;

enum class PoolLayout {
  native,     ///< Pages and states of their true sizes, from one budget of bytes.
  vllm,       ///< Equal blocks, counted and reused as vLLM 0.18 does. For reproductions, on `sim`.
  vllm_0_36,  ///< The same as vLLM 0.36 does: blank blocks are used first, and a state is cached in place.
};

/// As `--pool-layout` and a profile spell them, in the order above.
inline const std::vector<std::string>& pool_layout_names() {
  static const std::vector<std::string> names{"native", "vllm", "vllm-0.36"};
  return names;
}

/// The ways of the serving engine that `sim` stands for, which DeviceProfile describes. A real back end has none
/// but asynchronous scheduling.
struct SimulatedRuntime {
  PoolLayout pool_layout = PoolLayout::native;
  std::string scheduler = "vllm-v1";
  std::string setting;  ///< KEY=VALUE, for a policy that has the parameter.
  std::int64_t max_num_seqs = 256;
  Tokens max_num_batched_tokens = 2048;
  std::optional<Tokens> max_model_len;
  std::optional<Duration> fixed_step;
  bool plans_ahead = false;
  bool async_scheduling = false;
  Duration request_latency{};
  Duration request_intake{};
  Duration request_work{};
  Duration prompt_token_work{};
};

/// The command line's engine flags, under the same names. What is left unset comes from the device profile on `sim`,
/// and otherwise from the model and the machine.
struct EngineOptions {
  std::string backend = "cpu";
  int threads = 0;              ///< 0 means the physical cores that the process may use.
  std::string instruction_set;  ///< For `cpu`: such as "avx512" or "avx2". Empty means the best that runs here.
  /// A profile's name or file: `sim` takes its times from it, and Step::estimate does on every back end.
  /// Empty means `a10g-vllm` on `sim`, the GPU's own on `cuda`, and `cpu` elsewhere and in a replay.
  std::string device;
  /// On `sim`, a step log whose times the steps take. A step that differs from the recorded one is an error.
  std::string replay_steps;

  std::optional<std::int64_t> max_num_seqs;      ///< 256, unless the simulated runtime has its own.
  std::optional<Tokens> max_num_batched_tokens;  ///< Likewise 2,048.
  /// If it is set, a longer output is truncated there. If not, a replayed request beyond the model's length is refused.
  std::optional<Tokens> max_model_len;
  bool enable_chunked_prefill = true;

  /// On `sim`, the size that another engine reports for a checkpoint's weights. See ModelDemand::of.
  std::optional<Bytes> weight_memory;
  std::optional<Bytes> cache_memory;
  std::optional<std::int64_t> num_blocks;  ///< The pool's size in pages, of which recurrent states take their share.
  std::optional<Tokens> block_size;
  std::optional<PoolLayout> pool_layout;

  std::uint64_t seed = 0;                       ///< Of synthetic weights, and of requests that name no seed.
  std::map<std::string, std::string> settings;  ///< Policies' parameters, as in {"static-batch.reserve", "model"}.
  Progress progress;                            ///< Of loading the weights.

  /// Used in place of `device` and `runtime`, for a profile that is in no file.
  std::shared_ptr<const DeviceProfile> profile;
  /// Used in place of `backend`: your own, or one whose weights are loaded already. It must hold this model under the
  /// engine's QuantScheme, and serve one engine at a time.
  std::shared_ptr<Backend> loaded_backend;

  // For `cuda`. The other back ends have no graphs, and are always invariant.
  bool enforce_eager = false;    ///< Launch every kernel by itself.
  bool batch_invariant = false;  ///< Give up speed for log-probabilities that do not depend on the scheduler.

  AnyDrafter drafter;  ///< Turns speculative decoding on, as in `AnyDrafter(Ngram{})`.
  Tokens draft_tokens = 3;
  // `sim` has no text, and never asks the drafter. These say what it would have done.
  std::vector<double> acceptance;    ///< By position: the share of drafts whose draft token there is accepted.
  std::optional<double> draft_rate;  ///< The share of decoding steps that have a draft; by default all.
  std::string acceptance_from;       ///< A result file, ours or vLLM's, in place of those two.
  /// In place of all three: a run's StepReport::drafts, in order. `replay_steps` has them too.
  std::optional<std::vector<Drafted>> replay_drafts;

  /// The share of the device's memory for weights and pool, as the simulated runtime means it.
  std::optional<double> gpu_memory_utilization;
  /// Refuse what can be refused without the weights, and load none. Such an engine cannot run.
  bool checks_only = false;
  /// For engines that are to run on one clock. By default each has its own.
  std::shared_ptr<EventQueue> events;

  // For `sim`.
  std::string runtime;           ///< A runtime's name or a profile, whose engine then runs on `device`.
  int tensor_parallel_size = 1;  ///< Above 1, the sizes of pools, pages and `weight_memory` are one GPU's.
  bool enable_expert_parallel = false;
  std::optional<bool> async_scheduling;  ///< Step n + 1 is planned before the tokens of step n are known.
  std::optional<Tokens> max_cudagraph_capture_size;
  std::string quantization;  ///< See with_quantization.

  /// The lower tiers, for all of the engine's GPUs together. A size of 0 is no tier, whatever the policies.
  std::optional<Bytes> host_memory;
  std::optional<Bytes> disk_memory;
  std::string disk_folder;  ///< Where a real back end keeps that tier's file; by default with the temporary ones.
  PreemptionMode preemption_mode = PreemptionMode::recompute;

  /// Set by a fleet that moves requests. The back end then has a state slot for each that waits to be sent away too.
  bool hands_over = false;

  Parallelism parallelism() const { return {tensor_parallel_size, enable_expert_parallel}; }
};

/// Policies by the names that the command line takes. Parts are joined by `+`.
struct PolicyNames {
  std::string scheduler;  ///< Empty is `vllm-v1`, or the simulated runtime's own.
  std::string cache;      ///< Empty is `lru`, or `none` where the simulated engine reuses no prefixes for this model.
  std::string quant = "bf16";
  std::string drafter = "none";
};

}  // namespace serve
