#include <fstream>

#include <serve/core/error.hpp>
#include <serve/model/footprint.hpp>

#include "src/loader/model_files.hpp"
#include "src/support/json.hpp"
#include "tests/support/seeded_checkpoint.hpp"
#include "tests/support/support.hpp"

namespace serve::test {
namespace {

using detail::Json;

Json seeded_config(const std::string& name) {
  return detail::read_json(source_path("tests/data/seeded/" + name + ".json"), 1 << 20);
}

struct ConfigFolder : ScratchFolder {
  /// The shape of a seeded config after a JSON merge patch, in which null removes a field.
  ModelShape patched(const std::string& name, std::string_view patch = "{}") const {
    Json config = seeded_config(name);
    config.merge_patch(Json::parse(patch));
    return detail::read_shape(write("config.json", config.dump()));
  }

  detail::TokenLimits limits() const { return detail::read_token_limits(path(), 100); }
};

struct Refusal {
  const char* model;
  const char* patch;
  const char* message;
};

const Refusal refusals[] = {
    {"llama", R"({"model_type": "gpt2"})", R"(config.json: model_type is "gpt2": unsupported architecture)"},
    {"llama", R"({"model_type": null})", "model_type is missing"},
    {"qwen3.5-tied", R"({"model_type": "gemma3"})", "unsupported architecture"},
    {"qwen3.5-tied", R"({"quantization_config": {"bits": 4}})", "quantization_config.quant_method is missing"},
    {"qwen3.5-tied", R"({"text_config": {"quantization_config": {}}})", "text_config.quantization_config"},
    {"qwen3.5-tied", R"({"text_config": 3})", "text_config is 3: expected an object"},
    {"qwen3.5-tied", R"({"text_config": {"num_hidden_layers": 4}})", "expected a list of 4 layers"},
    {"qwen3.5-untied", R"({"attn_output_gate": false})", "attn_output_gate is false"},
    {"qwen3.5-untied", R"({"full_attention_interval": 4})", "at least one full_attention layer"},
    {"qwen3.5-untied", R"({"linear_num_key_heads": 3})", "it must divide the 4 value heads"},
    {"qwen3.5-untied", R"({"linear_conv_kernel_dim": 1})", "at least 2 taps"},
    {"qwen3.5-untied", R"({"rope_parameters": {"rope_type": "llama3"}})", "Qwen3.5 supports only default"},
    {"qwen3.5-untied", R"({"rope_parameters": {"partial_rotary_factor": 2}})", "it cannot be above 1"},
    {"qwen3.5-untied", R"({"head_dim": 20})", "5 values of a head would rotate"},
    {"llama", R"({"attention_chunk_size": 8})", "attention_chunk_size is 8"},
    {"qwen3", R"({"is_causal": false})", "is_causal is false"},
    {"qwen3", R"({"num_experts": 8})", "num_experts is 8"},
    {"llama", R"({"hidden_act": "gelu"})", R"(hidden_act is "gelu")"},
    {"llama", R"({"rope_scaling": {"rope_type": "yarn"}})", R"(rope_scaling.rope_type is "yarn": unsupported rope)"},
    {"llama", R"({"rope_scaling": {"factor": null}})", "rope_scaling.factor is missing"},
    {"llama", R"({"rope_scaling": {"high_freq_factor": 1}})", "it must be above low_freq_factor"},
    {"llama", R"({"partial_rotary_factor": 0.5})", "only Qwen3.5 rotates a part"},
    {"qwen2", R"({"rope_scaling": {"type": "linear"}})", R"(rope_scaling.type is "linear": unsupported rope)"},
    {"qwen3", R"({"rope_scaling": {"rope_type": "yarn"}})", "unsupported rope type"},
    {"qwen2", R"({"use_sliding_window": true})", "use_sliding_window is true"},
    {"qwen3", R"({"layer_types": ["full_attention", "sliding_attention"]})", "layer 1 has the unsupported type"},
    {"qwen3", R"({"layer_types": ["linear_attention", "full_attention"]})", "layer 0 has the unsupported type"},
    {"llama", R"({"hidden_size": null})", "hidden_size is missing"},
    {"llama", R"({"hidden_size": 0})", "hidden_size is 0: expected a whole number from 1 to"},
    {"llama", R"({"hidden_size": "144"})", "expected a whole number"},
    {"llama", R"({"hidden_size": 143})", "head_dim is missing"},
    {"llama", R"({"vocab_size": 18446744073709551615})", "expected a whole number"},
    {"llama", R"({"num_hidden_layers": 4294967298})", "from 1 to 1024"},
    {"llama", R"({"num_key_value_heads": 2})", "it must divide the 9 attention heads"},
    {"llama", R"({"rms_norm_eps": -1})", "expected a positive number"},
    {"llama", R"({"rms_norm_eps": 1e60})", "it must be below 1"},
    {"llama", R"({"tie_word_embeddings": "yes"})", "expected true or false"},
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(config, ConfigFolder)

BOOST_AUTO_TEST_CASE(both_spellings_of_rope_give_one_shape) {
  Json newer = {{"rope_parameters", seeded_config("llama")["rope_scaling"]}};
  newer["rope_parameters"]["rope_theta"] = 500;
  newer["rope_scaling"] = newer["rope_theta"] = nullptr;
  const ModelShape shape = patched("llama", newer.dump());
  BOOST_CHECK(shape == patched("llama"));
  BOOST_CHECK(shape == patched("llama", R"({"rope_scaling": {"rope_type": null, "type": "llama3"}})"));
  BOOST_TEST(shape.attention().rope_theta == 500);
  BOOST_CHECK(shape.attention().rope_scaling == RopeScaling({8, 1, 4, 96}));
}

BOOST_AUTO_TEST_CASE(a_whole_number_may_have_a_point) {
  BOOST_TEST(patched("llama", R"({"vocab_size": 512.0, "eos_token_id": 7.0})").vocabulary == 512);
  BOOST_CHECK(limits().stop_tokens == std::vector({7}));
  BOOST_TEST(refuses([&] { patched("llama", R"({"vocab_size": 512.5})"); }, "expected a whole number"));
}

BOOST_AUTO_TEST_CASE(both_nestings_give_one_shape_and_the_top_decides_the_tie) {
  const Json bare = seeded_config("qwen3.5-tied")["text_config"];
  BOOST_CHECK(detail::read_shape(write("bare.json", bare.dump())) == patched("qwen3.5-tied"));
  BOOST_TEST(!patched("qwen3.5-tied", R"({"tie_word_embeddings": false})").tied_head);
  BOOST_TEST(patched("qwen3.5-tied", R"({"tie_word_embeddings": null})").tied_head);
}

BOOST_AUTO_TEST_CASE(absent_fields_take_the_defaults_of_transformers) {
  const ModelShape shape = patched(
      "llama", R"({"num_key_value_heads": null, "rope_theta": null, "rope_scaling": null, "attention_bias": null})");
  BOOST_CHECK(shape.attention() == AttentionShape({9, 9, 16, 16, 10000}));
  BOOST_TEST(shape.max_positions == 2048);
  BOOST_TEST(patched("qwen3.5-untied", R"({"rope_parameters": null, "head_dim": null})").attention().rotary_size == 64);
}

BOOST_AUTO_TEST_CASE(a_file_saved_on_windows_reads_the_same) {
  const std::string text = seeded_config("qwen3").dump(2);
  std::string utf16 = "\xff\xfe";
  for (const char letter : text) {
    if (letter == '\n') utf16 += {'\r', '\0'};
    utf16 += {letter, '\0'};
  }
  BOOST_CHECK(detail::read_shape(write("utf16.json", utf16)) == patched("qwen3"));
  BOOST_CHECK(detail::read_shape(write("marked.json", "\xef\xbb\xbf" + text)) == patched("qwen3"));
}

BOOST_AUTO_TEST_CASE(refuses_what_it_cannot_run_by_name) {
  for (const Refusal& refusal : refusals) {
    BOOST_TEST(refuses([&] { patched(refusal.model, refusal.patch); }, refusal.message));
  }
  BOOST_TEST(refuses([&] { detail::read_shape(write("config.json", "[]")); }, "config.json: expected a JSON object"));
  BOOST_TEST(refuses([&] { detail::read_shape(write("config.json", "{\n")); }, "config.json: not valid JSON"));
}

BOOST_AUTO_TEST_CASE(any_value_in_any_field_gives_a_usable_shape_or_one_line) {
  const Json odd = Json::parse(R"([null, true, -1, 0, 1, 7, 0.5, 1e300, 1048576, 4294967296, "a\nb", [], [1], {}])");
  int trial = 0;
  for (const std::string& name : seeded_models()) {
    const Json sound = seeded_config(name);
    const Json fields = sound.flatten();
    for (const auto& field : fields.items()) {
      for (const Json& value : odd) {
        Json config = sound;
        config[Json::json_pointer(field.key())] = value;
        // A new file each time, and not through write(): replacing one waits for the disk.
        const std::filesystem::path file = path() / std::to_string(trial++);
        std::ofstream(file) << config;
        try {
          const ModelShape shape = detail::read_shape(file);
          BOOST_TEST(footprint(shape, CodecTable{}, 16).page > 0);
        } catch (const InputError& error) {
          BOOST_TEST(!contains(error.what(), "\n"));
        }
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(stop_tokens_come_from_every_file_that_names_one) {
  write("config.json", R"({"eos_token_id": null, "text_config": {"eos_token_id": 7}})");
  BOOST_CHECK(limits().stop_tokens == std::vector({7}));
  write("generation_config.json", R"({"eos_token_id": [7, 3, 100, -1]})");
  BOOST_CHECK(limits().stop_tokens == std::vector({3, 7}));
  write("tokenizer_config.json", R"({"eos_token": {"content": "<end>"}})");
  write("tokenizer.json", R"({"added_tokens": [{"id": 9, "content": "<end>"}, {"content": "<pad>", "id": 10}]})");
  BOOST_CHECK(limits().stop_tokens == std::vector({3, 7, 9}));
  write("tokenizer.json", R"({"model": {"vocab": {"<end>": 1, "a": 50}}})");
  BOOST_CHECK(limits().stop_tokens == std::vector({1, 3, 7}));
}

BOOST_AUTO_TEST_CASE(text_ends_after_the_last_token_of_either_tokenizer_file) {
  write("tokenizer_config.json", R"({"added_tokens_decoder": {"20": {"content": "<a>"}}})");
  BOOST_TEST(limits().text_vocabulary == 100);
  write("tokenizer.json", R"({"truncation": {"max_length": 90}, "model": {"vocab": {"id": 12, "vocab": 0}}})");
  BOOST_TEST(limits().text_vocabulary == 21);
  write("tokenizer.json", R"({"model": {"vocab": {"a": 12}}, "added_tokens": [{"id": 30, "content": "<b>"}]})");
  BOOST_TEST(limits().text_vocabulary == 31);
  write("tokenizer.json", R"({"model": {"vocab": {"a": 4294967300}}})");
  BOOST_TEST(limits().text_vocabulary == 100);
}

BOOST_AUTO_TEST_CASE(broken_token_files_are_refused) {
  const auto read = [&] { limits(); };
  write("tokenizer.json", R"({"model": {"vocab": {"a)");
  BOOST_TEST(refuses(read, "tokenizer.json: not valid JSON"));
  write("tokenizer.json", std::string(100000, '['));
  BOOST_TEST(refuses(read, "tokenizer.json: JSON nests deeper"));
  write("tokenizer.json", "version https://git-lfs.github.com/spec/v1\n");
  BOOST_TEST(refuses(read, "tokenizer.json: a Git LFS pointer"));
  write("generation_config.json", R"({"eos_token_id": "</s>"})");
  BOOST_TEST(refuses(read, R"(generation_config.json: eos_token_id is "</s>": expected a token id)"));
}

// transformers' MistralForCausalLM is its Llama with no biases, and with a window.
BOOST_AUTO_TEST_CASE(a_dense_mistral_is_a_llama) {
  const ModelShape llama =
      patched("llama", R"({"attention_bias": false, "mlp_bias": false, "max_position_embeddings": 131072})");
  Json config = seeded_config("llama");
  config.update({{"model_type", "mistral"}, {"sliding_window", nullptr}});
  BOOST_CHECK(detail::read_shape(write("config.json", config.dump())) == llama);
  config["sliding_window"] = llama.max_positions;
  BOOST_CHECK(detail::read_shape(write("config.json", config.dump())) == llama);
}

BOOST_AUTO_TEST_CASE(a_window_shorter_than_the_model_slides) {
  BOOST_TEST(patched("llama", R"({"sliding_window": 8})").attention().window.value_or(0) == 8);
  const ModelShape mistral = patched("llama", R"({"model_type": "mistral", "max_position_embeddings": 4097})");
  BOOST_TEST(mistral.attention().window.value_or(0) == 4096);  // transformers' default.
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
