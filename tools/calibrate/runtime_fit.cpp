#include "tools/calibrate/runtime_fit.hpp"

#include <atomic>
#include <cmath>
#include <future>
#include <map>
#include <set>
#include <tuple>

#include <fmt/format.h>

#include "src/sim/profile_fit.hpp"
#include "src/support/machine.hpp"
#include "tools/calibrate/run_sketch.hpp"
#include "tools/study/table/csv.hpp"

namespace serve::detail {
namespace {

using Numbers = LeastSquares::Numbers;

/// A constant of every runtime. Its logarithm moves by a part that all share, by one that is each runtime's own, and
/// by one for each setup: see RuntimeProblem::groups_are_setups.
struct SharedFreedom : Freedom {
  double own_spread = 0;
};

template <auto... members>
constexpr Knob slowdown = knob::amounts<&Runtime::slowdown, members...>;
template <auto member>
constexpr Knob front_end = knob::amounts<&Runtime::front_end, member>;
template <auto... members>
constexpr Knob workspace = knob::amounts<&Runtime::workspace, members...>;

using Slowdown = Runtime::Slowdown;
using Workspace = Runtime::Workspace;
using knob::Host;

constexpr SharedFreedom runtime_freedoms[] = {
    {{slowdown<&Slowdown::weights, &Slowdown::expert_weights>, 0.15}, 0.05},
    {{slowdown<&Slowdown::products, &Slowdown::narrow_products, &Slowdown::unpacked_products>, 0.2}, 0.07},
    {{slowdown<&Slowdown::narrow_products>, 0.15}, 0.07},
    {{slowdown<&Slowdown::unpacked_products>, 0.3}, 0.1},
    {{slowdown<&Slowdown::block_products>, 0.3}, 0.15},
    {{slowdown<&Slowdown::unpacking>, 0.7}, 0.15},
    {{slowdown<&Slowdown::exposure>, 0.7}, 0.3},
    {{slowdown<&Slowdown::expert_exposure>, 0.7}, 0.3},
    {{slowdown<&Slowdown::rounding>, 0.5}, 0.3},
    {{slowdown<&Slowdown::expert_weights>, 0.1}, 0.05},
    {{slowdown<&Slowdown::expert_products>, 0.3}, 0.2},
    {{slowdown<&Slowdown::kv>, 0.15}, 0.1},
    {{slowdown<&Slowdown::attention>, 0.3}, 0.15},
    {{slowdown<&Slowdown::state>, 0.4}, 0.2},
    {{slowdown<&Slowdown::activations>, 0.4}, 0.2},
    {{slowdown<&Slowdown::launches>, 0.4}, 0.15},
    {{slowdown<&Slowdown::expert_launches>, 0.5}, 0.3},
    {{slowdown<&Slowdown::collective_latency>, 0.5}, 0.3},
    {{slowdown<&Slowdown::collectives>, 0.2}, 0.15},
    {{knob::expert_skew, 1}, 1e-3},  // It belongs to the models.
    {{knob::host<&Host::step, &Host::layer>, 0.7}, 0.4},
    {{knob::sequence, 1}, 0.5},
    {{knob::logit, 1}, 0.5},
    {{knob::host<&Host::planning>, 0.7}, 0.4},
    {{knob::host<&Host::planning_sequence>, 0.7}, 0.5},
    {{knob::host<&Host::eager_layer>, 0.7}, 0.5},
    {{knob::host<&Host::eager_experts>, 1}, 0.7},
    {{knob::host<&Host::eager_all_reduce>, 1}, 0.5},
    {{knob::host<&Host::piecewise_layer>, 0.5}, 0.3},
    {{knob::prefill_layer, 1}, 0.5},
    {{knob::amounts<&Runtime::quirks, &Runtime::Quirks::prefill_experts>, 1}, 0.4},
    {{knob::mixed_state, 1}, 0.5},
    {{front_end<&Runtime::FrontEnd::latency>, 0.7}, 0.5},
    {{knob::amounts<&Runtime::front_end, &Runtime::FrontEnd::request, &Runtime::FrontEnd::intake>, 0.5}, 0.3},
    {{front_end<&Runtime::FrontEnd::prompt_token>, 0.7}, 0.3},
    {{workspace<&Workspace::fixed, &Workspace::per_hidden>, 0.3}, 0.5},
    {{workspace<&Workspace::per_activation>, 0.3}, 0.3},
    {{workspace<&Workspace::per_logit>, 0.3}, 0.3},
    {{workspace<&Workspace::collectives>, 0.3}, 0.3}};
constexpr std::size_t freedom_count = std::size(runtime_freedoms);

/// Calls `work` with each number below `count`, on all cores.
void for_each_number(std::size_t count, const char* what, const Progress& progress,
                     const std::function<void(std::size_t)>& work) {
  std::atomic<std::size_t> next = 0;
  const auto drain = [&](bool reports) {
    try {
      for (std::size_t number = next++; number < count; number = next++) {
        if (reports && progress) progress(what, static_cast<std::int64_t>(number), static_cast<std::int64_t>(count));
        work(number);
      }
    } catch (...) {
      next = count;
      throw;
    }
  };
  std::vector<std::future<void>> helpers(usable_cores() - 1);
  std::ranges::generate(helpers, [&] { return std::async(std::launch::async, drain, false); });
  drain(true);
  std::ranges::for_each(helpers, &std::future<void>::get);
  if (progress) progress(what, 1, 1);
}

class Fitter {
 public:
  Fitter(const RuntimeProblem& problem, const Catalogue& policies, const Progress& progress)
      : problem_(problem), policies_(policies), progress_(progress), sketches_(problem.runs.size()) {
    std::map<std::pair<std::string, std::size_t>, std::size_t> known;
    for (const RuntimeProblem::Run& run : problem.runs) {
      if (!problem.groups_are_setups) break;
      setups_.push_back(known.try_emplace({run.group, run.runtime}, blocks_).first->second);
      blocks_ = std::max(blocks_, setups_.back() + 1);
    }
  }

