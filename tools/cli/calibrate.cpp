// servelab calibrate: times a real back end, or reads step logs, and fits a device profile to the steps.

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <fmt/format.h>

#include <serve/backend/backends.hpp>
#include <serve/core/error.hpp>
#include <serve/model/footprint.hpp>
#include <serve/sim/calibration.hpp>
#include <serve/sim/cost_model.hpp>
#include <serve/study/catalogue.hpp>

#include "src/backend/factory.hpp"
#include "src/results/settings.hpp"
#include "src/support/files.hpp"
#include "src/support/machine.hpp"
#include "src/support/words.hpp"
#include "tools/cli/command.hpp"

namespace serve::detail {
namespace {

/// Steps, and what they were measured on.
struct Evidence {
  std::vector<TimedStep> steps;
  ModelShape shape;
  std::unique_ptr<AnyQuant> quant;  ///< The codecs may point into it.
  CodecTable codecs;
  std::string description;
  bool simulated = false;
  std::optional<Bytes> memory;  ///< Known only of this machine.
};

/// What this machine or its GPU has left for a pool once the weights are loaded.
Bytes pool_room(const Model& model, const CodecTable& codecs, bool on_gpu, const ProbeOptions& probe) {
  const Bytes weights = footprint(model.shape, codecs, 1).weights;
  const PoolExtent largest_step{.step_tokens = probe.step_tokens + probe.sequences, .step_sequences = probe.sequences};
  const Bytes usable = on_gpu ? weights + gpu_pool_room(model.shape, codecs, largest_step) : usable_memory();
  if (weights >= usable) {
    throw InputError(fmt::format("{} does not fit in memory: its weights take {}, and {} has room for {}", model.name,
                                 format_size(weights), on_gpu ? gpu_name() : "this machine",
                                 format_size(std::max<Bytes>(0, usable))));
  }
  return usable - weights;
}

void choose_codecs(const Catalogue& policies, const EngineSettings& settings, Evidence& evidence) {
  evidence.quant = std::make_unique<AnyQuant>(policies.quant(settings.policies.quant));
  Wiring wiring;
  wire(*evidence.quant, wiring);
  for (const auto& [key, value] : settings.options.settings) {
    wiring.parameters.set(key, value);
  }
  evidence.quant->choose(evidence.codecs);
}

void agree_with_earlier_logs(const std::string& path, const std::string& stated, std::string& known) {
  if (known.empty()) known = stated;
  if (stated.empty() || stated == known) return;
  throw InputError(fmt::format("{}: its steps are of {}, but an earlier log's are of {}", path, stated, known));
}

/// Steps fit another model's sizes just as well, with wrong constants. So nothing is assumed.
void default_to_logged(std::string_view flag, const std::string& logged, std::string& given) {
  if (given.empty() && logged.empty()) throw InputError(fmt::format("the step logs name no {0}; give --{0}", flag));
  if (given.empty()) given = logged;
  if (!logged.empty() && canonical_name(given) != canonical_name(logged)) {
    print_notice(fmt::format("the step logs are of {}, which is taken to be --{} {}", logged, flag, given));
  }
}

/// Times the settings' back end. An empty model or scheme is the default one.
Evidence evidence_from_probe(const Catalogue& policies, EngineSettings settings, ProbeOptions limits) {
  EngineOptions& options = settings.options;
  if (backend_traits(options.backend).simulated)
    throw InputError("the sim back end has no times of its own to measure");
  const EngineSettings defaults;
  if (settings.model.empty()) settings.model = defaults.model;
  if (settings.policies.quant.empty()) settings.policies.quant = defaults.policies.quant;
  Evidence evidence;
  choose_codecs(policies, settings, evidence);
  const CodecTable& codecs = evidence.codecs;
  options.progress = terminal_progress();
  options.seed = limits.seed;
  const Model model = open_model(settings.model, options.progress);

  const bool on_gpu = backend_traits(options.backend).on_gpu;
  const Bytes room = pool_room(model, codecs, on_gpu, limits);
  const std::shared_ptr<Backend> backend = backend_factory(options)->load(model, codecs);
  const BackendInfo& info = backend->info();
  limits.memory = on_gpu ? room : std::min(limits.memory, room);  // A GPU has to show its large batches.
  limits.block_size = options.block_size.value_or(fitting_block_size(codecs, limits.block_size));
  limits.progress = options.progress;
  evidence.steps = probe(*backend, model, codecs, limits);
  evidence.shape = model.shape;
  evidence.description =
      fmt::format("{} on {}{}, probed with {} in {}", info.name, info.device,
                  on_gpu ? "" : fmt::format(" with {} threads", info.threads), model.name, settings.policies.quant);
  evidence.memory = room + info.resident_weights;
  return evidence;
}

/// Reads the files of `bench --step-log`. An empty model or scheme is the one that they name.
Evidence evidence_from_logs(const Catalogue& policies, EngineSettings settings, const std::vector<std::string>& logs) {
  Evidence evidence;
  StepLog first;
  for (const std::string& path : logs) {
    const StepLog log = read_step_log(path);
    agree_with_earlier_logs(path, log.model, first.model);
    agree_with_earlier_logs(path, log.quant, first.quant);
    agree_with_earlier_logs(path, log.backend, first.backend);
    evidence.steps.insert(evidence.steps.end(), log.steps.begin(), log.steps.end());
  }
  default_to_logged("model", first.model, settings.model);
  default_to_logged("quant", first.quant, settings.policies.quant);
  choose_codecs(policies, settings, evidence);
  evidence.shape = open_model_shape(settings.model, terminal_progress()).shape;
  evidence.simulated = backend_traits(first.backend).simulated;
  evidence.description = fmt::format("Fitted to {}steps of {} in {}", evidence.simulated ? "simulated " : "",
                                     settings.model, settings.policies.quant);
  return evidence;
}

std::string error_row(std::string_view label, const PredictionError& error) {
  return fmt::format("{:<10}{:>7}{:>8.1f}%{:>8.1f}%{:>8.1f}%{:>+8.1f}%\n", label, error.steps, 100 * error.median,
                     100 * error.mean, 100 * error.p90, 100 * error.of_sum);
}

std::string error_table(const Calibration& calibration) {
  return fmt::format("{:<10}{:>7}{:>9}{:>9}{:>9}{:>9}\n", "Error", "steps", "median", "mean", "p90", "of sum") +
         error_row("fitted", calibration.fitted) + error_row("held out", calibration.held_out);
}

std::string residuals_table(const Evidence& evidence, const DeviceProfile& profile) {
  const CostModel costs(profile, evidence.shape, evidence.codecs);
  std::string table = "decodes,prefills,prefill_tokens,decode_context,prefill_context,measured_s,predicted_s\n";
  for (const auto& [load, duration] : evidence.steps) {
    table +=
        fmt::format("{},{},{},{},{},{:.6g},{:.6g}\n", load.decodes, load.prefills, load.prefill_tokens,
                    load.decode_context, load.prefill_context, seconds(duration), seconds(costs.cost(load).total()));
  }
  return table;
}

std::string as_comment(std::string_view text) {
  std::string comment;
  for (const std::string& line : split(trim(text), '\n')) {
    comment += "# " + line + "\n";
  }
  return comment;
}

class Calibrate final : public Command {
 public:
  explicit Calibrate(const Catalogue& policies) : policies_(&policies) {
    settings_.model.clear();
    settings_.policies.quant.clear();
  }

