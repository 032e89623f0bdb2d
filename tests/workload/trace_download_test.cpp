#include <cstdlib>

#include "src/support/files.hpp"
#include "src/workload/trace/entries.hpp"
#include "tests/hub/mock_server.hpp"
#include "tests/workload/helpers.hpp"

namespace serve::test {
namespace {

namespace traces = detail::traces;

constexpr traces::PublishedTrace small_trace{"small", "owner/repository/commit/small.csv",
                                             "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad", 3};

struct Publisher {
  std::string content = "abc";
  MockServer server{[this](const MockRequest& request) { return file_reply(request, content); }};
  ScratchFolder cache;
  traces::TraceStore store{server.url(), cache.path(), short_patience};

  std::filesystem::path fetch() const { return traces::fetch_published(small_trace, store, {}); }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(trace_download, Publisher)

BOOST_AUTO_TEST_CASE(a_trace_is_fetched_once_and_again_if_its_copy_changes) {
  BOOST_TEST(content_of(fetch()) == "abc");
  BOOST_TEST(server.take_requests().at(0).path == "/owner/repository/commit/small.csv");
  detail::write_file(fetch(), "abd");
  BOOST_TEST(server.take_requests().empty());
  BOOST_TEST(content_of(fetch()) == "abc");
}

BOOST_AUTO_TEST_CASE(other_content_is_not_kept) {
  content = "abd";
  BOOST_TEST(contains(message_of<Error>([&] { fetch(); }), "checksum"));
  BOOST_TEST(!std::filesystem::exists(cache.path() / "small.csv"));
}

BOOST_AUTO_TEST_CASE(with_no_network_it_says_where_to_put_the_file) {
  const DeadPort port;
  store.endpoint = port.url();
  BOOST_TEST(contains(message_of<Error>([&] { fetch(); }), "small.csv as " + (cache.path() / "small.csv").string()));
}

BOOST_AUTO_TEST_CASE(names_and_their_digests_need_no_download) {
  setenv("SERVE_TRACE_ENDPOINT", server.url().c_str(), 1);
  setenv("SERVE_CACHE", cache.path().c_str(), 1);
  BOOST_TEST(published_traces().size() == 4U);
  for (const std::string& name : published_traces()) {
    BOOST_TEST(trace_digest({.trace = {.source = name}}).size() == 64U);
  }
  BOOST_TEST(refuses([] { workload_from("--trace azure-conv"); }, "did you mean 'azure-code'"));
  BOOST_TEST(server.take_requests().empty());
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
