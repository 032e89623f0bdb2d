// The weight cache gives what encoding would, or nothing.
#include "src/loader/weight_cache.hpp"

#include <atomic>
#include <csignal>
#include <fstream>

#include <sys/resource.h>

#include <serve/policies/quant/awq.hpp>
#include <serve/policies/quant/int4.hpp>

#include "src/backend/weight_reader.hpp"
#include "src/support/files.hpp"
#include "tests/model/quantized_folder.hpp"
#include "tests/support/seeded_checkpoint.hpp"
#include "tests/support/shapes.hpp"

namespace serve::test {
namespace {

namespace fs = std::filesystem;

std::atomic<int> tiles_encoded = 0;
float hidden_gain = 1;

/// Counts its work. It has tiles of several rows, and padding between its members.
struct CountingCodec {
  static constexpr int rows = 3;
  static constexpr int cols = 5;
  struct Block {
    BFloat16 values[rows * cols];
  };

  bool unused = false;
  float floor = -100;  ///< Changes only rare weights, so the first band does not show it.

  Block encode(const float* tile) const {
    ++tiles_encoded;
    Block block;
    std::transform(tile, tile + std::size(block.values), block.values,
                   [&](float value) { return BFloat16::from(hidden_gain * std::max(value, floor)); });
    return block;
  }

  void decode(const Block& block, float* tile) const { std::ranges::transform(block.values, tile, &BFloat16::value); }
};

struct CodecWithVector : CountingCodec {
  std::vector<float> table;
};

CodecTable table_with(const AnyCodec& codec) {
  CodecTable codecs;
  codecs.set_weights(codec);
  return codecs;
}

struct ScratchCache : ScratchFolder {
  ScratchCache() {
    fs::copy(seeded_model("qwen2").folder, path() / "model");
    model = open_model(path() / "model");
    tiles_encoded = 0;
    plain = weights_as_loaded(model, counting);
    tiles_in_all = tiles_encoded;
    setenv("SERVE_CACHE", path().c_str(), 1);
    limit_to("1GiB");
  }

  ~ScratchCache() {
    limit_to("off");
    unsetenv("SERVE_CACHE");
  }

  static void limit_to(const std::string& size) { setenv("SERVE_WEIGHT_CACHE_SIZE", size.c_str(), 1); }
  static std::vector<detail::WeightCache::Entry> entries() { return detail::WeightCache::from_environment().entries(); }

  /// Loads the weights, checks them against a load without the cache, and says if they were encoded.
  bool encodes(const CodecTable& codecs) const {
    const std::string limit = std::getenv("SERVE_WEIGHT_CACHE_SIZE");
    limit_to("off");
    const auto expected = weights_as_loaded(model, codecs);
    limit_to(limit);
    tiles_encoded = 0;
    BOOST_CHECK(weights_as_loaded(model, codecs, 2) == expected);
    return tiles_encoded >= tiles_in_all;
  }

