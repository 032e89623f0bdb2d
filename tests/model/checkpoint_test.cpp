#include "src/model/checkpoint.hpp"

#include <fstream>
#include <future>
#include <numeric>

#include <serve/core/error.hpp>
#include <serve/core/random.hpp>
#include <serve/model/tensors.hpp>
#include <serve/quant/floats.hpp>

#include "src/loader/model_files.hpp"
#include "src/loader/safetensors.hpp"
#include "src/support/files.hpp"
#include "tests/support/seeded_checkpoint.hpp"
#include "tests/support/support.hpp"

namespace serve::test {
namespace {

namespace fs = std::filesystem;
constexpr const char* embedding = "model.embed_tokens.weight";
constexpr const char* index_name = "model.safetensors.index.json";

/// A tied qwen2 whose tensors a test can change before they are written.
struct ModelFolder : ScratchFolder {
  ModelFolder() {
    fs::copy_file(source_path("tests/data/seeded/qwen2.json"), path() / "config.json");
    tensors = seeded_tensors(detail::read_shape(path() / "config.json"), "F32", "model.");
  }

  Model save_and_open(int shards = 0) const {
    write_weights(path(), tensors, shards);
    return open_model(path());
  }
  auto refuses_to_open(std::string_view part) const {
    return refuses([&] { open_model(path()); }, part);
  }
  auto refuses_tensors(std::string_view part) const {
    return refuses([&] { save_and_open(); }, part);
  }
  auto refuses_file(const std::string& bytes, std::string_view part) const {
    write("model.safetensors", bytes);
    return refuses_to_open(part);
  }

