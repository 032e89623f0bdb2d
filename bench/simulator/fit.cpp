// How the profile a10g-vllm is fitted.
#include <cmath>

#include "bench/simulator/published.hpp"
#include "src/sim/profile_fit.hpp"

namespace serve::wall {
namespace {

using detail::Knob;

/// vLLM takes 90% of the card. The vision tower is what it logs for the 4B's weights beyond the text model's, and the
/// three workspaces are solved from the pools that it logs for the 4B, the 9B and the 7B.
DeviceProfile::Memory logged_memory() {
  constexpr double gib = 0x1p30;
  return {.usable = 19.85 * gib,
          .workspace = 0.26871 * gib,
          .workspace_per_hidden = 133.19 * 1024,
          .vision_weights = 0.7744 * gib,
          .vision_workspace = 1.19612 * gib,
          .speculation_workspace = 0.44 * gib};
}

/// The rig's measured limits, 483 GB/s by a timed copy and 66 TFLOP/s, and round guesses for the rest.
DeviceProfile starting_point() {
  constexpr double bandwidth = 483e9;
  constexpr double rate = 66e12;
  DeviceProfile profile{.name = "a10g-vllm",
                        .description = "vLLM 0.18.0 on an NVIDIA A10G",
                        .vllm_layout = true,
                        .plans_ahead = true,
                        .request_latency = Duration{0.008},
                        .request_intake = Duration{0.001},
                        .memory = logged_memory()};
  profile.bandwidth = {.weights = bandwidth, .kv = bandwidth, .state = bandwidth, .activations = bandwidth};
  profile.arithmetic = {.fp32 = rate / 2,
                        .bf16 = rate,
                        .int8 = rate,
                        .int4 = rate,
                        .generic = rate,
                        .attention = 50e12,
                        .recurrence = 4e12,
                        .overlap = 0.8,
                        .tile_rows = 16};  // The rows of a tensor core's instruction.
  profile.host = {.step = 300e-6, .layer = 50e-6, .sequence = 0, .logit = 100e-12, .compaction = 1 / bandwidth};
  profile.quirks = {.prefill_layer = 150e-6, .mixed_state = 20e-12};
  return profile;
}

}  // namespace

DeviceProfile fit_a10g_vllm() {
  detail::ProfileFit fit{.start = starting_point(),
                         .freedoms = {{Knob::weights, 0.02},
                                      {Knob::products, 0.05},
                                      {Knob::state, 0.3},
                                      {Knob::attention, 0.1},
                                      {Knob::recurrence, 1},
                                      {Knob::overlap, 2},
                                      {Knob::fixed, 1},
                                      {Knob::request_intake, 1},
                                      {Knob::logit, 1},
                                      {Knob::prefill_layer, 1},
                                      {Knob::mixed_state, 1}},
                         .noise = 0.01,  // Repeats of a run agree within 1%.
                         .difference = 1e-3};
  fit.errors = [](const DeviceProfile& profile) {
    std::vector<double> errors;
    for (const Point& point : fitted_points(profile)) {
      errors.push_back(std::log(point.simulated / point.published));
    }
    return errors;
  };
  return detail::fit_profile(fit);
}

}  // namespace serve::wall
