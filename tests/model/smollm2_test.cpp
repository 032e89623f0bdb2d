// Published weights against transformers in float32. The first run downloads 270 MB into the hub's cache.
#include "src/loader/hub/hub.hpp"
#include "tests/model/compare.hpp"

namespace serve::test {

BOOST_AUTO_TEST_SUITE(smollm2)

BOOST_AUTO_TEST_CASE(agrees_with_transformers) {
  Model model;
  try {
    model = open_model("HuggingFaceTB/SmolLM2-135M-Instruct");
  } catch (const detail::HubUnreachable& error) {
    return skip(error.what());
  }
  BOOST_CHECK(model.stop_tokens == std::vector({2}));
  BOOST_TEST(model.text_vocabulary == 49152);

  const Recording expected = recording("smollm2-135m-instruct");
  compare(model, expected, fp32(), reference_backend());
  compare(model, expected, fp32(), {{.name = "cpu"}});
  compare(model, expected, bf16(), {{.name = "cpu"}});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
