// servelab calibrate: fits a device profile to timed steps, to serving runs, or to tables of single kernels.

#include <optional>
#include <string>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <serve/backend/backends.hpp>
#include <serve/core/error.hpp>

#include "src/backend/factory.hpp"
#include "src/support/files.hpp"
#include "src/support/words.hpp"
#include "tools/calibrate/operator_fit.hpp"
#include "tools/calibrate/own_runs.hpp"
#include "tools/calibrate/step_evidence.hpp"
#include "tools/cli/command.hpp"

namespace serve::detail {
namespace {

/// What a fit of any kind comes to.
struct Fitted {
  DeviceProfile profile;
  std::string errors;
  std::string residuals;
};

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
    flags.add("runs", runs_, "FILE", "fit the runtime to results of `vllm bench serve`, or to a table of runs");
    flags.add("operators", operators_, "DIR", "fit the hardware to tables of single kernels' times");
    flags.toggle("suggest-runs", suggests_, "print the `vllm bench serve` commands whose results --runs wants");
    flags.add("device", start_, "NAME|FILE", "the profile that the fit starts from");
    add_size(flags, "gpu-memory", gpu_memory_, "all of your GPU's, if it is not that of --device");

    flags.begin_group("Of the steps or runs",
                      {{[this] { return operators_.empty() || fits_runs(); }, "has no use with --operators alone"}});
    flags.add("residuals", residuals_, "FILE", "a CSV of what was measured and what is predicted");
    flags.add("model", settings_.model, "NAME", "by default that of the logs or runs, or else qwen3.5-4b");
    flags.add("quant", settings_.policies.quant, "NAME", "by default the logs' scheme, or else bf16");
    borrow(flags, {"set"});
    declare_server(flags);
    declare_probe(flags);
  }

  void run() override {
    check_sources();
    std::vector<std::string> inputs = inputs_of(settings_, logs_);
    inputs.insert(inputs.end(), runs_.begin(), runs_.end());
    inputs.push_back(start_);
    require_separate_files({out_, residuals_}, inputs);
    settings_.options.progress = terminal_progress();
    DeviceProfile start = starting_profile();
    if (suggests_)
      return fmt::print("{}", suggested_runs(studies::bench_settings(server_settings()), start, *policies_));
    OutputFile file(out_);  // Before the fit, so that a bad path costs nothing.
    std::optional<OutputFile> residuals;
    if (!residuals_.empty()) residuals.emplace(residuals_);

    start.name = is_standard_output(out_) ? "calibrated" : std::filesystem::path(out_).stem().string();
    const Fitted fitted = fits_steps() ? fit_steps(start) : fit_gpu(start);
    file.write(as_comment("Written by `servelab calibrate`.\n" + fitted.errors) + to_toml(fitted.profile));
    file.commit();
    if (residuals) {
      residuals->write(fitted.residuals);
      residuals->commit();
    }
    fmt::print(is_standard_output(out_) || is_standard_output(residuals_) ? stderr : stdout, "{}\n{}",
               fitted.profile.description, fitted.errors);
  }

 private:
  bool fits_runs() const { return !runs_.empty() || suggests_; }
  bool fits_steps() const { return !fits_runs() && operators_.empty(); }
  bool probes() const { return fits_steps() && logs_.empty(); }

  void declare_server(Flags& flags) {
    flags.begin_group("The server of --runs and --suggest-runs",
                      {{[this] { return fits_runs(); }, "needs --runs or --suggest-runs"}});
    borrow(flags, {"runtime", "tensor-parallel-size", "enable-expert-parallel", "quantization", "weight-memory",
                   "async-scheduling", "max-cudagraph-capture-size", "scheduler", "cache", "pool-layout",
                   "gpu-memory-utilization", "cache-memory", "num-blocks", "enable-chunked-prefill"});
    flags.begin_group("The server, or the largest steps of a probe",
                      {{[this] { return fits_runs() || probes(); },
                        "is for a probe or --runs, and cannot go with --step-log or --operators"}});
    borrow(flags, {"max-num-seqs", "max-num-batched-tokens", "max-model-len", "block-size"});
  }

  void declare_probe(Flags& flags) {
    flags.begin_group(
        "Probe, with none of --step-log, --runs and --operators",
        {{[this] { return probes(); }, "is for a probe, and cannot go with --step-log, --runs or --operators"}});
    flags.add("backend", settings_.options.backend, "NAME", "a real back end");
    borrow(flags, {"threads", "instruction-set", "enforce-eager", "batch-invariant"});
    flags.add("seconds", seconds_, {0, 86400}, "how long to probe");
    flags.add("seed", seed_, {}, "of the steps and of synthetic weights");
  }

  void check_sources() const {
    if (!logs_.empty() && !fits_steps())
      throw InputError("--step-log cannot go with --runs, --suggest-runs or --operators");
    if (suggests_ && (!out_.empty() || !runs_.empty() || !operators_.empty() || !residuals_.empty())) {
      throw InputError(
          "--suggest-runs only prints a script, and takes none of --out, --runs, --operators and --residuals");
    }
    if (suggests_ && settings_.model.empty()) throw InputError("--suggest-runs needs --model");
    if (!suggests_ && out_.empty())
      throw InputError("--out is required: the profile to write, or - for standard output");
    if (!fits_steps() && start_.empty()) {
      throw InputError("--device is required: the shipped profile that is most like your GPU, such as h100-vllm");
    }
  }

