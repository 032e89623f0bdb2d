// fit_profiles OPERATORS RUNS.csv STARTS OUT: fits every shipped profile afresh, writes them below OUT, and prints
// their errors. `./dev fit` runs it. Nothing in it starts from a shipped profile.
#include <set>

#include <fmt/format.h>

#include "bench/simulator/gpus.hpp"
#include "bench/simulator/published.hpp"
#include "src/support/files.hpp"
#include "src/support/words.hpp"
#include "tools/calibrate/runtime_fit.hpp"

using namespace serve;
using namespace serve::wall;
using namespace serve::detail;
namespace fs = std::filesystem;

namespace {

void write(const fs::path& file, const std::string& source, const DeviceProfile& profile,
           ProfilePart part = ProfilePart::whole) {
  write_file(file, fmt::format(
                       "# Written by `./dev fit`. bench/simulator/README.md gives the method and the errors.\n# {}\n{}",
                       replace_all(trim(source), "\n", "\n# "), to_toml(profile, part)));
}

void print(std::string_view heading, const std::vector<Point>& points) {
  fmt::print("\n{}\n", heading);
  std::map<std::string, Errors> by_figure;
  for (const Point& point : points) {
    fmt::print("  Part {}  {:<58} {:<14} {:>10.6g} {:>10.6g} {:>+6.1f}%\n", point.part, point.run, point.figure,
               point.published, point.simulated, 100 * point.error());
    by_figure[point.figure] = errors_of(points, point.figure);
  }
  for (const auto& [figure, errors] : by_figure) {
    fmt::print("  {:<14} in {:>2} runs is off by {:.1f}% on average, {:.1f}% at the median and {:.1f}% at worst\n",
               figure, errors.runs, 100 * errors.mean, 100 * errors.median, 100 * errors.worst);
  }
}

/// `like` is the GPU with tables that is nearest to the A10G.
void fit_a10g(const DeviceProfile& like, const Runtime& vllm, const fs::path& out) {
  DeviceProfile rig = fit_a10g_vllm();
  gpus::borrow_unmeasured(like, rig);
  rig.slowdown.unpacking = vllm.slowdown.unpacking;  // No fitted run of the wall is quantized.
  std::vector<Point> unseen = validation_points(rig);
  const std::vector<Point> others = transfer_points(rig);
  print("The wall, fitted: published, simulated, error", fitted_points(rig));
  print("Not fitted", unseen);
  print("Not fitted: other lengths, pools and models", others);
  unseen.insert(unseen.end(), others.begin(), others.end());
  const Errors throughput = errors_of(unseen, "out_tok_per_s");
  rig.validated = {{rig.hardware, false, throughput.runs, 1, throughput.mean, errors_of(unseen, "ttft_p50_ms").mean,
                    errors_of(unseen, "tpot_mean_ms").mean}};
  const std::string source =
      "Fitted to Manas Pathak's \"The Inference Wall\". The interconnect and the experts are the " + like.name + "'s.";
  write(out / "a10g-vllm.toml", source, rig);

  // The rig's cost for each layer belongs to its runtime, so the bare card takes its kernels' fixed times from the
  // other.
  DeviceProfile bare = rig;
  static_cast<Runtime&>(bare) = like;
  bare.name = "a10g";
  bare.description = "NVIDIA A10G 24 GB, on PCIe 4";
  for (const auto time : {&Hardware::Kernels::product, &Hardware::Kernels::attention, &Hardware::Kernels::recurrence,
                          &Hardware::Kernels::pointwise}) {
    bare.kernels.*time = like.kernels.*time;
  }
  write(out / "a10g.toml", source + "\nSo are the kernels' fixed times.", bare);
}

RuntimeProblem problem_of(const std::map<std::string, OperatorFit>& gpus, const fs::path& runs,
                          const fs::path& starts) {
  RuntimeProblem problem{.groups_are_setups = true};
  for (const auto& [name, fit] : gpus) {
    problem.hardware.push_back(fit.profile);
  }
  for (const char* name : {"vllm", "sglang", "trtllm"}) {
    problem.runtimes.push_back(load_runtime(starts / (std::string(name) + ".toml")));
  }
  const auto place_of = [](const std::vector<DeviceProfile>& profiles, const std::string& name) {
    const auto found = std::ranges::find(profiles, name, &DeviceProfile::name);
    if (found == profiles.end()) throw InputError("a run names " + name + ", which is not being fitted");
    return static_cast<std::size_t>(found - profiles.begin());
  };
  for (const MeasuredRun& run : read_measured_runs(runs, {})) {
    const EngineSettings& engine = run.settings.engine;
    problem.runs.push_back(
        {run, place_of(problem.hardware, engine.options.device), place_of(problem.runtimes, engine.options.runtime),
         fmt::format("{} on {}", fs::path(engine.model).filename().string(), engine.options.device)});
  }
  return problem;
}

void print_held_out(const RuntimeProblem& problem, const RuntimeFit& fit) {
  const auto print_row = [&](const std::string& label, const std::function<bool(std::size_t)>& counts) {
    const auto cell = [&](Figure figure, std::optional<bool> closed) {
      const auto error = held_out_error(problem, fit, figure, [&](std::size_t run) {
        return counts(run) && (!closed || problem.runs[run].measured.is_closed_loop() == *closed);
      });
      return error ? fmt::format("{:.1f}%", 100 * *error) : "";
    };
    fmt::print("  {:<40}{:>8}{:>12}{:>12}{:>14}\n", label, cell(tpot_figure, {}), cell(throughput_figure, {}),
               cell(ttft_figure, false), cell(ttft_figure, true));
  };
  fmt::print("\n{:<42}{:>8}{:>12}{:>12}{:>14}\n", "Leaving out one group at a time", "TPOT", "Throughput", "TTFT, open",
             "TTFT, closed");
  for (const bool experts : {false, true}) {
    std::set<std::string> groups;
    for (std::size_t run = 0; run < problem.runs.size(); ++run) {
      if (fit.predictions[run].has_experts == experts) groups.insert(problem.runs[run].group);
    }
    for (const std::string& group : groups) {
      print_row(group, [&](std::size_t run) { return problem.runs[run].group == group; });
    }
    print_row(experts ? "ALL MIXTURES" : "ALL DENSE",
              [&](std::size_t run) { return fit.predictions[run].has_experts == experts; });
  }
}

void fit_all(const fs::path& operators, const fs::path& runs, const fs::path& starts, const fs::path& out) {
  std::map<std::string, OperatorFit> gpus = gpus::fit_all(operators);
  const RuntimeProblem problem = problem_of(gpus, runs, starts);
  const RuntimeFit fit = fit_runtimes(problem, shipped_policies());
  for (const DeviceProfile& runtime : fit.runtimes) {
    write(out / "runtimes" / (runtime.name + ".toml"), "Fitted to public serving runs, from bench/simulator/starts.",
          runtime, ProfilePart::runtime);
  }
  for (auto& [name, gpu] : gpus) {
    gpu.profile.expert_skew = fit.runtimes.front().expert_skew;
    const std::string errors = errors_table(gpu.held_out, "rows");
    fmt::print("\n{}, on held-out rows of its operator tables\n{}", name, errors);
    write(out / (name + ".toml"),
          "Fitted to public operator tables. On a quarter of their rows, which the fit never saw:\n" + errors,
          gpu.profile);
  }
  DeviceProfile imagined = gpus.at("h100").profile;
  imagined.name = "h100-imagined";
  imagined.description = "An imagined H100 with over 2 TiB of memory";
  imagined.calibrated = false;
  imagined.usable_memory = 2200 * 0x1p30;
  write(out / "h100-imagined.toml", "An H100 that nobody makes, to ask what more memory would buy.", imagined);
  fit_a10g(gpus.at("l40s").profile, fit.runtimes.front(), out);
  print_held_out(problem, fit);
  write_file(fs::path(runs).replace_filename("residuals.csv"), residuals_csv(problem, fit));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 5) throw InputError("usage: fit_profiles OPERATORS RUNS.csv STARTS OUT");
  fit_all(argv[1], argv[2], argv[3], argv[4]);
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
