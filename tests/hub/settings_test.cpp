#include <cstdlib>

#include "src/loader/hub/hub.hpp"
#include "tests/support/support.hpp"

namespace serve::test {
namespace {

/// A home folder of its own, and none of the hub's variables.
struct CleanEnvironment {
  CleanEnvironment() {
    for (const char* name :
         {"XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_ENDPOINT", "HF_TOKEN",
          "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE",
          "HF_HUB_DISABLE_IMPLICIT_TOKEN", "HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT", "SCRATCH"}) {
      unsetenv(name);
    }
    setenv("HOME", home.path().c_str(), 1);
  }

  static detail::HubSettings with(const char* name, const char* value) {
    setenv(name, value, 1);
    return detail::HubSettings::from_environment();
  }

  ScratchFolder home;
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(settings, CleanEnvironment)

BOOST_AUTO_TEST_CASE(the_more_specific_variable_places_the_cache) {
  BOOST_TEST(with("HF_HOME", "").cache == home.path() / ".cache/huggingface/hub");
  BOOST_TEST(with("XDG_CACHE_HOME", "~/a").cache == home.path() / "a/huggingface/hub");
  BOOST_TEST(with("HF_HOME", "~/b").cache == home.path() / "b/hub");
  BOOST_TEST(with("HF_HUB_CACHE", "c").cache == "c");
}

BOOST_AUTO_TEST_CASE(the_token_comes_from_the_variable_or_the_saved_login) {
  BOOST_TEST(with("HF_TOKEN", "").token.empty());
  home.write(".cache/huggingface/token", "\xef\xbb\xbfsaved\r\n");
  BOOST_TEST(with("HF_TOKEN", "").token == "saved");
  BOOST_TEST(with("HF_TOKEN", "given").token == "given");
  BOOST_TEST(refuses([] { with("HF_TOKEN", "two\r\nlines"); }, "HF_TOKEN: a token is one word"));
}

BOOST_AUTO_TEST_CASE(endpoint_and_offline) {
  BOOST_TEST(with("HF_ENDPOINT", "").endpoint == "https://huggingface.co");
  BOOST_TEST(with("HF_ENDPOINT", "http://127.0.0.1/hub/").endpoint == "http://127.0.0.1/hub");
  BOOST_TEST(with("HF_HUB_OFFLINE", "1").offline);
  BOOST_TEST(with("HF_HUB_OFFLINE", "True").offline);
  BOOST_TEST(!with("HF_HUB_OFFLINE", "0").offline);
}

// As constants.py of huggingface_hub 2.8 reads them.
BOOST_AUTO_TEST_CASE(the_other_variables_of_huggingface_hub) {
  BOOST_TEST(with("HF_HOME", "$SCRATCH/hf").cache == "$SCRATCH/hf/hub");
  BOOST_TEST(with("SCRATCH", "/fast").cache == "/fast/hf/hub");
  BOOST_TEST(with("HF_HUB_CACHE", "${SCRATCH}er/$/${").cache == "/faster/$/${");
  BOOST_TEST(with("TRANSFORMERS_OFFLINE", "1").offline);
  BOOST_TEST(!with("HF_HUB_OFFLINE", "0").offline);
  BOOST_TEST(with("HF_TOKEN", "given").token == "given");
  BOOST_TEST(with("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1").token.empty());
  BOOST_TEST(with("HF_HUB_ETAG_TIMEOUT", "3").patience.answer.count() == 3);
  BOOST_TEST(with("HF_HUB_DOWNLOAD_TIMEOUT", "300").patience.stall.count() == 300);
  BOOST_TEST(refuses([] { with("HF_HUB_ETAG_TIMEOUT", "soon"); }, "HF_HUB_ETAG_TIMEOUT"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