  /// A point is blocks of all freedoms: the shared parts, those of each runtime, and those of each setup.
  Numbers origin() const { return Numbers(freedom_count * blocks_); }
  const RunSketch& sketch(std::size_t run) const { return sketches_[run]; }

  DeviceProfile runtime_at(const Numbers& point, std::size_t runtime) const {
    DeviceProfile profile = problem_.runtimes[runtime];
    for (std::size_t i = 0; i < freedom_count; ++i) {
      runtime_freedoms[i].knob(profile, std::exp(point[i] + point[(1 + runtime) * freedom_count + i]));
    }
    profile.calibrated = true;
    return profile;
  }

  DeviceProfile profile_at(const Numbers& point, const RuntimeProblem::Run& run) const {
    return with_runtime(problem_.hardware[run.hardware], runtime_at(point, run.runtime));
  }

  void sketch_all(const Numbers& point) {
    for_each_number(sketches_.size(), "simulating", progress_, [&](std::size_t run) {
      sketches_[run] = RunSketch(problem_.runs[run].measured,
                                 with_setup(profile_at(point, problem_.runs[run]), point, run), policies_);
    });
  }

  /// With the setups' own parts, which only the fit uses.
  std::vector<Figures> predict(const Numbers& point) const {
    std::map<std::tuple<std::size_t, std::size_t, std::size_t>, DeviceProfile> profiles;
    std::vector<Figures> figures;
    for (std::size_t number = 0; number < sketches_.size(); ++number) {
      const RuntimeProblem::Run& run = problem_.runs[number];
      const std::size_t setup = setups_.empty() ? 0 : setups_[number];
      const auto [known, is_new] = profiles.try_emplace({run.hardware, run.runtime, setup});
      if (is_new) known->second = with_setup(profile_at(point, run), point, number);
      figures.push_back(sketches_[number].predict(known->second));
    }
    return figures;
  }

