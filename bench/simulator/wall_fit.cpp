// How the profile a10g-vllm is fitted.
#include <cmath>

#include "bench/simulator/published.hpp"
#include "src/sim/profile_fit.hpp"

namespace serve::wall {
namespace {

namespace knob = detail::knob;

/// The vision tower is what it logs for the 4B's weights beyond the text model's, and the
/// three workspaces are solved from the pools that it logs for the 4B, the 9B and the 7B.
Runtime::Workspace logged_workspaces() {
  constexpr double gib = 0x1p30;
  return {.fixed = 0.26871 * gib,
          .per_hidden = 133.19 * 1024,
          .vision_weights = 0.7744 * gib,
          .vision = 1.19612 * gib,
          .speculation = 0.44 * gib};
}

/// The rig's measured limits, 483 GB/s by a timed copy and 66 TFLOP/s, and round guesses for the rest.
DeviceProfile starting_point() {
  constexpr double bandwidth = 483e9;
  constexpr double rate = 66e12;
  constexpr double scalar_rate = 15.6e12;  // Instructions a second, by the data sheet.
  DeviceProfile profile;
  profile.name = "a10g-vllm";
  profile.description = "vLLM 0.18.0 on an NVIDIA A10G";
  profile.hardware = "a10g";
  profile.runtime = "vLLM 0.18";
  profile.pool_layout = PoolLayout::vllm;
  profile.plans_ahead = true;
  profile.front_end = {.latency = 0.008, .intake = 0.001};
  profile.usable_memory = 19.85 * 0x1p30;  // 90% of the card.
  profile.workspace = logged_workspaces();
  profile.bandwidth = {.weights = bandwidth,
                       .kv = bandwidth,
                       .state = bandwidth,
                       .activations = bandwidth,
                       .experts = bandwidth,
                       .compaction = bandwidth};
  profile.arithmetic = {.fp32 = rate / 2,
                        .bf16 = rate,
                        .int8 = rate,
                        .int4 = rate,
                        .generic = rate,
                        .attention = 50e12,
                        .recurrence = 4e12,
                        .scoring = 50e12,
                        .codec = scalar_rate,
                        .unpacking = scalar_rate,
                        .overlap = 0.8,
                        .tile_rows = 16};  // The rows of a tensor core's instruction.
  profile.host = {.step = 300e-6, .layer = 50e-6, .sequence = 0, .logit = 100e-12};
  profile.quirks = {.prefill_layer = 150e-6, .mixed_state = 20e-12};
  return profile;
}

}  // namespace

DeviceProfile fit_a10g_vllm() {
  detail::ProfileFit fit{.start = starting_point(),
                         .freedoms = {{knob::weights, 0.02},
                                      {knob::products, 0.05},
                                      {knob::state, 0.3},
                                      {knob::attention, 0.1},
                                      {knob::recurrence, 1},
                                      {knob::overlap, 2},
                                      {knob::fixed, 1},
                                      {knob::request_intake, 1},
                                      {knob::logit, 1},
                                      {knob::prefill_layer, 1},
                                      {knob::mixed_state, 1}},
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