  DeviceProfile starting_profile() {
    const bool on_gpu = backend_traits(settings_.options.backend).on_gpu;
    if (start_.empty() && on_gpu) start_ = profile_of_gpu(gpu_name());
    // The fit takes only proportions from its start, so any GPU's will do for one that has no profile yet.
    if (start_.empty()) start_ = on_gpu ? "a100" : "cpu";
    DeviceProfile start = load_profile(start_);
    if (start.fixed_step) {
      throw InputError(fmt::format("--device {} gives every step one time, so it has nothing to fit", start_));
    }
    if (!settings_.options.runtime.empty()) start = with_runtime_named(start, settings_.options.runtime);
    if (fits_runs() && start.runtime.empty()) {
      throw InputError(
          fmt::format("--device {} has no runtime; name the engine that served, as in --runtime vllm", start_));
    }
    if (gpu_memory_) start.usable_memory = Hardware::usable_share * static_cast<double>(*gpu_memory_);
    return start;
  }

  /// The engine's flags that were given.
  studies::Settings server_settings() const {
    EngineSettings given = settings_;
    Flags flags;
    add_engine_flags(flags, given);
    studies::Settings settings;
    for (const Flag& flag : flags.all()) {
      if (flag.name != "backend" && !flag.get().empty())
        settings[flag.name] = {flag.name, flag.get(), {"--" + flag.name}};
    }
    return settings;
  }

  Fitted fit_gpu(const DeviceProfile& start) const {
    Fitted fitted{start};
    std::vector<std::string> sources;
    std::vector<MeasuredRun> runs;
    for (const std::string& file : runs_) {
      std::ranges::move(read_measured_runs(file, server_settings()), std::back_inserter(runs));
    }
    if (!operators_.empty()) {
      const OperatorFit fit = fit_operators(start, read_operator_tables(operators_));
      fitted = {fit.profile, "On held-out rows:\n" + errors_table(fit.held_out, "rows")};
      sources.emplace_back("operator tables");
    }
    fitted.profile.hardware = start.name;
    // The runtime may give the starting GPU its least limits by name.
    if (!start.hardware.empty() && start.limits.least_on == start.hardware) fitted.profile.limits.least_on = start.name;
    if (!runs_.empty()) {
      sources.push_back(fmt::format("{} serving runs", runs.size()));
      const OwnRunsFit fit = fit_own_runs(fitted.profile, std::move(runs), *policies_, settings_.options.progress);
      fitted = {fit.profile, fitted.errors + fit.errors, fit.residuals};
      if (fit.is_poor) {
        print_notice(
            "the fit is poor; check the model, the server's flags, the spread of lengths, and that times are in ms");
      }
    }
    fitted.profile.description = fmt::format("Fitted to {}, from {}", fmt::join(sources, " and "), start_);
    return fitted;
  }

  Evidence gather_steps() const {
    if (!logs_.empty()) return evidence_from_logs(*policies_, settings_, logs_);
    const EngineOptions& options = settings_.options;
    ProbeOptions probe{.time = Duration{seconds_}, .seed = seed_};
    probe.sequences = options.max_num_seqs.value_or(probe.sequences);
    probe.step_tokens = options.max_num_batched_tokens.value_or(probe.step_tokens);
    probe.context = options.max_model_len.value_or(probe.context);
    if (probe.sequences > 1 << 16 || probe.step_tokens < 2 || probe.step_tokens > 1 << 20 || probe.context > 1 << 24) {
      throw InputError(
          "a probe takes --max-num-seqs up to 65536, --max-num-batched-tokens from 2 to 1048576, and --max-model-len "
          "up to 16777216");
    }
    return evidence_from_probe(*policies_, settings_, probe);
  }

  Fitted fit_steps(DeviceProfile start) const {
    constexpr double poor_error = 0.1;
    const Evidence evidence = gather_steps();
    std::ranges::for_each(evidence.notices, print_notice);
    start.description = evidence.description;
    if (evidence.memory && !gpu_memory_) {
      start.usable_memory = static_cast<double>(*evidence.memory);
      start.workspace = {};
      start.share = Hardware::usable_share;
    }
    Calibration calibration = calibrate(start, evidence.shape, evidence.codecs, evidence.steps);
    calibration.profile.calibrated = !evidence.simulated;
    if (evidence.simulated) print_notice("these steps were simulated, so the profile stays marked as uncalibrated");
    if (calibration.held_out.median > poor_error)
      print_notice("the fit is poor; other work on the machine is the usual cause");
    return {calibration.profile,
            errors_table({{"fitted", calibration.fitted}, {"held out", calibration.held_out}}, "steps"),
            residuals_csv(evidence, calibration.profile)};
  }

  /// Declares some of the flags that `bench` has, with the same meanings.
  void borrow(Flags& flags, const std::vector<std::string>& names) {
    Flags engine_flags;
    add_engine_flags(engine_flags, settings_);
    for (const std::string& name : names) {
      Flag flag = engine_flags.find(name);
      // The runs are made on sim, whatever --backend is.
      if (flag.group == "On sim") flag.conditions.clear();
      flags.add(std::move(flag));
    }
  }

  const Catalogue* policies_;
  EngineSettings settings_;
  double seconds_ = seconds(ProbeOptions{}.time);
  std::uint64_t seed_ = 0;
  std::vector<std::string> runs_;
  std::string operators_;
  bool suggests_ = false;
  std::optional<Bytes> gpu_memory_;
  std::vector<std::string> logs_;
  std::string start_;
  std::string out_;
  std::string residuals_;
};

}  // namespace

std::unique_ptr<Command> calibrate_command(const Catalogue& policies) { return std::make_unique<Calibrate>(policies); }

}  // namespace serve::detail