  /// To all runs but those of one group.
  Numbers fit(const std::string* left_out) const {
    LeastSquares squares{.noise = 1, .tolerance = 2e-3};
    const std::vector<Observation> observations = observe(left_out, squares.weights);
    for (std::size_t i = 0; i < origin().size(); ++i) {
      const SharedFreedom& freedom = runtime_freedoms[i % freedom_count];
      const bool is_of_a_setup = i / freedom_count > problem_.runtimes.size();
      squares.spreads.push_back(i < freedom_count ? freedom.spread : freedom.own_spread / (is_of_a_setup ? 2 : 1));
    }
    squares.errors = [&](const Numbers& point) {
      const std::vector<Figures> figures = predict(point);
      Numbers errors(observations.size());
      std::ranges::transform(observations, errors.begin(), [&](const Observation& one) {
        return std::log(figures[one.run][one.figure] / one.measured) / one.noise;
      });
      return errors;
    };
    // A runtime's or a setup's own part moves its runs just as the shared part does, and no others.
    squares.slopes = [&](const Numbers& point, const Numbers& errors) {
      std::vector<Numbers> slopes(point.size(), Numbers(errors.size()));
      for (std::size_t i = 0; i < freedom_count; ++i) {
        Numbers moved = point;
        moved[i] += squares.difference;
        const Numbers after = squares.errors(moved);
        for (std::size_t row = 0; row < errors.size(); ++row) {
          const std::size_t run = observations[row].run;
          const double slope = slopes[i][row] = (after[row] - errors[row]) / squares.difference;
          slopes[(1 + problem_.runs[run].runtime) * freedom_count + i][row] = slope;
          if (!setups_.empty()) slopes[setups_[run] * freedom_count + i][row] = slope;
        }
      }
      return slopes;
    };
    return minimize(squares);
  }

 private:
  struct Observation {
    std::size_t run;
    Figure figure;
    double measured;
    double noise;
  };

  DeviceProfile with_setup(DeviceProfile profile, const Numbers& point, std::size_t run) const {
    for (std::size_t i = 0; i < freedom_count && !setups_.empty(); ++i) {
      runtime_freedoms[i].knob(profile, std::exp(point[setups_[run] * freedom_count + i]));
    }
    return profile;
  }

  /// The runs of one group and runtime err alike, so however many they are, they weigh little more than a few.
  std::vector<Observation> observe(const std::string* left_out, Numbers& weights) const {
    constexpr double most_worth = 6;
    constexpr double runs_for_half = 3;
    std::vector<Observation> observations;
    std::map<std::tuple<std::string, std::size_t, Figure, double>, int> sizes;
    const auto kind_of = [&](const Observation& one) {
      return std::tuple{problem_.runs[one.run].group, problem_.runs[one.run].runtime, one.figure, one.noise};
    };
    for (std::size_t number = 0; number < problem_.runs.size(); ++number) {
      const RuntimeProblem::Run& run = problem_.runs[number];
      for (const Figure figure : {throughput_figure, ttft_figure, tpot_figure}) {
        const std::optional<double> measured = run.measured.measured[figure];
        if (!measured || (left_out != nullptr && run.group == *left_out)) continue;
        // In a closed loop, TTFT turns on whether the requests stay in step.
        const double of_ttft = run.measured.is_closed_loop() ? 0.1 : 0.05;
        ++sizes[kind_of(
            observations.emplace_back(Observation{number, figure, *measured, figure == ttft_figure ? of_ttft : 0.03}))];
      }
    }
    for (const Observation& one : observations) {
      weights.push_back(most_worth / (sizes.at(kind_of(one)) + runs_for_half));
    }
    return observations;
  }

