#include <cmath>

#include <serve/core/random.hpp>
#include <serve/sim/calibration.hpp>
#include <serve/sim/cost_model.hpp>
#include <serve/sim/sim.hpp>

#include "tests/support/support.hpp"

using namespace serve;
using boost::test_tools::tolerance;
using test::refuses;

namespace {

/// A machine whose every constant is far from the generic profile's, and by another factor.
struct KnownMachine {
  KnownMachine() {
    truth.bandwidth = {.weights = 20e9, .kv = 9e9, .state = 31e9};
    truth.arithmetic = {.bf16 = 0.3e12, .attention = 0.2e12, .recurrence = 0.08e12, .overlap = 0.9, .tile_rows = 4};
    steps = probe(*make_sim_backend(model, {}, truth), model, {}, {.time = Duration{100}});
  }

  Calibration fit() const { return calibrate(load_profile("cpu"), model.shape, {}, steps); }

  Model model = open_model("qwen3.5-0.8b");
  DeviceProfile truth = load_profile("cpu");
  std::vector<TimedStep> steps;
};

const std::string log_line =
    R"({"step":0,"duration":0.25,"load":{"decodes":1,"prefills":2,"prefill_tokens":3,"decode_context":4,)"
    R"("prefill_context":5,"prefill_pairs":6,"logit_rows":7,"state_copies":8}})";

}  // namespace

BOOST_AUTO_TEST_SUITE(calibration)

BOOST_FIXTURE_TEST_CASE(a_probe_keeps_to_its_time_and_covers_every_kind_of_step, KnownMachine) {
  Duration spent{};
  int kinds[3] = {};
  for (const TimedStep& step : steps) {
    spent += step.duration;
    ++kinds[step.load.mixed() ? 2 : step.load.prefills > 0];
  }
  BOOST_TEST(seconds(spent) == 100.0, tolerance(0.1));
  BOOST_TEST(std::min({kinds[0], kinds[1], kinds[2]}) >= 20);
}

BOOST_FIXTURE_TEST_CASE(clean_steps_give_the_machine_back, KnownMachine) {
  const Calibration result = fit();
  BOOST_TEST(result.profile.calibrated);
  BOOST_TEST(result.profile.arithmetic.tile_rows == 4);
  BOOST_TEST(result.profile.bandwidth.weights == 20e9, tolerance(0.01));
  BOOST_TEST(result.profile.bandwidth.kv == 9e9, tolerance(0.01));
  BOOST_TEST(result.profile.bandwidth.state == 31e9, tolerance(0.05));
  BOOST_TEST(result.profile.arithmetic.bf16 == 0.3e12, tolerance(0.01));
  BOOST_TEST(result.profile.arithmetic.attention == 0.2e12, tolerance(0.01));
  BOOST_TEST(result.profile.arithmetic.overlap == 0.9, tolerance(0.01));
  BOOST_TEST(result.profile.quirks.mixed_state == 0.0);
  BOOST_TEST(result.held_out.p90 < 0.001);
  BOOST_TEST(result.held_out.steps + result.fitted.steps == std::ssize(steps));
  BOOST_TEST(std::abs(result.held_out.steps - std::ssize(steps) / 4) <= 1);
}

BOOST_FIXTURE_TEST_CASE(noise_and_stalls_leave_the_fit_near_the_truth, KnownMachine) {
  const std::vector<TimedStep> clean = steps;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const bool stalled = random_below(7, i, 10) == 0;
    steps[i].duration *= (0.95 + 0.1 * random_unit(8, i)) * (stalled ? 5 : 1);
  }
  const Calibration result = fit();
  const CostModel costs(result.profile, model.shape, {});
  for (const TimedStep& step : clean) {
    BOOST_TEST(costs.cost(step.load).total() / step.duration == 1.0, tolerance(0.06));
  }
  BOOST_TEST(result.held_out.mean > 0.03);  // The reported error hides neither.
}

BOOST_FIXTURE_TEST_CASE(what_cannot_be_fitted_is_refused, KnownMachine) {
  BOOST_TEST(refuses([&] { calibrate(load_profile("unit"), model.shape, {}, steps); }, "nothing to fit"));
  BOOST_TEST(
      refuses([&] { probe(*make_sim_backend(model, {}, truth), model, {}, {.memory = 1 << 20}); }, "too little"));
  steps.resize(5);
  BOOST_TEST(refuses([&] { fit(); }, "at least 24 steps"));
}

BOOST_AUTO_TEST_CASE(a_step_log_is_read_however_it_was_saved) {
  const test::ScratchFolder folder;
  const auto steps = read_step_log(folder.write("log", "\xEF\xBB\xBF" + log_line + "\r\n\r\n" + log_line)).steps;
  BOOST_REQUIRE(steps.size() == 2);
  const StepLoad& load = steps[1].load;
  const std::vector counts{load.decodes,         load.prefills,      load.prefill_tokens, load.decode_context,
                           load.prefill_context, load.prefill_pairs, load.logit_rows,     load.state_copies};
  BOOST_TEST(counts == (std::vector<std::int64_t>{1, 2, 3, 4, 5, 6, 7, 8}), boost::test_tools::per_element());
  BOOST_TEST(seconds(steps[1].duration) == 0.25);
}

BOOST_AUTO_TEST_CASE(a_mistake_in_a_step_log_is_placed) {
  const test::ScratchFolder folder;
  const auto with_line = [&](const std::string& line) {
    return [&, line] { read_step_log(folder.write("log", log_line + "\n" + line)); };
  };
  BOOST_TEST(refuses(with_line("{}"), "log:2: \"duration\" is missing"));
  BOOST_TEST(refuses(with_line(R"({"duration":-1})"), "log:2: \"duration\" must be a number"));
  BOOST_TEST(refuses(with_line(R"({"duration":1,"load":3})"), "log:2: \"decodes\" is missing"));
  BOOST_TEST(refuses(with_line(R"({"version":2})"), "log:2: \"version\" is 2"));
  BOOST_TEST(refuses(with_line(R"({"model":3})"), "log:2: \"model\" must be a string"));
  BOOST_TEST(refuses(with_line(log_line.substr(0, 40)), "log:2"));
  BOOST_TEST(refuses([&] { read_step_log(folder.write("log", "\n")); }, "no steps"));
}

BOOST_AUTO_TEST_SUITE_END()
