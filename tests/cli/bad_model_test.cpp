// Each kind of fault in a model's folder, as a user meets it. tests/model has the many cases of each kind.
#include "src/loader/model_files.hpp"
#include "tests/cli/helpers.hpp"
#include "tests/support/seeded_checkpoint.hpp"

namespace serve::test {
namespace {

struct EditableModel : ScratchFolder {
  EditableModel() {
    std::filesystem::copy(tiny_folder(), path());
    config = detail::Json::parse(file_text(path() / "config.json"));
    tensors = seeded_tensors(detail::read_shape(path() / "config.json"), "BF16", "model.");
  }

  void save() const {
    write("config.json", config.dump());
    write_weights(path(), tensors);
  }

  void check_refusal(std::string_view part) const {
    BOOST_TEST(refused(run_servelab({"bench", "--model", path()}), part));
    BOOST_TEST(refused(run_servelab({"generate", "--model", path(), "--prompt", "Once"}), part));
    BOOST_TEST(refused(run_servelab({"score", "--model", path(), "--input", "-"}, {R"({"prompt":[1]})"}), part));
  }

  detail::Json config;
  TensorMap tensors;
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(bad_model, EditableModel)

BOOST_AUTO_TEST_CASE(a_missing_tensor) {
  tensors.erase("model.layers.1.linear_attn.A_log");
  save();
  check_refusal(R"(tensor "layers.1.linear_attn.A_log" is missing)");
}

BOOST_AUTO_TEST_CASE(a_misshapen_tensor) {
  tensors.at("model.layers.0.mlp.up_proj.weight").dims = {128, 288};
  save();
  check_refusal(R"(model.safetensors: tensor "model.layers.0.mlp.up_proj.weight" has the shape [128,288], )"
                "but config.json calls for [288,128]");
}

BOOST_AUTO_TEST_CASE(an_unknown_tensor) {
  tensors["model.layers.2.self_attn.sinks"] = {"F32", {1}, {0}};
  save();
  check_refusal(R"(model.safetensors: tensor "model.layers.2.self_attn.sinks" is unknown)");
}

BOOST_AUTO_TEST_CASE(a_truncated_tensor) {
  const std::filesystem::path file = path() / "model.safetensors";
  std::filesystem::resize_file(file, std::filesystem::file_size(file) - 1);
  check_refusal(R"(model.safetensors: truncated: tensor "model.norm.weight")");
}

BOOST_AUTO_TEST_CASE(an_unsupported_architecture) {
  config["model_type"] = "gemma3";
  save();
  check_refusal(R"(config.json: model_type is "gemma3": unsupported architecture)");
}

BOOST_AUTO_TEST_CASE(an_unsupported_rope_type) {
  config["rope_parameters"]["rope_type"] = "yarn";
  save();
  check_refusal(R"(config.json: rope_parameters.rope_type is "yarn": unsupported rope type)");
}

BOOST_AUTO_TEST_CASE(no_tokenizer) {
  std::filesystem::remove(path() / "tokenizer.json");
  BOOST_TEST(refused(run_servelab({"generate", "--model", path(), "--prompt", "Once"}), "tokenizer.json"));
  BOOST_TEST(succeeded(run_servelab({"score", "--model", path(), "--input", "-"}, {R"({"prompt":[1]})"})));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
