// The expected counts are those of the published checkpoints' text models.
#include <serve/model/footprint.hpp>
#include <serve/model/model.hpp>
#include <serve/model/tensors.hpp>

#include "tests/support/support.hpp"

namespace serve::test {

BOOST_AUTO_TEST_SUITE(built_in)

BOOST_AUTO_TEST_CASE(parameters_and_bytes_are_the_published_ones) {
  struct Published {
    std::string name;
    std::int64_t parameters;
    Bytes stored_weights;
    Bytes token;
    Bytes state;
  };
  const std::vector<Published> models = {
      {"qwen3.5-0.8b", 752'393'024, 1'504'791'232, 12'288, 18'874'368 + 663'552},
      {"qwen3.5-2b", 1'881'825'088, 3'763'655'360, 12'288, 18'874'368 + 663'552},
      {"qwen3.5-4b", 4'205'751'296, 8'411'510'272, 32'768, 50'331'648 + 1'179'648},
      {"qwen3.5-9b", 8'953'803'264, 17'907'614'208, 32'768, 50'331'648 + 1'179'648},
      {"qwen3.5-27b", 26'895'998'464, 53'792'013'824, 65'536, 150'994'944 + 2'949'120},
      {"qwen2.5-7b", 7'615'616'512, 15'231'233'024, 57'344, 0},
      {"llama-2-7b", 6'738'415'616, 13'476'831'232, 524'288, 0},
      {"llama-2-13b", 13'015'864'320, 26'031'728'640, 819'200, 0},
      {"llama-3.1-8b", 8'030'261'248, 16'060'522'496, 131'072, 0},
  };
  for (const Published& published : models) {
    BOOST_TEST_INFO_SCOPE(published.name);
    const ModelShape shape = open_model(published.name).shape;
    Bytes widened = 0;  // small tensors that the files hold in 16 bits and a back end in 32
    for (const detail::TensorSpec& tensor : detail::tensors_of(shape)) {
      const bool stored_wide = tensor.name.ends_with("A_log") || tensor.name.ends_with("linear_attn.norm.weight");
      if (!tensor.role && !stored_wide) widened += 2 * tensor.elements();
    }
    const Footprint sizes = footprint(shape, CodecTable{}, 16);
    BOOST_TEST(sizes.parameters == published.parameters);
    BOOST_TEST(sizes.weights == published.stored_weights + widened);
    BOOST_TEST(sizes.page == 16 * published.token);
    BOOST_TEST(sizes.slot == published.state);
  }
}

BOOST_AUTO_TEST_CASE(a_built_in_shape_is_synthetic_and_stops_at_the_end_of_a_turn) {
  const Model model = open_model("qwen3.5-4b");
  BOOST_TEST(model.synthetic());
  BOOST_TEST(model.folder.empty());
  BOOST_TEST(detail::tensors_of(model.shape).size() == 426);
  BOOST_CHECK(model.stop_tokens == std::vector({248044, 248046}));
  BOOST_TEST(model.text_vocabulary == 248077);
}

BOOST_AUTO_TEST_CASE(a_synthetic_model_may_draw_any_token_and_never_stops) {
  const Model model = synthetic_model("mine", open_model("qwen3.5-2b").shape);
  BOOST_TEST(model.name == "mine");
  BOOST_TEST(model.text_vocabulary == 248320);
  BOOST_TEST(model.stop_tokens.empty());
}

BOOST_AUTO_TEST_CASE(a_mistyped_name_gets_the_nearest) {
  BOOST_TEST(refuses([] { open_model("qwen35-4b"); }, "unknown model 'qwen35-4b'; did you mean 'qwen3.5-4b'?"));
  BOOST_TEST(refuses([] { open_model("Qwen3.5-27B"); }, "did you mean 'qwen3.5-27b'?"));
  BOOST_TEST(refuses([] { open_model(""); }, "unknown model ''"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
