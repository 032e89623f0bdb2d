// Hub ids through open_model, offline and against a cache that the test lays out.
#include <cstdlib>
#include <map>

#include "src/loader/hub/hub.hpp"
#include "tests/support/seeded_checkpoint.hpp"
#include "tests/support/support.hpp"

namespace serve::test {
namespace {

namespace fs = std::filesystem;

/// The cache, and also the working folder. It holds `org/small` but for its config and weights.
class OfflineCache : public ScratchFolder {
 public:
  OfflineCache() {
    set("HF_HUB_CACHE", path());
    set("HF_HUB_OFFLINE", "1");
    fs::current_path(path());
    write("models--org--small/refs/main", commit);
    write(snapshot + "/tokenizer.json", R"({"model": {"vocab": {"a": 199}}})");
  }

  ~OfflineCache() {
    std::error_code ignored;
    fs::current_path(former_folder_, ignored);
    for (const auto& [name, value] : former_values_) {
      value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
    }
  }

  const std::string commit = std::string(40, 'c');
  const std::string snapshot = "models--org--small/snapshots/" + commit;

 private:
  void set(const char* name, const std::string& value) {
    const char* former = std::getenv(name);
    former_values_[name] = former == nullptr ? std::nullopt : std::optional<std::string>(former);
    setenv(name, value.c_str(), 1);
  }

  fs::path former_folder_ = fs::current_path();
  std::map<std::string, std::optional<std::string>> former_values_;
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(hub_id, OfflineCache)

BOOST_AUTO_TEST_CASE(a_cached_model_opens_under_its_id) {
  fs::copy(seeded_model("qwen3").folder, snapshot);
  const Model model = open_model("org/small");
  BOOST_TEST(model.name == "org/small");
  BOOST_TEST(fs::equivalent(model.folder, snapshot));
  BOOST_TEST(model.text_vocabulary == 200);
}

BOOST_AUTO_TEST_CASE(the_config_is_judged_before_the_weights_are_asked_for) {
  fs::copy_file(source_path("tests/data/seeded/qwen3.json"), snapshot + "/config.json");
  BOOST_CHECK_THROW(open_model("org/small"), detail::HubUnreachable);
  write(snapshot + "/config.json", R"({"model_type": "gemma3"})");
  BOOST_TEST(refuses([] { open_model("org/small"); }, "unsupported architecture"));
}

BOOST_AUTO_TEST_CASE(a_folder_comes_before_an_id_and_a_mistyped_one_says_so) {
  fs::create_directory("org");
  fs::copy(seeded_model("qwen2").folder, "org/small");
  BOOST_CHECK(open_model("org/small").shape.family == Family::qwen2);
  BOOST_TEST(refuses([] { open_model("org/smal"); }, "org/smal: no such folder"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
