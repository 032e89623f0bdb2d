#include "src/loader/hub/download.hpp"

#include <csignal>
#include <future>

#include <sys/resource.h>

#include "tests/hub/mock_server.hpp"
#include "tests/support/support.hpp"

namespace serve::test {
namespace {

namespace fs = std::filesystem;

struct DownloadFixture {
  /// Runs the download, and checks that it gave the whole file and left no partial one.
  void expect_success(const Progress& progress = {}) {
    detail::download(file, progress);
    BOOST_TEST((content_of(file.destination) == content));
    BOOST_TEST(!fs::exists(partial));
  }

  template <class Kind>
  void expect_failure(std::string_view part) {
    BOOST_TEST(contains(message_of<Kind>([&] { detail::download(file, {}); }), part));
    BOOST_TEST(!fs::exists(file.destination));
  }

  std::vector<std::size_t> offsets_asked() {
    std::vector<std::size_t> offsets;
    for (const MockRequest& request : server.take_requests()) {
      offsets.push_back(request.offset);
    }
    return offsets;
  }

  /// Has each reply hang up after `bytes`.
  void cut_replies(std::size_t bytes) {
    answer = [this, bytes](const MockRequest& request) {
      MockReply reply = file_reply(request, content);
      reply.cut_after = bytes;
      return reply;
    };
  }