  Model model;
  const CodecTable counting = table_with(CountingCodec{});
  std::map<std::string, std::vector<float>> plain;
  int tiles_in_all = 0;
};

void flip_bit(const fs::path& path, Bytes place) {
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  const int byte = file.seekg(place).get();
  file.seekp(place).put(static_cast<char>(byte ^ 1));
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(weight_cache, ScratchCache)

BOOST_AUTO_TEST_CASE(a_second_load_encodes_only_a_sample) {
  BOOST_TEST(encodes(counting));
  model = open_model(path() / "model");
  BOOST_TEST(!encodes(table_with(CountingCodec{})));
  BOOST_TEST(tiles_encoded < tiles_in_all / 10);
  BOOST_TEST_REQUIRE(entries().size() == 1);
  BOOST_TEST(contains(entries().front().description, model.name));
}

BOOST_AUTO_TEST_CASE(whatever_decides_the_weights_is_in_the_key) {
  BOOST_TEST(encodes(counting));
  BOOST_TEST(encodes(table_with(CountingCodec{.floor = -99})));
  CodecTable one_layer_differs = counting;
  one_layer_differs.set_weights(Role::mlp_up, CountingCodec{.floor = -99}, {1, 1});
  BOOST_TEST(encodes(one_layer_differs));
  hidden_gain = 2;
  BOOST_TEST(encodes(counting));
  hidden_gain = 1;
  BOOST_TEST(!encodes(counting));

  CodecTable other_cache = counting;
  other_cache.set_keys(Fp32Codec{});
  BOOST_TEST(!encodes(other_cache));
}

BOOST_AUTO_TEST_CASE(a_checkpoint_edited_in_place_is_noticed_though_its_size_and_date_stay) {
  BOOST_TEST(encodes(counting));
  for (const fs::directory_entry& file : fs::directory_iterator(model.folder)) {
    if (file.path().extension() != ".safetensors") continue;
    const fs::file_time_type date = file.last_write_time();
    flip_bit(file, static_cast<Bytes>(file.file_size() / 2) | 3);
    fs::last_write_time(file, date);
  }
  BOOST_TEST(encodes(counting));
}

BOOST_AUTO_TEST_CASE(a_damaged_file_is_replaced) {
  BOOST_TEST(encodes(counting));
  const detail::WeightCache::Entry entry = entries().at(0);
  // The version, the key, the checksum, and the first, a middle and the last byte of the weights.
  for (const Bytes place : {Bytes{17}, Bytes{30}, Bytes{100}, Bytes{4096}, entry.bytes / 2, entry.bytes - 1}) {
    flip_bit(entry.path, place);
    BOOST_TEST(encodes(counting), "byte " << place);
  }
  for (const Bytes size : {Bytes{0}, Bytes{4096}, entry.bytes - 1, entry.bytes + 1}) {
    fs::resize_file(entry.path, size);
    BOOST_TEST(encodes(counting), size << " bytes");
  }
  BOOST_TEST(!encodes(counting));

  // A sound file under another's name.
  const CodecTable other = table_with(CountingCodec{.floor = 0});
  BOOST_TEST(encodes(other));
  const auto all = entries();
  fs::rename(all.at(all.at(0).path == entry.path ? 1 : 0).path, entry.path);
  BOOST_TEST(encodes(counting));
}

BOOST_AUTO_TEST_CASE(an_unfinished_load_leaves_nothing_and_does_not_disturb_another) {
  detail::ThreadPool pool(1);
  const BackendOptions options;
  {
    detail::WeightReader slow(model, counting, options, pool);
    slow.read_matrix("embed_tokens.weight", [](int, int, const std::byte*) {});
    BOOST_TEST(encodes(counting));
    BOOST_TEST_REQUIRE(entries().size() == 2);
  }
  BOOST_TEST_REQUIRE(entries().size() == 1);

  // What a killed process leaves goes with the next write.
  const fs::path abandoned = entries().front().path.string() + ".0123.part";
  fs::rename(entries().front().path, abandoned);
  BOOST_TEST(encodes(counting));
  BOOST_TEST(!fs::exists(abandoned));
}

BOOST_AUTO_TEST_CASE(a_disk_that_refuses_costs_only_the_cache) {
  write("weights", "a file where the folder should be");
  BOOST_TEST(encodes(counting));
  fs::remove(path() / "weights");

  // The disk fills up once the file has been begun.
  detail::ThreadPool pool(1);
  const BackendOptions options;
  detail::WeightReader reader(model, counting, options, pool);
  rlimit former{};
  getrlimit(RLIMIT_FSIZE, &former);
  const rlimit small{.rlim_cur = 50'000, .rlim_max = former.rlim_max};
  const auto former_handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  for (const detail::TensorSpec& tensor : detail::tensors_of(model.shape)) {
    if (tensor.role) reader.read_matrix(tensor.name, [](int, int, const std::byte*) {});
  }
  const bool loads_under_the_limit = weights_as_loaded(model, counting) == plain;
  setrlimit(RLIMIT_FSIZE, &former);
  std::signal(SIGXFSZ, former_handler);
  BOOST_TEST(loads_under_the_limit);
  BOOST_TEST(fs::is_empty(path() / "weights"));
}

BOOST_AUTO_TEST_CASE(the_least_recently_used_goes_and_other_files_stay) {
  const fs::path notes = write("weights/notes.weights", "mine");
  const CodecTable second = table_with(CountingCodec{.floor = -2});
  BOOST_TEST(encodes(counting));
  const Bytes size = entries().at(0).bytes;
  limit_to(std::to_string(2 * size));
  BOOST_TEST(encodes(second));
  for (const detail::WeightCache::Entry& entry : entries()) {
    fs::last_write_time(entry.path, entry.last_used - std::chrono::hours(1));
  }
  BOOST_TEST(!encodes(counting));
  BOOST_TEST(encodes(table_with(CountingCodec{.floor = -3})));
  BOOST_TEST(entries().size() == 2);
  BOOST_TEST(!encodes(counting));

  // One that could never fit pushes nothing out.
  limit_to(std::to_string(size - 1));
  BOOST_TEST(encodes(second));
  BOOST_TEST(entries().size() == 2);
  detail::WeightCache::from_environment().shrink_to(0);
  BOOST_TEST((entries().empty() && fs::exists(notes)));
}

BOOST_AUTO_TEST_CASE(nothing_is_kept_that_is_quick_to_make_or_has_no_key) {
  weights_as_loaded(model, {});
  weights_as_loaded(synthetic_model("made up", model.shape), counting);
  BOOST_TEST(encodes(table_with(CodecWithVector{})));
  for (const char* off : {"0", "off"}) {
    limit_to(off);
    BOOST_TEST(encodes(counting));
  }
  BOOST_TEST(!fs::exists(path() / "weights"));
  limit_to("plenty");
  BOOST_TEST(refuses([&] { weights_as_loaded(model, counting); }, "SERVE_WEIGHT_CACHE_SIZE: 'plenty' is not a size"));
}

BOOST_AUTO_TEST_CASE(a_published_checkpoint_is_unpacked_once) {
  for (const char* name : quantized_checkpoints) {
    model = open_model(quantized_path(name));
    encodes({});
    encodes({});
  }
  BOOST_TEST(entries().size() == quantized_checkpoints.size());
}

int groups_calibrated = 0;

/// AWQ changes the norms too.
struct CountingAwq : Awq {
  void quantize(Projections& group) const {
    ++groups_calibrated;
    Awq::quantize(group);
  }
};

BOOST_AUTO_TEST_CASE(calibration_runs_again_only_for_another_text_parameter_or_shape) {
  model = open_model(source_path("tests/data/tiny-qwen3.5"));
  CountingAwq awq;
  awq.text = {.file = write("text", "Once upon a time a small fox lived by the river with her three cubs."),
              .tokens = 8};
  const auto table = [&] {
    CodecTable codecs;
    codecs.set_weights(Role::attention_key, Int4::Weights{});
    codecs.add_quantizer(make_quantizer(awq));
    return codecs;
  };
  std::map<std::string, std::vector<float>> latest;
  const auto calibrates = [&] {
    groups_calibrated = 0;
    latest = weights_as_loaded(model, table());
    return groups_calibrated > 0;
  };
  BOOST_TEST(calibrates());
  const auto first = latest;
  BOOST_TEST(!calibrates());
  BOOST_CHECK(latest == first);
  BOOST_CHECK(first.at("layers.2.input_layernorm.weight") !=
              weights_as_loaded(model, {}).at("layers.2.input_layernorm.weight"));

  write("text", "The old owl watched from the tallest tree in the forest, night after night.");
  BOOST_TEST(calibrates());
  awq.text.window = 4;
  BOOST_TEST(calibrates());
  edit_each<AttentionShape>(model.shape, [](auto& mixer) { mixer.rope_theta *= 2; });
  BOOST_TEST(calibrates());
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
