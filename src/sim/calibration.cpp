// Calibration from timed steps, and the step log that they are read from.

#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/core/random.hpp>
#include <serve/sim/calibration.hpp>
#include <serve/sim/cost_model.hpp>

#include "src/sim/profile_fit.hpp"
#include "src/support/format_versions.hpp"
#include "src/support/json.hpp"

namespace serve {
namespace {

using detail::find_member;
using detail::Json;

constexpr Bytes max_log_size = Bytes{2} << 30;
constexpr double max_value = 1e15;

const Json& required(const Json& object, const char* key) {
  const Json* value = object.is_object() ? find_member(object, key) : nullptr;
  if (value == nullptr) throw InputError(fmt::format("\"{}\" is missing", key));
  return *value;
}

double amount(const Json& object, const char* key, double most = max_value) {
  const Json& value = required(object, key);
  if (!value.is_number() || value.get<double>() < 0 || value.get<double>() > most) {
    throw InputError(fmt::format("\"{}\" must be a number from 0 to {:g}", key, most));
  }
  return value.get<double>();
}

TimedStep read_step(const Json& line) {
  const Duration duration{amount(line, "duration")};
  const Json& load = required(line, "load");
  const auto count = [&](const char* key) { return static_cast<std::int64_t>(amount(load, key)); };
  const auto if_any = [&](const char* key, double most = max_value) {
    return find_member(load, key) != nullptr ? static_cast<std::int64_t>(amount(load, key, most)) : 0;
  };
  return {{.decodes = count("decodes"),
           .prefills = count("prefills"),
           .prefill_tokens = count("prefill_tokens"),
           .decode_context = count("decode_context"),
           .prefill_context = count("prefill_context"),
           .prefill_pairs = count("prefill_pairs"),
           .logit_rows = count("logit_rows"),
           .state_copies = count("state_copies"),
           .verifications = if_any("verifications"),
           .mtp_guesses = if_any("mtp_guesses"),
           .mtp_rounds = if_any("mtp_rounds", most_draft_tokens),
           .compacted_tokens = if_any("compacted_tokens"),
           .scoring_operations = static_cast<double>(if_any("scoring_operations", 1e18)),
           .window_context = if_any("window_context"),
           .window_decode_pairs = if_any("window_decode_pairs"),
           .window_prefill_pairs = if_any("window_prefill_pairs"),
           .sparse_queries = if_any("sparse_queries"),
           .sparse_decode_context = if_any("sparse_decode_context"),
           .sparse_prefill_context = if_any("sparse_prefill_context"),
           .sparse_prefill_pairs = if_any("sparse_prefill_pairs")},
          duration};
}

void read_drafts(const Json& line, std::vector<Drafted>& drafts) {
  const Json* list = find_member(line, "drafts");
  if (list == nullptr) return;
  if (!list->is_array()) throw InputError("\"drafts\" must be a list");
  for (const Json& draft : *list) {
    const auto count = [&](const char* key) { return static_cast<std::int64_t>(amount(draft, key)); };
    drafts.push_back(
        {RequestId{count("request")}, count("position"), count("offered"), count("verified"), count("accepted")});
  }
}

/// Logs may have been joined into one file, but only those of one engine.
void read_origin(const Json& line, const char* key, std::string& known) {
  const Json* value = find_member(line, key);
  if (value == nullptr) return;
  if (!value->is_string()) throw InputError(fmt::format("\"{}\" must be a string", key));
  const auto& text = value->get_ref<const std::string&>();
  if (!known.empty() && text != known) {
    throw InputError(fmt::format("\"{}\" is '{}', but earlier lines are of '{}'", key, text, known));
  }
  known = text;
}

}  // namespace

StepLog read_step_log(const std::filesystem::path& path) {
  StepLog log;
  detail::for_each_json_object(path, max_log_size, [&](const Json& line, std::int64_t /*number*/) {
    if (find_member(line, "version") != nullptr && amount(line, "version") != detail::step_log_version) {
      throw InputError(fmt::format("\"version\" is {}, and this ServeLab reads step logs of version {}",
                                   amount(line, "version"), detail::step_log_version));
    }
    read_origin(line, "model", log.model);
    read_origin(line, "quant", log.quant);
    read_origin(line, "backend", log.backend);
    if (find_member(line, "causes") != nullptr) log.backend = "sim";  // Only modelled times have them.
    log.steps.push_back(read_step(line));
    read_drafts(line, log.drafts);
  });
  if (log.steps.empty()) throw InputError(fmt::format("{}: the step log has no steps", path.string()));
  return log;
}

namespace {

namespace knob = detail::knob;
using Steps = std::vector<TimedStep>;

constexpr std::size_t max_steps_of_a_kind = 500;
constexpr detail::Knob time_knobs[] = {knob::weights,      knob::kv,          knob::state,         knob::products,
                                       knob::attention,    knob::recurrence,  knob::fixed,         knob::sequence,
                                       knob::logit,        knob::mixed_state, knob::prefill_layer, knob::codec,
                                       knob::generic_codec};

/// One step in each four is held out, at a random place so that no rhythm of the steps can line up with it.
std::pair<Steps, Steps> split(std::span<const TimedStep> steps) {
  Steps fitted;
  Steps held_out;
  std::size_t index = 0;
  for (const TimedStep& step : steps) {
    if (step.load.tokens() == 0 || step.duration <= Duration{}) continue;
    (index % 4 == random_below(0, index / 4, 4) ? held_out : fitted).push_back(step);
    ++index;
  }
  return {fitted, held_out};
}

/// A long log is mostly decoding. An even sample of each kind of step is quicker to fit, and fair to prefill.
Steps even_sample(const Steps& steps) {
  Steps decoding;
  Steps prefilling;
  for (const TimedStep& step : steps) {
    (step.load.prefills > 0 ? prefilling : decoding).push_back(step);
  }
  Steps sample;
  for (const Steps* kind : {&decoding, &prefilling}) {
    const std::size_t count = std::min(kind->size(), max_steps_of_a_kind);
    for (std::size_t i = 0; i < count; ++i) {
      sample.push_back((*kind)[i * kind->size() / count]);
    }
  }
  return sample;
}

std::vector<double> log_errors(const CostModel& costs, const Steps& steps) {
  std::vector<double> errors;
  errors.reserve(steps.size());
  for (const TimedStep& step : steps) {
    errors.push_back(std::log(costs.cost(step.load).total() / step.duration));
  }
  return errors;
}

double quantile(std::vector<double> values, double share) {
  const auto place = values.begin() + std::lround(share * (std::ssize(values) - 1));
  std::nth_element(values.begin(), place, values.end());
  return *place;
}

PredictionError error_on(const CostModel& costs, const Steps& steps) {
  std::vector<std::pair<Duration, Duration>> times;
  for (const TimedStep& step : steps) {
    times.emplace_back(costs.cost(step.load).total(), step.duration);
  }
  return prediction_error(times);
}

/// The mean size of the errors, in which a stalled step counts for no more than a badly predicted one.
double misfit(const std::vector<double>& errors) {
  const double cap = 0.15;
  const auto add = [&](double sum, double error) { return sum + std::min(std::abs(error), cap); };
  return std::accumulate(errors.begin(), errors.end(), 0.0, add) / std::ssize(errors);
}

/// The fit begins at the right overall speed, and so takes only proportions from the starting profile.
detail::ProfileFit plan_fit(const DeviceProfile& start, const ModelDemand& demand, const Steps& sample) {
  detail::ProfileFit fit{.start = start, .freedoms = {{knob::overlap, 2}}};
  fit.errors = [&](const DeviceProfile& profile) { return log_errors(CostModel(profile, demand), sample); };
  const double slowness = std::exp(-quantile(fit.errors(start), 0.5));
  for (const detail::Knob turn : time_knobs) {
    turn(fit.start, slowness);
    fit.freedoms.push_back({turn, 1});
  }
  knob::activations(fit.start, slowness);
  fit.start.validated.clear();
  return fit;
}

}  // namespace

PredictionError prediction_error(std::span<const std::pair<Duration, Duration>> times) {
  std::vector<double> sizes;
  Duration predicted_sum{};
  Duration measured_sum{};
  for (const auto& [predicted, measured] : times) {
    sizes.push_back(std::abs(predicted / measured - 1));
    predicted_sum += predicted;
    measured_sum += measured;
  }
  return {.steps = std::ssize(times),
          .median = quantile(sizes, 0.5),
          .mean = std::reduce(sizes.begin(), sizes.end()) / std::ssize(sizes),
          .p90 = quantile(sizes, 0.9),
          .of_sum = predicted_sum / measured_sum - 1};
}

Calibration calibrate(const DeviceProfile& start, const ModelShape& shape, const CodecTable& codecs,
                      std::span<const TimedStep> steps) {
  if (start.fixed_step) {
    throw InputError(fmt::format("the profile '{}' gives every step one time, so it has nothing to fit", start.name));
  }
  const auto [fitted, held_out] = split(steps);
  if (fitted.size() + held_out.size() < min_calibration_steps) {
    throw InputError(fmt::format("calibration needs at least {} steps that did work, and has {}", min_calibration_steps,
                                 fitted.size() + held_out.size()));
  }
  const Steps sample = even_sample(fitted);
  const ModelDemand demand = ModelDemand::of(shape, codecs);
  detail::ProfileFit fit = plan_fit(with_derived_rates(start), demand, sample);

  // The tile is a whole number, so each size gets a fit of its own. A larger one must earn its place.
  constexpr double required_gain = 0.97;
  DeviceProfile best;
  std::optional<double> least_error;
  for (Tokens tile = 1; tile <= 128; tile *= 2) {
    fit.start.arithmetic.tile_rows = tile;
    const DeviceProfile profile = detail::fit_profile(fit);
    const double error = misfit(fit.errors(profile));
    if (!least_error || error < required_gain * *least_error) {
      best = profile;
      least_error = error;
    }
  }
  const CostModel costs(best, demand);
  return {best, error_on(costs, fitted), error_on(costs, held_out)};
}

}  // namespace serve