  TensorMap tensors;
};

std::vector<float> read(const Model& model, const std::string& name, std::int64_t first, std::int64_t count) {
  std::vector<float> values(count);
  model.checkpoint->read(name, first, count, values.data());
  return values;
}

/// A file with this header and 16 bytes of data.
std::string with_header(const std::string& header) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + std::string(16, '\0');
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(checkpoint, ModelFolder)

BOOST_AUTO_TEST_CASE(every_type_prefix_and_sharding_reads_back) {
  const ModelShape shape = detail::read_shape(path() / "config.json");
  const auto check = [&](const std::string& type, const std::string& prefix, int shards, auto round) {
    tensors = seeded_tensors(shape, type, prefix);
    const Model model = save_and_open(shards);
    BOOST_CHECK(model.shape == shape);
    for (const detail::TensorSpec& tensor : detail::tensors_of(shape)) {
      std::vector<float> expected = tensors.at(prefix + tensor.name).values;
      std::ranges::transform(expected, expected.begin(), round);
      BOOST_CHECK(read(model, tensor.name, 0, tensor.elements()) == expected);
      BOOST_TEST(read(model, tensor.name, tensor.elements() - 1, 1).at(0) == expected.back());
    }
  };
  check("BF16", "model.language_model.", 3, [](float value) { return BFloat16::from(value).value(); });
  check("F16", "model.", 1, [](float value) { return Float16::from(value).value(); });
  check("F32", "model.", 0, [](float value) { return value; });
}

BOOST_AUTO_TEST_CASE(a_long_read_on_two_threads_is_right_and_leaves_nothing_mapped) {
  constexpr std::int64_t count = 2'200'000;  // more than one window
  FloatTensor ramp{"F32", {count}, std::vector<float>(count)};
  std::iota(ramp.values.begin(), ramp.values.end(), 0.0F);
  const detail::SafetensorsFile file(write("ramp.safetensors", safetensors_bytes({{"ramp", ramp}})));
  const auto reads_from = [&](std::int64_t first) {
    std::vector<float> values(count - first);
    file.read(file.tensors().at("ramp"), first, count - first, values.data());
    return std::equal(values.begin(), values.end(), ramp.values.begin() + first);
  };
  std::future<bool> other = std::async(std::launch::async, reads_from, 1025);
  BOOST_TEST(reads_from(0));
  BOOST_TEST(other.get());
  BOOST_TEST(!contains(detail::read_text("/proc/self/maps", 1 << 24), "ramp.safetensors"));
}

BOOST_AUTO_TEST_CASE(reading_outside_a_tensor_or_a_shrunken_file_is_an_error) {
  const Model model = save_and_open();
  BOOST_CHECK_THROW(read(model, "norm.weight", 1, 128), Error);
  BOOST_CHECK_THROW(read(model, "norm.weight", -1, 1), Error);
  BOOST_CHECK_THROW(read(model, "lm_head.weight", 0, 1), Error);
  fs::resize_file(path() / "model.safetensors", 9000);
  BOOST_TEST(refuses([&] { read(model, "norm.weight", 0, 1); }, "truncated since it was opened"));
}

BOOST_AUTO_TEST_CASE(a_stored_head_unties_only_if_it_differs_from_the_embedding) {
  tensors["lm_head.weight"] = tensors.at(embedding);
  BOOST_TEST(save_and_open().shape.tied_head);

  tensors.at("lm_head.weight").values.back() = 42;
  const Model untied = save_and_open();
  BOOST_TEST(!untied.shape.tied_head);
  BOOST_TEST(read(untied, "lm_head.weight", 288 * 128 - 1, 1).at(0) == 42);

  tensors.erase(embedding);
  const Model head_only = save_and_open();
  BOOST_TEST(head_only.shape.tied_head);
  BOOST_TEST(read(head_only, "embed_tokens.weight", 288 * 128 - 1, 1).at(0) == 42);
}

BOOST_AUTO_TEST_CASE(shards_may_be_links_as_in_the_hub_cache) {
  write_weights(path(), tensors, 2);
  fs::create_directory(path() / "snapshot");
  for (const fs::directory_entry& entry : fs::directory_iterator(path())) {
    const fs::path name = entry.path().filename();
    if (entry.is_regular_file()) fs::create_symlink(".." / name, path() / "snapshot" / name);
  }
  BOOST_CHECK(read(open_model(path() / "snapshot"), "norm.weight", 0, 128) == tensors.at("model.norm.weight").values);
}

BOOST_AUTO_TEST_CASE(wrong_tensors_are_refused_by_name) {
  tensors["model.layers.2.mlp.up_proj.weight"] = {"F32", {1}, {0}};
  BOOST_TEST(refuses_tensors(R"(model.safetensors: tensor "model.layers.2.mlp.up_proj.weight" is unknown)"));
  tensors.at("model.norm.weight").dims = {64, 2};
  BOOST_TEST(refuses_tensors(R"("model.norm.weight" has the shape [64,2], but config.json calls for [128])"));
  tensors.at("model.layers.1.mlp.up_proj.weight").type = "I32";
  BOOST_TEST(refuses_tensors(R"(has the type "I32"; only BF16, F16 and F32)"));
  tensors.erase("model.layers.0.self_attn.k_proj.bias");
  BOOST_TEST(refuses_tensors(R"(tensor "layers.0.self_attn.k_proj.bias" is missing)"));
  tensors["model.language_model.embed_tokens.weight"] = tensors.at(embedding);
  BOOST_TEST(refuses_tensors("is stored twice"));
}

BOOST_AUTO_TEST_CASE(an_untied_model_needs_its_head) {
  write("config.json", detail::read_text(source_path("tests/data/seeded/qwen3.json"), 1 << 20));
  tensors = seeded_tensors(detail::read_shape(path() / "config.json"), "BF16", "model.");
  tensors.erase("lm_head.weight");
  BOOST_TEST(refuses_tensors(R"(tensor "lm_head.weight" is missing)"));
}

BOOST_AUTO_TEST_CASE(damaged_files_are_refused) {
  const std::string whole = safetensors_bytes(tensors);
  BOOST_TEST(refuses_file(whole.substr(0, whole.size() - 1), R"(truncated: tensor "model.norm.weight" ends at byte)"));
  BOOST_TEST(refuses_file(whole.substr(0, 100), "truncated: it ends inside its header"));
  BOOST_TEST(refuses_file("", "truncated: it has only 0 bytes"));
  BOOST_TEST(refuses_file("<!DOCTYPE html><html></html>", "not a safetensors file"));
  BOOST_TEST(refuses_file("version https://git-lfs.github.com/spec/v1\nsize 5\n", "a Git LFS pointer"));
  BOOST_TEST(refuses_file(with_header("{]"), "header: not valid JSON"));
  BOOST_TEST(refuses_file(with_header(R"({"a": 1})"), R"(tensor "a": data_offsets is missing)"));
  const auto entry = [](const std::string& dims, const std::string& range) {
    return with_header(R"({"a": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]},)"
                       R"( "b": {"dtype": "F32", "shape": )" +
                       dims + R"(, "data_offsets": )" + range + "}}");
  };
  BOOST_TEST(refuses_file(entry("[3]", "[8, 16]"), "in F32 that takes 12 bytes, but it has 8"));
  BOOST_TEST(refuses_file(entry("[4294967296, 4294967296]", "[8, 8]"), "but it has 0"));
  BOOST_TEST(refuses_file(entry("[-2]", "[8, 16]"), "expected a list of sizes"));
  BOOST_TEST(refuses_file(entry("[2]", "[16, 8]"), "expected a start and an end"));
  BOOST_TEST(refuses_file(entry("[2]", "[4, 12]"), R"(tensor "b" overlaps)"));
}

BOOST_AUTO_TEST_CASE(a_changed_byte_of_the_header_is_harmless_or_refused_in_one_line) {
  write_weights(path(), tensors);
  const std::string whole = safetensors_bytes(tensors);
  const std::size_t header_end = whole.find("}}") + 2;
  std::fstream file(path() / "model.safetensors", std::ios::in | std::ios::out | std::ios::binary);
  int refused = 0;
  for (int trial = 0; trial < 500; ++trial) {
    const auto place = static_cast<std::streamoff>(random_bits(1, trial) % header_end);
    file.seekp(place).put(static_cast<char>(whole[place] ^ (1 << trial % 8))).flush();
    try {
      BOOST_CHECK(read(open_model(path()), "norm.weight", 0, 128) == tensors.at("model.norm.weight").values);
    } catch (const InputError& error) {
      BOOST_TEST(!contains(error.what(), "\n"));
      ++refused;
    }
    file.seekp(place).put(whole[place]).flush();
  }
  BOOST_TEST(refused > 450);
}

BOOST_AUTO_TEST_CASE(a_wrong_index_is_refused) {
  write("shard.safetensors", safetensors_bytes(tensors));
  const auto put = [&](const std::string& file) { write(index_name, R"({"weight_map": {"extra": ")" + file + "\"}}"); };
  for (const std::string& outside : {"../" + path().filename().string(), path().string(), std::string("a/../.")}) {
    put(outside + "/shard.safetensors");
    BOOST_TEST(refuses_to_open("which is not a file of this folder"));
  }
  put("other.safetensors");
  BOOST_TEST(refuses_to_open("other.safetensors: No such file"));
  put("shard.safetensors");
  BOOST_TEST(refuses_to_open(R"(shard.safetensors: tensor "extra" is missing, though the index puts it here)"));
  write(index_name, "{}");
  BOOST_TEST(refuses_to_open("index.json: weight_map is missing"));
}

BOOST_AUTO_TEST_CASE(a_folder_without_usable_weights_says_what_it_has) {
  BOOST_TEST(refuses_to_open("no model.safetensors or model.safetensors.index.json"));
  write("pytorch_model.bin", "");
  BOOST_TEST(refuses_to_open(".bin and .pth files are not supported"));
  const fs::path gguf = write("model-q4.gguf", "");
  BOOST_TEST(refuses_to_open("GGUF is not supported"));
  BOOST_TEST(refuses([&] { open_model(gguf); }, "model-q4.gguf: GGUF is not supported"));
  write("model-00001-of-00002.safetensors", "");
  BOOST_TEST(refuses_to_open("shards need their index"));
  BOOST_TEST(refuses([&] { open_model(path() / "config.json"); }, "name the model's folder"));
  BOOST_TEST(refuses([&] { open_model(path() / "absent"); }, "absent: no such folder"));
  fs::remove(path() / "config.json");
  BOOST_TEST(refuses_to_open("no config.json"));
}

BOOST_AUTO_TEST_CASE(an_index_beside_the_single_file_counts_only_if_it_names_that_too) {
  const std::vector<float> norm = tensors.at("model.norm.weight").values;
  write(index_name, R"({"weight_map": {"model.norm.weight": "gone.safetensors"}})");
  write("model.safetensors", safetensors_bytes(tensors));
  BOOST_CHECK(read(open_model(path()), "norm.weight", 0, 128) == norm);

  decltype(tensors) apart;
  apart.insert(tensors.extract("model.norm.weight"));
  write("model.safetensors", safetensors_bytes(tensors));
  write("more.safetensors", safetensors_bytes(apart));
  write(
      index_name,
      R"({"weight_map": {"model.norm.weight": "more.safetensors", "model.embed_tokens.weight": "model.safetensors"}})");
  BOOST_CHECK(read(open_model(path()), "norm.weight", 0, 128) == norm);
}

BOOST_AUTO_TEST_CASE(a_vision_tower_is_skipped_under_any_prefix) {
  for (const std::string prefix : {"", "model.", "model.language_model."}) {
    tensors[prefix + "visual.pos_embed.weight"] = {"F32", {1}, {0}};
  }
  BOOST_CHECK_NO_THROW(save_and_open());
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
