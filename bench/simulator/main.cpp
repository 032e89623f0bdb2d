// fit_a10g_vllm [FILE]: fits the profile again, writes it to FILE, and compares it with every published run.
#include <fmt/format.h>

#include "bench/simulator/published.hpp"
#include "src/support/files.hpp"

using namespace serve;
using namespace serve::wall;

namespace {

constexpr char preamble[] =
    R"(# The rig of "The Inference Wall". Written by `build/fit_a10g_vllm profiles/a10g-vllm.toml`;
# bench/simulator/fit.cpp says which constants are fitted, and docs/simulator.md how well they predict.
)";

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

}  // namespace

int main(int argc, char** argv) try {
  const DeviceProfile profile = fit_a10g_vllm();
  detail::write_file(argc > 1 ? argv[1] : "-", preamble + to_toml(profile));
  print("Fitted: published, simulated, error", fitted_points(profile));
  print("Not fitted", validation_points(profile));
  print("Not fitted: other lengths, pools and models", transfer_points(profile));
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
