#include <algorithm>
#include <set>

#include <serve/core/error.hpp>
#include <serve/core/random.hpp>
#include <serve/sim/profile.hpp>

#include "tests/support/support.hpp"

using namespace serve;
using test::refuses;

namespace {

const std::string smallest = "version = 2\n[memory]\nusable_gib = 2\n[bandwidth]\nweights_gb_per_s = 10\n";

auto reading(const std::string& text) {
  return [text] { parse_profile(text, "mine.toml"); };
}

}  // namespace

BOOST_AUTO_TEST_SUITE(profile)

BOOST_AUTO_TEST_CASE(only_fitted_profiles_are_marked_calibrated) {
  const std::set<std::string> guessed{"cpu", "h100-imagined", "unit"};
  for (const std::string& name : profile_names()) {
    const DeviceProfile profile = load_profile(name);
    BOOST_TEST(profile.name == name);
    BOOST_TEST(profile.calibrated == !guessed.contains(name));
    BOOST_TEST((profile.pool_layout == PoolLayout::vllm) == (name == "a10g-vllm"));
  }
  BOOST_TEST(load_profile("A10G_vllm").name == "a10g-vllm");
}

/// The peaks are those of NVIDIA's data sheets.
BOOST_AUTO_TEST_CASE(no_gpu_is_fitted_beyond_its_peak) {
  for (const auto& [name, gb_per_s, tops] : {std::tuple{"a100", 2039, 312},
                                             {"h100", 3350, 989},
                                             {"h200", 4800, 989},
                                             {"b200", 8000, 2250},
                                             {"l40s", 864, 362}}) {
    const DeviceProfile gpu = load_profile(name);
    BOOST_TEST(std::max({gpu.bandwidth.weights, gpu.bandwidth.kv, gpu.bandwidth.experts}) <= 1e9 * gb_per_s, name);
    BOOST_TEST(std::max(gpu.arithmetic.bf16, gpu.arithmetic.attention) <= 1e12 * tops, name);
  }
}

BOOST_AUTO_TEST_CASE(units_become_bytes_and_seconds) {
  const DeviceProfile profile = parse_profile(smallest + "[host]\nstep_us = 250\n", "folder/mine.toml");
  BOOST_TEST(profile.name == "mine");
  BOOST_TEST(profile.usable_memory == 2147483648.0);
  BOOST_TEST(profile.bandwidth.weights == 1e10);
  BOOST_TEST(profile.host.step == 0.00025, boost::test_tools::tolerance(1e-12));
  BOOST_TEST(profile.bandwidth.kv == 1e10);
  BOOST_TEST(seconds(load_profile("unit").fixed_step.value_or(Duration{})) == 1.0);
}

BOOST_AUTO_TEST_CASE(a_written_profile_reads_back) {
  std::vector<std::string> names = profile_names();
  names.insert(names.end(), {"h100-vllm", "b200-sglang", "a100-trtllm"});
  for (const std::string& name : names) {
    DeviceProfile profile = load_profile(name);
    profile.description = "a \"quoted\"\nC:\\path, é";
    const DeviceProfile again = parse_profile(to_toml(profile), "copy.toml");
    BOOST_TEST((settings_of(again) == settings_of(profile)));
    BOOST_TEST(again.description == profile.description);
  }
  const std::pair<std::string, std::string> setting{"bandwidth.weights_gb_per_s", "10"};
  BOOST_TEST(std::ranges::count(settings_of(parse_profile(smallest, "mine.toml")), setting) == 1);
}

BOOST_AUTO_TEST_CASE(a_file_saved_on_windows_reads_the_same) {
  std::string with_mark = "\xEF\xBB\xBF";
  std::string utf16 = "\xFF\xFE";
  for (const char letter : smallest) {
    with_mark += letter == '\n' ? std::string{"\r\n"} : std::string{letter};
    utf16 += {letter, '\0'};
  }
  const test::ScratchFolder folder;
  for (const std::string& text : {with_mark, utf16}) {
    const DeviceProfile profile = load_profile(folder.write("mine.toml", text).string());
    BOOST_TEST((settings_of(profile) == settings_of(parse_profile(smallest, "mine.toml"))));
  }
}

BOOST_AUTO_TEST_CASE(mistakes_name_the_file_the_line_and_the_cause) {
  BOOST_TEST(refuses(reading(smallest + "kv_gb_per_sec = 1\n"),
                     "mine.toml:6: unknown key 'kv_gb_per_sec'; did you mean 'kv_gb_per_s'?"));
  BOOST_TEST(refuses(reading(smallest + "[hosts]\n"), "mine.toml:6: unknown key 'hosts'; did you mean 'host'?"));
  BOOST_TEST(refuses(reading(smallest + "kv_gb_per_s = 0\n"), "mine.toml:6: bandwidth.kv_gb_per_s must be at least"));
  BOOST_TEST(refuses(reading(smallest + "kv_gb_per_s = nan\n"), "mine.toml:6: bandwidth.kv_gb_per_s must be a number"));
  BOOST_TEST(refuses(reading(smallest + "kv_gb_per_s = '9'\n"), "must be a number"));
  BOOST_TEST(refuses(reading(smallest + "[arithmetic]\ntile_rows = 1.5\n"), "mine.toml:7: arithmetic.tile_rows must"));
  BOOST_TEST(refuses(reading(smallest + "[host]\nstep_us = inf\n"), "mine.toml:7: host.step_us must be at most"));
  BOOST_TEST(refuses(reading(smallest + "kv_gb_per_s =\n"), "mine.toml:6: "));
  BOOST_TEST(refuses(reading("host = 3\n" + smallest), "mine.toml:1: host must be a table"));
  BOOST_TEST(refuses(reading("version = 3\nnovelty = 1\n"), "mine.toml:1: version 3 needs a newer ServeLab"));
  BOOST_TEST(refuses(reading(""), "mine.toml:1: the file must begin with `version = 2`"));
  BOOST_TEST(refuses(reading("version = 1\n"), "memory.usable_gib is missing"));
  BOOST_TEST(refuses(reading("version = 1\nmemory.usable_gib = 1\n"), "a step could take no time"));
  BOOST_TEST(refuses([] { load_profile("h10"); }, "unknown device 'h10'; did you mean 'h100'?"));
  BOOST_TEST(refuses([] { load_profile("absent.toml"); }, "absent.toml"));
}

BOOST_AUTO_TEST_CASE(deep_nesting_is_refused) {
  std::string key;
  for (int part = 0; part < 200000; ++part) {
    key += "a.";
  }
  BOOST_TEST(refuses(reading(smallest + key + "a = 1\n"), "mine.toml:6: a key has more than 64 parts"));
  BOOST_TEST(refuses(reading(smallest + "a = " + std::string(200000, '[')), "mine.toml:6: "));
}

BOOST_AUTO_TEST_CASE(a_damaged_file_is_read_or_refused_in_one_line) {
  const std::string clean = to_toml(load_profile("a10g-vllm"));
  const std::string_view letters = "[]=.\"\n#-0e x";
  int refused = 0;
  for (int seed = 0; seed < 300; ++seed) {
    std::string text = clean;
    text[random_below(seed, 0, text.size())] = letters[random_below(seed, 1, letters.size())];
    try {
      parse_profile(text, "mine.toml");
    } catch (const InputError& error) {
      ++refused;
      const std::string_view message = error.what();
      BOOST_TEST((message.starts_with("mine.toml:") && message.find('\n') == message.npos), message);
    }
  }
  BOOST_TEST(refused > 50);
}

BOOST_AUTO_TEST_SUITE_END()
