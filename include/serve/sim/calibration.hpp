#pragma once
// Making a device profile from measured steps.

#include <filesystem>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <serve/core/drafts.hpp>
#include <serve/engine/backend.hpp>
#include <serve/sim/profile.hpp>

namespace serve {

struct TimedStep {
  StepLoad load;
  Duration duration{};
};

/// What `--step-log` wrote, as far as times go.
struct StepLog {
  // As the run's flags gave them. They are on the line of step 0, and empty if the log lacks it.
  std::string model;
  std::string quant;
  std::string backend;

  std::vector<TimedStep> steps;
  std::vector<Drafted> drafts;
};

StepLog read_step_log(const std::filesystem::path& path);

/// The largest steps that a probe tries. It leaves out those too slow for its time, and runs fewer sequences to fit its
/// memory.
struct ProbeOptions {
  Duration time{60};
  Bytes memory = Bytes{2} << 30;
  std::int64_t sequences = 256;
  Tokens step_tokens = 2048;
  Tokens context = 4096;
  Tokens block_size = 16;
  std::uint64_t seed = 0;
  Progress progress;
};

/// Times decoding, prefilling and mixed steps of many sizes. It makes the back end's pool anew.
std::vector<TimedStep> probe(Backend& backend, const Model& model, const CodecTable& codecs,
                             const ProbeOptions& options = {});

/// How far predictions lie from measured times, as shares of them.
struct PredictionError {
  std::int64_t steps = 0;
  double median = 0;
  double mean = 0;
  double p90 = 0;
  double of_sum = 0;  ///< Signed: positive if the profile is too slow. Throughput follows this one.
};

/// Of pairs of a predicted and a measured time, of which there must be some.
PredictionError prediction_error(std::span<const std::pair<Duration, Duration>> times);

struct Calibration {
  DeviceProfile profile;
  PredictionError fitted;
  PredictionError held_out;  ///< On a quarter of the steps, which the fit never saw.
};

inline constexpr int min_calibration_steps = 24;

/// Fits the rates and costs of `start` to steps of one model. Constants that the steps cannot tell apart keep about
/// their proportions in `start`; what it leaves out stays out, and its memory and engine settings carry over.
Calibration calibrate(const DeviceProfile& start, const ModelShape& shape, const CodecTable& codecs,
                      std::span<const TimedStep> steps);

}  // namespace serve