  const RuntimeProblem& problem_;
  const Catalogue& policies_;
  const Progress& progress_;
  std::vector<RunSketch> sketches_;
  std::size_t blocks_ = 1 + problem_.runtimes.size();
  std::vector<std::size_t> setups_;  ///< Each run's block. Empty if there are no setups.
};

void add_validated_classes(const RuntimeProblem& problem, RuntimeFit& fit) {
  std::map<std::tuple<std::size_t, std::size_t, bool>, ValidatedClass> classes;
  const auto class_of = [&](std::size_t run) {
    return std::tuple{problem.runs[run].runtime, problem.runs[run].hardware, fit.predictions[run].has_experts};
  };
  for (std::size_t run = 0; run < problem.runs.size(); ++run) {
    ValidatedClass& runs = classes[class_of(run)];
    ++runs.runs;
    runs.gpus =
        std::max<std::int64_t>(runs.gpus, problem.runs[run].measured.settings.engine.options.tensor_parallel_size);
  }
  for (const auto& entry : classes) {
    const auto& [runtime, hardware, experts] = entry.first;
    const auto error = [&](Figure figure) {
      return held_out_error(problem, fit, figure, [&](std::size_t run) { return class_of(run) == entry.first; });
    };
    fit.runtimes[runtime].validated.push_back({problem.hardware[hardware].hardware, experts, entry.second.runs,
                                               entry.second.gpus, error(throughput_figure), error(ttft_figure),
                                               error(tpot_figure)});
  }
}

}  // namespace

RuntimeFit fit_runtimes(const RuntimeProblem& problem, const Catalogue& policies, const Progress& progress) {
  constexpr int rounds = 3;
  Fitter fitter(problem, policies, progress);
  Numbers point = fitter.origin();
  for (int round = 0; round < rounds; ++round) {
    fitter.sketch_all(point);
    point = fitter.fit(nullptr);
  }

  std::map<std::string, Numbers> without;
  for (const RuntimeProblem::Run& run : problem.runs) {
    without[run.group];
  }
  for_each_number(without.size(), "fitting without each group", progress, [&](std::size_t number) {
    auto& [group, its_point] = *std::next(without.begin(), static_cast<std::ptrdiff_t>(number));
    its_point = fitter.fit(&group);
  });
  RuntimeFit fit{.predictions = std::vector<Prediction>(problem.runs.size())};
  for_each_number(problem.runs.size(), "simulating held-out runs", progress, [&](std::size_t number) {
    const RuntimeProblem::Run& run = problem.runs[number];
    fit.predictions[number] = {simulate(run.measured, fitter.profile_at(point, run), policies),
                               simulate(run.measured, fitter.profile_at(without.at(run.group), run), policies),
                               fitter.sketch(number).has_experts()};
  });
  for (std::size_t runtime = 0; runtime < problem.runtimes.size(); ++runtime) {
    fit.runtimes.emplace_back(fitter.runtime_at(point, runtime)).validated.clear();
  }
  add_validated_classes(problem, fit);
  return fit;
}

std::optional<double> held_out_error(const RuntimeProblem& problem, const RuntimeFit& fit, Figure figure,
                                     const std::function<bool(std::size_t run)>& counts) {
  std::map<std::string, std::pair<double, int>> groups;
  for (std::size_t run = 0; run < problem.runs.size(); ++run) {
    const std::optional<double> measured = problem.runs[run].measured.measured[figure];
    if (!measured || !counts(run)) continue;
    auto& [sum, count] = groups[problem.runs[run].group];
    sum += std::abs(fit.predictions[run].held_out[figure] / *measured - 1);
    ++count;
  }
  std::optional<double> mean;
  for (const auto& [group, errors] : groups) {
    mean = mean.value_or(0) + errors.first / errors.second / static_cast<double>(groups.size());
  }
  return mean;
}

std::string residuals_csv(const RuntimeProblem& problem, const RuntimeFit& fit) {
  std::vector<studies::Value> header{std::string("run"), std::string("group")};
  for (const char* key : figure_keys) {
    for (const char* kind : {"measured", "fitted", "held_out"}) {
      header.emplace_back(fmt::format("{}_{}", kind, key));
    }
  }
  std::string table = studies::csv_line(header);
  for (std::size_t number = 0; number < problem.runs.size(); ++number) {
    const RuntimeProblem::Run& run = problem.runs[number];
    const Prediction& prediction = fit.predictions[number];
    std::vector<studies::Value> cells{run.measured.name, run.group};
    for (std::size_t figure = 0; figure < figure_keys.size(); ++figure) {
      cells.insert(cells.end(), {studies::value_or_missing(run.measured.measured[figure]), prediction.fitted[figure],
                                 prediction.held_out[figure]});
    }
    table += studies::csv_line(cells);
  }
  return table;
}

}  // namespace serve::detail
