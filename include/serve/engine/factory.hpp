#pragma once
// What an engine is told of a back end before that exists. It asks what the back end can do, and never for its name.

#include <functional>
#include <limits>
#include <memory>
#include <string>

#include <serve/engine/backend.hpp>
#include <serve/engine/options.hpp>

namespace serve {

/// What a kind of back end can do.
struct BackendTraits {
  bool simulated = false;  ///< It has no tensors: it models a step's time, and makes tokens up.
  bool on_gpu = false;     ///< So its pool is in device memory, and it cannot be used in a child of a process that has.
  bool has_instruction_sets = false;
  bool has_graphs = false;     ///< And kernels that give up batch invariance for speed.
  bool times_kernels = false;  ///< It fills BatchOutput::kernels.
  bool verifies_drafts_in_kv_window = true;
  bool runs_ahead = false;  ///< It has Backend::execute_ahead.
};

/// What a pool may take beside the weights.
struct PoolRoom {
  Bytes most = 0;  ///< Negative if the weights alone do not fit.
  Bytes by_default = most;
  Bytes weights = 0;
  std::string holder;       ///< For messages, as in "this machine".
  bool may_exceed = false;  ///< The run says nothing of a device's memory, so any pool that is asked for is given.
};

/// How many draft tokens a simulated drafter has at one position, and how many of them are right.
struct DraftOffer {
  Tokens offered = 0;
  Tokens right = 0;
};

class BackendFactory {
 public:
  using StepTime = std::function<Duration(const StepLoad&)>;
  using DraftModel = std::function<DraftOffer(RequestId, std::uint64_t seed, Tokens position)>;

  virtual ~BackendFactory() = default;

  virtual BackendTraits traits() const = 0;
  /// For the record. The engine does not look into it.
  virtual std::shared_ptr<const DeviceProfile> profile() const = 0;
  virtual SimulatedRuntime runtime() const { return {}; }
  /// `largest_step` has the block size too.
  virtual PoolRoom pool_room(const ModelShape&, const CodecTable&, const PoolExtent& largest_step) const = 0;
  /// The least tensor parallelism that would leave a pool for one request, if the back end has any that would.
  virtual std::optional<int> gpus_needed(const ModelShape&, const CodecTable&,
                                         const PoolExtent& /*largest_step*/) const {
    return std::nullopt;
  }
  /// For Step::estimate. Empty if no profile describes the device.
  virtual StepTime step_time(const ModelShape&, const CodecTable&) const = 0;
  virtual LinkRates links() const { return {}; }  ///< Of one GPU.
  /// The scalar operations a second of a codec's own `encode` and `decode`.
  virtual double codec_rate() const { return std::numeric_limits<double>::infinity(); }
  /// Stands in for the drafter where there is no text. Empty if the options say nothing of drafts.
  virtual DraftModel draft_model() const { return {}; }
  virtual std::shared_ptr<Backend> load(const Model&, const CodecTable&) const = 0;
};

}  // namespace serve
