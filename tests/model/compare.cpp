#include "tests/model/compare.hpp"

#include <fmt/format.h>

namespace serve::test {

void compare(const Model& model, const Recording& expected, const Precision& precision,
             const std::vector<BackendOptions>& backends, const std::vector<Tokens>& pieces) {
  for (const BackendOptions& options : backends) {
    Driver driver(model, precision.codecs, options, expected.texts);
    for (const Tokens piece : pieces) {
      std::string run = fmt::format("{}, {}, {}", std::filesystem::path(model.name).filename().string(), precision.name,
                                    label(options));
      if (piece != all_tokens) run += fmt::format(", pieces of {}", piece);
      BOOST_TEST(agrees(expected, driver.score(enough_logprobs, piece), precision.tolerance, run));
    }
  }
}

std::vector<BackendOptions> reference_backend() {
  std::vector<BackendOptions> backends = real_backends();
  std::erase_if(backends, [](const BackendOptions& options) { return options.name != "reference"; });
  return backends;
}

}  // namespace serve::test
