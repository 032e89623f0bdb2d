// Qwen3.5's published weights against log-probabilities that others recorded from them in bfloat16. It runs each size
// that is in the hub's cache and fits in memory, and downloads nothing.
#include <algorithm>
#include <numeric>

#include <fmt/format.h>

#include <serve/model/footprint.hpp>

#include "src/loader/hub/hub.hpp"
#include "src/support/machine.hpp"
#include "src/support/words.hpp"
#include "tests/model/compare.hpp"

namespace serve::test {
namespace {

/// Besides the usual agreement, the limits that the file itself states, over all that it holds.
void check(const Model& model, const std::filesystem::path& file) {
  const Recording expected(file);
  const std::string name = file.filename();
  const auto rows = Driver(model, bf16().codecs, {.name = "cpu"}, expected.texts).score(enough_logprobs, 512);
  BOOST_TEST(agrees(expected, rows, rounded_tolerance, name));

  std::vector<double> gaps;
  for (std::size_t text = 0; text < rows.size(); ++text) {
    const int top = static_cast<int>(expected.rows[text].front().top.size());
    std::ranges::copy(differences(expected.rows[text], rows[text], top), std::back_inserter(gaps));
  }
  std::ranges::sort(gaps);
  const double mean = std::reduce(gaps.begin(), gaps.end()) / static_cast<double>(gaps.size());
  const double tail = gaps.at(gaps.size() * 99 / 100);
  BOOST_TEST_MESSAGE(fmt::format("{}, all rows: mean {:.2g}, 99th percentile {:.2g}", name, mean, tail));
  BOOST_TEST_INFO_SCOPE(name);
  BOOST_TEST(mean <= std::stod(expected.metadata.at("mean_tol")));
  BOOST_TEST(tail <= std::stod(expected.metadata.at("p99_tol")));
}

/// Whether it could run.
bool check_size(const std::filesystem::path& golden, const std::string& size) {
  const std::string stem = golden / ("qwen35-" + detail::lower_case(size));
  const std::string id = "Qwen/Qwen3.5-" + size;
  const std::string revision = Recording(stem + "-hf-golden.safetensors").metadata.at("model_revision");
  std::optional<std::filesystem::path> folder = detail::cached_model(id + "@" + revision);
  if (!folder) folder = detail::cached_model(id);
  if (!folder) {
    BOOST_TEST_MESSAGE(id << " is not in the hub's cache");
    return false;
  }
  const Model model = open_model(*folder);
  constexpr Bytes pool = Bytes{2} << 30;  // twelve states of the largest model
  if (footprint(model.shape, bf16().codecs, 16).weights + pool > detail::available_memory()) {
    BOOST_TEST_MESSAGE(id << " does not fit in memory");
    return false;
  }
  check(model, stem + "-hf-golden.safetensors");
  check(model, stem + "-hf-long-golden.safetensors");
  return true;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(golden)

BOOST_AUTO_TEST_CASE(published_weights_agree) {
  const auto golden = external_data("qwen35/golden");
  if (!golden) return skip("SERVE_TEST_DATA has no qwen35/golden/");
  int checked = 0;
  for (const std::string size : {"0.8B", "2B", "4B", "9B", "27B"}) {
    checked += check_size(*golden, size) ? 1 : 0;
  }
  if (checked == 0) skip("the hub's cache has no Qwen3.5 model that fits in memory");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