  void declare(Flags& flags) override {
    flags.add("out", out_, "FILE", "the profile to write; - is standard output");
    flags.add("step-log", logs_, "FILE", "fit to the steps of `bench --step-log`, and probe nothing; repeatable");
    flags.add("residuals", residuals_, "FILE", "a CSV of each step's work, measured time and predicted time");
    flags.add("model", settings_.model, "NAME", "by default the logs' model, or else qwen3.5-4b");
    flags.add("quant", settings_.policies.quant, "NAME", "by default the logs' scheme, or else bf16");
    borrow(flags, {"set"});
    flags.add("device", start_, "NAME|FILE", "the profile that the fit starts from");

    flags.begin_group("Probe, without --step-log",
                      {{[this] { return logs_.empty(); }, "is for a probe, and cannot go with --step-log"}});
    flags.add("backend", settings_.options.backend, "NAME", "a real back end");
    borrow(flags, {"threads", "instruction-set", "enforce-eager", "batch-invariant", "block-size"});
    flags.add("seconds", seconds_, {0, 86400}, "how long to probe");
    flags.add("max-num-seqs", probe_.sequences, {1, 1 << 16}, "the most sequences in a step");
    flags.add("max-num-batched-tokens", probe_.step_tokens, {2, 1 << 20}, "the most prefill tokens in a step");
    flags.add("max-model-len", probe_.context, {1, 1 << 24}, "the longest context");
    flags.add("seed", probe_.seed, {}, "of the steps and of synthetic weights");
  }