  const std::string content = noise(100'000);
  MockServer::Handler answer = [this](const MockRequest& request) { return file_reply(request, content); };
  MockServer server{[this](const MockRequest& request) { return answer(request); }};
  ScratchFolder folder;
  fs::path partial = folder.path() / "data.incomplete";
  detail::Download file{.request = {.url = server.url() + "/data", .token = "secret", .patience = short_patience},
                        .destination = folder.path() / "data",
                        .name = "data",
                        .hash = detail::sha256(content),
                        .size = 100'000};
};

using Offsets = std::vector<std::size_t>;

}  // namespace

BOOST_FIXTURE_TEST_SUITE(download, DownloadFixture)

BOOST_AUTO_TEST_CASE(hashes_equal_the_published_examples) {
  const std::string of_abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";  // FIPS 180-2
  BOOST_TEST(detail::sha256("abc") == of_abc);
  BOOST_TEST(detail::hash_file(folder.write("a", "abc"), detail::HashKind::sha256) == of_abc);
  // From `git hash-object`.
  BOOST_TEST(detail::hash_file(folder.write("b", "hello\n"), detail::HashKind::git_blob) ==
             "ce013625030ba8dba906f756967f9e9ca394464a");
}

BOOST_AUTO_TEST_CASE(progress_rises_to_the_total_and_a_second_run_asks_nothing) {
  std::vector<std::int64_t> done;
  expect_success([&](std::string_view what, std::int64_t so_far, std::int64_t total) {
    BOOST_TEST(what == "downloading data");
    BOOST_TEST(total == 100'000);
    done.push_back(so_far);
  });
  BOOST_TEST(std::ranges::is_sorted(done));
  BOOST_TEST(std::ranges::count(done, 100'000) == 1);
  expect_success();
  BOOST_TEST(offsets_asked() == Offsets{0});
}

BOOST_AUTO_TEST_CASE(whatever_an_earlier_run_left_the_result_is_right) {
  const std::pair<std::string, Offsets> cases[] = {{content.substr(0, 777), {777}},
                                                   {content, {}},
                                                   {noise(777, 1), {777, 0}},
                                                   {noise(100'000, 1), {0}},
                                                   {content + "more", {0}}};
  for (const auto& [left, offsets] : cases) {
    folder.write("data.incomplete", left);
    expect_success();
    BOOST_TEST(offsets_asked() == offsets);
    fs::remove(file.destination);
  }
}

BOOST_AUTO_TEST_CASE(the_size_need_not_be_known) {
  file.size.reset();
  for (const std::string& left : {std::string(), content.substr(0, 777), content, content + "more"}) {
    folder.write("data.incomplete", left);
    expect_success();
    fs::remove(file.destination);
  }
}

BOOST_AUTO_TEST_CASE(a_server_that_ignores_ranges_starts_the_file_again) {
  answer = [&](const MockRequest&) { return MockReply{.body = content}; };
  folder.write("data.incomplete", content.substr(0, 777));
  expect_success();
  BOOST_TEST(offsets_asked() == Offsets{777});
}

BOOST_AUTO_TEST_CASE(a_connection_that_keeps_breaking_still_gets_there) {
  cut_replies(10'000);
  expect_success();
  BOOST_TEST(offsets_asked().size() == 10);
}

BOOST_AUTO_TEST_CASE(retries_end_when_nothing_advances) {
  for (const MockReply& reply : {MockReply{.status = 503}, MockReply{.status = 429},
                                 MockReply{.body = content, .cut_after = 500}, MockReply{.body = "short"}}) {
    answer = [&](const MockRequest&) { return reply; };
    expect_failure<detail::NetworkError>(":");
    BOOST_TEST(offsets_asked().size() == 3);
  }
}

BOOST_AUTO_TEST_CASE(a_stall_ends_in_an_error) {
  answer = [&](const MockRequest&) { return MockReply{.body = content, .cut_after = 0, .stalls = true}; };
  file.request.patience = {.attempts = 1, .stall = std::chrono::seconds(1)};
  expect_failure<detail::NetworkError>("Timeout");
}

BOOST_AUTO_TEST_CASE(wrong_content_is_never_kept) {
  answer = [](const MockRequest&) { return MockReply{.body = noise(100'000, 1)}; };
  expect_failure<Error>("checksum");
  BOOST_TEST(!fs::exists(partial));
  answer = [&](const MockRequest&) { return MockReply{.body = content + "more"}; };
  expect_failure<Error>("more than the expected 100000 bytes");
  answer = [](const MockRequest&) { return MockReply{.status = 404, .body = "Not found"}; };
  expect_failure<InputError>("HTTP status 404");
  BOOST_TEST(fs::file_size(partial) == 0);
}

BOOST_AUTO_TEST_CASE(a_failed_write_leaves_a_part_to_continue_from) {
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small{40'000, before.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const std::string message = message_of<Error>([&] { detail::download(file, {}); });
  setrlimit(RLIMIT_FSIZE, &before);

  BOOST_TEST(contains(message, "data.incomplete: cannot write"));
  BOOST_TEST(!fs::exists(file.destination));
  expect_success();
  BOOST_TEST((offsets_asked() == Offsets{0, 40'000}));
}

BOOST_AUTO_TEST_CASE(a_file_too_large_for_the_disk_is_refused_before_it_is_asked_for) {
  file.size = Bytes{1} << 62;
  expect_failure<Error>("free");
  BOOST_TEST(offsets_asked().empty());
}

BOOST_AUTO_TEST_CASE(two_at_once_fetch_it_once) {
  answer = [&](const MockRequest& request) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    return file_reply(request, content);
  };
  auto other = std::async(std::launch::async, [&] { detail::download(file, {}); });
  expect_success();
  other.get();
  BOOST_TEST(offsets_asked() == Offsets{0});
}

BOOST_AUTO_TEST_CASE(the_token_stays_with_its_host_and_port) {
  MockServer other([&](const MockRequest& request) { return file_reply(request, content); });
  const std::pair<std::string, std::string> cases[] = {
      {"/moved", "Bearer secret"},
      {server.url() + "/moved", "Bearer secret"},
      {"http://localhost:" + std::to_string(server.port()) + "/moved", ""},
      {other.url() + "/moved", ""}};
  for (const auto& redirect : cases) {
    answer = [&](const MockRequest& request) {
      return request.path == "/data" ? redirect_to(redirect.first) : file_reply(request, content);
    };
    expect_success();
    std::vector<MockRequest> seen = server.take_requests();
    std::ranges::copy(other.take_requests(), std::back_inserter(seen));
    BOOST_TEST_REQUIRE(seen.size() == 2);
    BOOST_TEST(seen[0].authorization == "Bearer secret");
    BOOST_TEST(seen[1].authorization == redirect.second);
    fs::remove(file.destination);
  }
}

BOOST_AUTO_TEST_CASE(redirects_end_and_stay_on_http) {
  answer = [](const MockRequest&) { return redirect_to("/data"); };
  expect_failure<Error>("redirects");
  const std::string local_file = "file://" + folder.write("local", content).string();
  answer = [&](const MockRequest&) { return redirect_to(local_file); };
  expect_failure<InputError>("not an http or https address");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
