// Clients that leave, stall or come in crowds, and the ways in which a server ends.
#include <filesystem>
#include <list>
#include <random>

#include <malloc.h>

#include "tests/server/rig.hpp"

namespace serve::test {

BOOST_AUTO_TEST_SUITE(connections)

std::string stream_of(int tokens, int choices = 1) {
  const Json body{{"prompt", "Hello"}, {"max_tokens", tokens}, {"n", choices}, {"stream", true}};
  return http_post("/v1/completions", body.dump());
}

BOOST_AUTO_TEST_CASE(a_client_that_leaves_is_cancelled_whether_it_runs_or_waits) {
  ServerRig rig({.step = Duration(0.01)});
  int cancelled = 0;
  for (const Mood mood : {Mood::working, Mood::holding}) {
    for (const bool stream : {true, false}) {
      rig.mood = mood;
      {
        const HttpClient client(rig.port());
        client.send(endless_request(stream));
        BOOST_TEST(rig.reaches(mood == Mood::working ? "num_requests_running" : "num_requests_waiting", 1));
      }
      BOOST_TEST(rig.reaches("request_success_total", ++cancelled, "abort"));
      BOOST_TEST(rig.empties());
    }
  }
}

BOOST_AUTO_TEST_CASE(a_client_that_does_not_read_delays_nobody_and_loses_nothing) {
  constexpr int tokens = 32'000;  // Their events are more than a socket's buffers hold.
  const ServerRig rig;
  HttpClient slow(rig.port(), true);
  slow.send(stream_of(tokens / 100, 100));
  BOOST_TEST(rig.reaches("generation_tokens_total", tokens));
  BOOST_TEST(rig.ask(stream_of(3)).events().size() == 3);
  const HttpAnswer answer = slow.answer();
  BOOST_TEST((answer.whole && std::ranges::count(answer.body, '\n') == 2 * (tokens + 1)));
}

BOOST_AUTO_TEST_CASE(a_client_that_stalls_is_dropped) {
  const ServerRig rig({.server = {.client_timeout = Duration(1)}});
  HttpClient idle(rig.port());
  HttpClient unfinished(rig.port());
  const HttpClient deaf(rig.port(), true);
  unfinished.send("POST /v1/completions HTTP/1.1\r\nContent-Length: 100\r\n\r\n{");
  deaf.send(stream_of(ServerRig::model_length / 10, 16));
  BOOST_TEST(idle.answer().status == 0);
  BOOST_TEST(is_error(unfinished.answer(), 400, "too slowly"));
  BOOST_TEST(rig.empties());
}

BOOST_AUTO_TEST_CASE(a_thousand_streams_at_once_all_finish) {
  constexpr int streams = 1000;
  constexpr int tokens = 8;
  // Each has a second descriptor in this process: the client's.
  if (detail::make_room_for_connections() < 2 * streams) return skip("the limit on open files is too low");
  ServerRig rig({.step = Duration(0.02)});
  rig.mood = Mood::holding;
  std::list<HttpClient> clients;
  for (int i = 0; i < streams; ++i) {
    clients.emplace_back(rig.port()).send(stream_of(tokens));
  }
  BOOST_REQUIRE(rig.reaches("num_requests_waiting", streams));
  rig.mood = Mood::working;
  int finished = 0;
  for (HttpClient& client : clients) {
    if (finished % 50 == 0) BOOST_TEST(rig.ask(http_get("/health")).status == 200);
    const HttpAnswer answer = client.answer();
    finished += answer.whole && answer.events().size() == tokens ? 1 : 0;
  }
  BOOST_TEST(finished == streams);
  BOOST_TEST(rig.metric("iteration_tokens_total_bucket", R"(le="512.0")") == 0);  // They ran together.
}

/// Returns how many answers were not what they should be.
int misbehave(int port, int requests, unsigned seed) {
  std::mt19937 random(seed);
  int wrong = 0;
  for (int i = 0; i < requests; ++i) {
    HttpClient client(port);
    const unsigned kind = random() % 7;
    std::vector<unsigned> prompt(20);
    std::ranges::generate(prompt, [&] { return random() % 700; });
    const Json fresh{{"prompt", prompt}, {"n", 8}, {"max_tokens", 2}, {"stop", "a"}};
    const std::string request = http_post("/v1/completions", fresh.dump());
    if (kind <= 1) client.send(endless_request(kind == 0));
    if (kind == 0) wrong += client.await("data: ") ? 0 : 1;
    if (kind == 2) client.send(request.substr(0, random() % request.size()));
    if (kind == 3) wrong += client.ask(http_post("/v1/completions", "{\"prompt\": [")).status == 400 ? 0 : 1;
    if (kind == 4) wrong += client.ask(http_post("/tokenize", std::string(50'000, ' '))).status == 413 ? 0 : 1;
    if (kind >= 5) wrong += client.ask(request).status == 200 ? 0 : 1;
  }
  return wrong;
}

BOOST_AUTO_TEST_CASE(after_a_soak_the_pool_is_whole_and_memory_is_flat) {
  ServerRig rig({.server = {.max_body_size = 10'000}, .cache_memory = 128 << 20});
  const auto open_files = [] { return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}); };
  const auto soak = [&](unsigned seed, int requests) {
    std::vector<std::future<int>> clients(4);
    std::ranges::generate(clients,
                          [&] { return std::async(std::launch::async, misbehave, rig.port(), requests, ++seed); });
    for (std::future<int>& client : clients) {
      BOOST_TEST(client.get() == 0);
    }
    BOOST_TEST(rig.empties());
    return std::pair(static_cast<Bytes>(mallinfo2().uordblks), open_files());
  };
  // The first round fills what is bounded: the prefix cache, three times over, and the engine's resting records.
  const bool measurable = mallinfo2().uordblks > 0;  // A sanitizer has an allocator of its own.
  const int requests = measurable ? 4000 : 150;
  const auto [heap, files] = soak(0, requests);
  const auto [later_heap, later_files] = soak(10, requests);
  BOOST_TEST_MESSAGE("the heap went from " << heap << " to " << later_heap << " bytes");
  BOOST_TEST(later_heap - heap < 32 * 4 * requests);  // Less than one smallest allocation a request.
  BOOST_TEST(later_files - files < 50);
  rig.signal();
  rig.join();
  BOOST_TEST((!rig.engine().busy() && rig.engine().pool().held() == 0));
}

BOOST_AUTO_TEST_CASE(a_signal_lets_requests_finish_and_refuses_new_ones) {
  ServerRig rig({.server = {.shutdown_timeout = forever}});
  rig.mood = Mood::holding;
  HttpClient idle(rig.port());
  HttpClient busy(rig.port());
  busy.send(stream_of(20));
  BOOST_REQUIRE(rig.reaches("num_requests_waiting", 1));
  rig.signal();
  BOOST_TEST(idle.answer().status == 0);
  BOOST_CHECK_THROW(HttpClient(rig.port()), std::system_error);
  rig.mood = Mood::working;
  const HttpAnswer answer = busy.answer();
  BOOST_TEST((answer.whole && answer.events().size() == 20));
  rig.join();
}

BOOST_AUTO_TEST_CASE(a_stream_that_is_cut_short_does_not_look_whole) {
  for (const Mood mood : {Mood::working, Mood::shedding, Mood::throwing}) {
    ServerRig rig({.server = {.shutdown_timeout = Duration(0.05)}, .step = Duration(0.01)});
    HttpClient client(rig.port());
    client.send(endless_request());
    BOOST_REQUIRE(client.await("data: "));
    rig.mood = mood;
    if (mood == Mood::working) rig.signal();
    const HttpAnswer answer = client.answer();
    BOOST_TEST((!answer.whole && answer.events().back().contains("error")));
    if (mood == Mood::throwing) {
      BOOST_CHECK_THROW(rig.join(), PolicyError);
    } else {
      rig.signal();
      rig.join();
      BOOST_TEST(rig.engine().pool().held() == 0);
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