  void run() override {
    if (out_.empty()) throw InputError("--out is required: the profile to write, or - for standard output");
    std::vector<std::string> inputs = inputs_of(settings_, logs_);
    inputs.push_back(start_);
    require_separate_files({out_, residuals_}, inputs);
    const bool on_gpu = backend_traits(settings_.options.backend).on_gpu;
    if (start_.empty() && on_gpu) start_ = profile_of_gpu(gpu_name());
    // The fit takes only proportions from its start, so any GPU's will do for one that has no profile yet.
    if (start_.empty()) start_ = on_gpu ? "a100" : "cpu";
    DeviceProfile start = load_profile(start_);
    if (start.fixed_step)
      throw InputError(fmt::format("--device {} gives every step one time, so it has nothing to fit", start_));
    OutputFile file(out_);  // Before the probe, so that a bad path costs nothing.
    std::optional<OutputFile> residuals;
    if (!residuals_.empty()) residuals.emplace(residuals_);
    probe_.time = Duration{seconds_};
    const Evidence evidence = logs_.empty() ? evidence_from_probe(*policies_, settings_, probe_)
                                            : evidence_from_logs(*policies_, settings_, logs_);

    start.name = is_standard_output(out_) ? "calibrated" : std::filesystem::path(out_).stem().string();
    start.description = evidence.description;
    if (evidence.memory) start.memory = {.usable = static_cast<double>(*evidence.memory)};
    Calibration calibration = calibrate(start, evidence.shape, evidence.codecs, evidence.steps);
    calibration.profile.calibrated = !evidence.simulated;

    const std::string errors = error_table(calibration);
    file.write(as_comment("Written by `servelab calibrate`.\n" + errors) + to_toml(calibration.profile));
    file.commit();
    if (residuals) {
      residuals->write(residuals_table(evidence, calibration.profile));
      residuals->commit();
    }
    fmt::print(is_standard_output(out_) || is_standard_output(residuals_) ? stderr : stdout, "{}\n{}",
               evidence.description, errors);
    warn(evidence, calibration);
  }

 private:
  /// Declares some of the flags that `bench` has, with the same meanings.
  void borrow(Flags& flags, const std::vector<std::string>& names) {
    Flags engine_flags;
    add_engine_flags(engine_flags, settings_);
    for (const std::string& name : names) {
      flags.add(engine_flags.find(name));
    }
  }

  static void warn(const Evidence& evidence, const Calibration& calibration) {
    constexpr double poor_error = 0.1;
    if (evidence.simulated) print_notice("these steps were simulated, so the profile stays marked as uncalibrated");
    if (calibration.held_out.median > poor_error) {
      print_notice("the fit is poor; other work on the machine is the usual cause");
    }
  }

  const Catalogue* policies_;
  EngineSettings settings_;
  ProbeOptions probe_;
  double seconds_ = seconds(probe_.time);
  std::vector<std::string> logs_;
  std::string start_;
  std::string out_;
  std::string residuals_;
};

}  // namespace

std::unique_ptr<Command> calibrate_command(const Catalogue& policies) { return std::make_unique<Calibrate>(policies); }

}  // namespace serve::detail
