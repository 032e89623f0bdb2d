#pragma once

#include <memory>
#include <optional>
#include <vector>

#include <serve/engine/backend.hpp>
#include <serve/engine/factory.hpp>
#include <serve/sim/profile.hpp>

namespace serve {

struct SimOptions {
  std::optional<Bytes> weight_memory;  ///< See ModelDemand::of.
  /// If given, step n takes the nth of these in place of the profile's time, and a step beyond them is an error.
  /// With the times of a real run, the engine makes that run's batches again.
  std::optional<std::vector<Duration>> step_times;
  /// If given, the work that each of those steps did. A step that does other work is an error.
  std::vector<StepLoad> step_loads;
  Parallelism parallelism;
};

/// The back end with no tensors: a step takes the time that the profile gives it, and yields made-up tokens.
std::unique_ptr<Backend> make_sim_backend(const Model& model, const CodecTable& codecs, const DeviceProfile& profile,
                                          SimOptions options = {});

/// For an Engine that is to link nothing but serve::engine and serve::sim. It ignores `options.backend`.
std::unique_ptr<BackendFactory> sim_factory(const EngineOptions& options);

namespace detail {
/// The profile that the options give or name, or else the shipped one called `otherwise`.
std::shared_ptr<const DeviceProfile> chosen_profile(const EngineOptions& options, const std::string& otherwise);
}  // namespace detail

}  // namespace serve
