// Requests that are wrong, unsupported or past a limit. Each gets a status that says so, and the server goes on.
#include <list>
#include <random>

#include <fmt/format.h>

#include "tests/server/rig.hpp"

namespace serve::test {

BOOST_AUTO_TEST_SUITE(refusals)

std::string short_request() { return http_post("/v1/completions", R"({"prompt": "a", "max_tokens": 2})"); }

BOOST_AUTO_TEST_CASE(a_field_that_is_wrong_or_unsupported_is_named_before_the_stream_starts) {
  const ServerRig rig;
  const Json cases = Json::parse(R"([
    ["tools", [{"type": "function"}]], ["tool_choice", "required"], ["response_format", {"type": "json_object"}],
    ["logit_bias", {"5": 1}], ["frequency_penalty", 0.5], ["repetition_penalty", 0], ["best_of", 3], ["suffix", "x"],
    ["min_tokens", 17], ["guided_regex", "a+"], ["logprobs", 1], ["temperature", -1], ["temperature", "hot"],
    ["top_p", 0], ["top_p", 1e-60], ["top_k", 1.5], ["n", 0], ["n", 129], ["max_tokens", 0], ["max_tokens", 1e30],
    ["max_tokens", 100000], ["seed", "one"], ["stop", ""], ["stop", [1]], ["stop", {"a": "b"}], ["stream", 1],
    ["stop_token_ids", [-1]], ["user", 5], ["priority", 1e12], ["stream_options", true], ["prompt", null],
    ["prompt", ""], ["prompt", []], ["prompt", [[]]], ["prompt", [1, 99999]], ["prompt", [1, "a"]], ["prompt", 5]])");
  for (const Json& one : cases) {
    Json body{{"prompt", "a"}, {"stream", true}};
    body[one[0].get<std::string>()] = one[1];
    const HttpAnswer answer = rig.complete(body);
    BOOST_TEST_REQUIRE(is_error(answer, 400, ""), one.dump());
    BOOST_TEST(answer.json()["error"]["param"] == one[0]);
  }
  BOOST_TEST(is_error(rig.complete({{"prompt", "a"}, {"model", "other"}}), 404, "'other'"));
  const Json harmless = Json::parse(R"({"prompt": "a", "tools": [], "frequency_penalty": 0.0, "best_of": 1, "n": 1.0,
    "response_format": {"type": "text"}, "top_k": -1, "stop": [], "suffix": null, "metadata": {"run": "7"}})");
  BOOST_TEST(rig.complete(harmless).status == 200);
}

BOOST_AUTO_TEST_CASE(a_chat_takes_only_text) {
  const ServerRig rig({.script = "y"});
  const auto chat = [&](const std::string& rest) { return rig.chat(Json::parse(R"({"messages": )" + rest + "}")); };
  BOOST_TEST(is_error(chat(R"([{"role": "user", "content": [{"type": "image_url"}]}])"), 400,
                      "'messages[0].content[0].type' is 'image_url'"));
  BOOST_TEST(is_error(chat(R"([{"role": "assistant", "tool_calls": [{}]}])"), 400, "messages[0].tool_calls"));
  BOOST_TEST(is_error(chat(R"([{"role": "usr", "content": "a"}])"), 400, "did you mean 'user'"));
  BOOST_TEST(is_error(chat(R"([{"role": "user"}])"), 400, "'messages[0].content' is required"));
  BOOST_TEST(is_error(chat("[]"), 400, "'messages'"));
  BOOST_TEST(is_error(chat(R"([{"role": "user", "content": "a"}], "chat_template_kwargs": {"x": 1})"), 400,
                      "chat_template_kwargs.x"));
}

BOOST_AUTO_TEST_CASE(no_value_in_any_field_gets_a_500_or_reaches_the_engine_malformed) {
  const ServerRig rig({.script = "a b<think></think>é<|im_end|>"});
  const Json keys = Json::parse(R"(["prompt", "messages", "n", "echo", "logprobs", "top_logprobs", "stop", "stream",
    "stream_options", "seed", "top_k", "top_p", "min_p", "temperature", "presence_penalty", "priority", "user",
    "cache_salt", "stop_token_ids", "max_completion_tokens", "chat_template_kwargs", "model", "tokens",
    "min_tokens", "repetition_penalty", "stream_interval", "reasoning_effort", "request_id", "session_id"])");
  const Json values = Json::parse(R"([null, true, false, 0, 1, 2, -1, 0.5, 1e-50, 1e300, -1e300, 18446744073709551615,
    "", "a", "\u0000", [], [1], [[1], [2, 3]], ["a", "b"], [null], {}, {"role": 1}, [{}], [{"role": "user", "content": [1]}]])");
  const std::array paths{"/v1/completions", "/v1/chat/completions", "/tokenize", "/detokenize"};
  std::mt19937 random(3);
  HttpClient client(rig.port());
  for (int trial = 0; trial < 1500; ++trial) {
    Json body = Json::parse(R"({"prompt": "a", "messages": [{"role": "user", "content": "a"}], "max_tokens": 3})");
    for (int change = 0; change < 2; ++change) {
      body[keys[random() % keys.size()].get<std::string>()] = values[random() % values.size()];
    }
    const HttpAnswer answer = client.ask(http_post(paths.at(trial % paths.size()), body.dump()));
    BOOST_TEST_REQUIRE((answer.whole && answer.status < 500), body.dump() << " gave " << answer.body);
  }
  BOOST_TEST(rig.empties());
}

BOOST_AUTO_TEST_CASE(bodies_and_headers_have_limits) {
  const ServerRig rig({.server = {.max_body_size = 20'000}});
  const auto post = [&](std::string_view body) { return rig.ask(http_post("/v1/completions", body)); };
  const std::string padded = R"({"prompt": "a"})" + std::string(20'000 - 15, ' ');
  BOOST_TEST(post(padded).status == 200);
  BOOST_TEST(is_error(post(padded + " "), 413, "--max-body-size"));
  BOOST_TEST(is_error(post(std::string(8 << 20, ' ')), 413, "--max-body-size"));
  const std::string opening = "POST /v1/completions HTTP/1.1\r\n";
  BOOST_TEST(is_error(rig.ask(opening + "Content-Length: 99999999999999999999\r\n\r\n"), 413, ""));
  BOOST_TEST(is_error(rig.ask(opening + "Content-Length: -1\r\n\r\n"), 400, "Content-Length"));
  const auto chunked = [&](const std::string& body) {
    return rig.ask(
        fmt::format("{}Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{}\r\n0\r\n\r\n", opening, body.size(), body));
  };
  BOOST_TEST(chunked(padded).status == 200);
  BOOST_TEST(is_error(chunked(padded + " "), 413, ""));

  BOOST_TEST(is_error(post(std::string(10'000, '[')), 400, "nests deeper than 64"));
  BOOST_TEST(is_error(post("{\"prompt\": \"\xff\"}"), 400, "not valid JSON"));
  BOOST_TEST(is_error(post("[]"), 400, "must be a JSON object"));
  BOOST_TEST(is_error(rig.ask(opening + "\r\n"), 400, "not valid JSON"));
  BOOST_TEST(is_error(rig.ask("hello\r\n\r\n"), 400, "not well-formed"));
  BOOST_TEST(is_error(rig.ask(opening + std::string(1 << 20, 'x')), 400, "64 KiB"));
  BOOST_TEST(rig.ask(http_get("/health?" + std::string(8000, 'x'))).status == 200);
  for (const int size : {9000, 40'000, 1 << 20}) {
    BOOST_TEST(is_error(rig.ask(http_get("/" + std::string(size, 'x'))), 414, "8 KiB"));
  }
  BOOST_TEST(rig.ask(http_get("/health", "Range: bytes=" + std::string(8000, '1') + "-\r\n")).status != 0);
  BOOST_TEST(is_error(rig.ask(http_get("/v1/embeddings")), 404, "/v1/embeddings"));
  BOOST_TEST(is_error(rig.ask(http_get("/v1/completions")), 405, "POST"));
}

BOOST_AUTO_TEST_CASE(a_body_is_read_as_people_send_it) {
  const ServerRig rig;
  const std::string body = "\xef\xbb\xbf{\r\n\"prompt\": \"" + std::string(10'000, 'a') + "\"}\r\n";
  const std::string form = "Content-Type: application/x-www-form-urlencoded\r\nAccept-Encoding: gzip, br\r\n";
  HttpClient client(rig.port());
  client.send(http_post("/v1/completions", body, form) + short_request());  // Two at once, on one connection.
  BOOST_TEST(client.answer().json()["usage"]["prompt_tokens"] == 2500);
  BOOST_TEST(client.answer().json()["usage"]["completion_tokens"] == 2);
}

BOOST_AUTO_TEST_CASE(a_client_may_ask_before_it_sends_its_body) {
  const ServerRig rig;
  HttpClient client(rig.port());
  const std::string request =
      http_post("/v1/completions", R"({"prompt":"Hi","max_tokens":1})", "Expect: 100-continue\r\n");
  const std::size_t body = request.find("\r\n\r\n") + 4;
  client.send(request.substr(0, body));
  BOOST_TEST(client.await("100 Continue\r\n\r\n"));
  client.send(request.substr(body));
  BOOST_TEST(client.await("200 OK"));
}

BOOST_AUTO_TEST_CASE(a_connection_outlasts_a_wrong_route_and_a_stray_empty_line) {
  const ServerRig rig;
  HttpClient client(rig.port());
  BOOST_TEST(client.ask(http_get("/nope")).status == 404);
  BOOST_TEST(contains(client.ask(http_get("/v1/completions")).head, "Allow: POST"));
  BOOST_TEST(client.ask(http_post("/v1/completions", R"({"prompt":"Hi","max_tokens":1})") + "\r\n").status == 200);
  BOOST_TEST(client.ask(http_get("/health")).status == 200);
}

BOOST_AUTO_TEST_CASE(http_1_0_gets_a_stream_without_chunks) {
  const ServerRig rig;
  HttpClient client(rig.port());
  std::string request = http_post("/v1/completions", R"({"prompt":"Hi","max_tokens":1,"stream":true})");
  client.send(request.replace(request.find("1.1"), 3, "1.0"));
  BOOST_TEST(client.await("\r\n\r\ndata: {"));
  BOOST_TEST(client.await("data: [DONE]"));
  BOOST_TEST(!client.await("chunked"));  // It waits for the connection to end.
}

BOOST_AUTO_TEST_CASE(a_key_guards_all_but_the_monitors) {
  const ServerRig rig({.server = {.api_key = "secret"}});
  for (const char* header : {"", "Authorization: Bearer secre\r\n", "Authorization: secret\r\n"}) {
    BOOST_TEST(is_error(rig.ask(http_get("/v1/models", header)), 401, "key"));
  }
  BOOST_TEST(is_error(rig.ask(http_post("/tokenize", "{}")), 401, "key"));
  BOOST_TEST(rig.ask(http_get("/v1/models", "authorization: bearer secret\r\n")).status == 200);
  BOOST_TEST(rig.ask(http_get("/health")).status == 200);
  // A body that was refused unread must not be taken for the next request.
  HttpClient client(rig.port());
  BOOST_TEST(client.ask(http_post("/tokenize", http_get("/health"))).status == 401);
  BOOST_TEST(client.answer().status == 0);
}

BOOST_AUTO_TEST_CASE(a_full_queue_and_too_many_connections_get_429) {
  for (const bool by_connections : {false, true}) {
    detail::ServerOptions options;
    (by_connections ? options.max_connections : options.max_requests) = 3;
    const ServerRig rig({.server = options, .step = Duration(0.01)});
    std::list<HttpClient> clients;
    for (int i = 0; i < 3; ++i) {
      clients.emplace_back(rig.port()).send(endless_request());
      BOOST_REQUIRE(clients.back().await("data: "));
    }
    const HttpAnswer refused = rig.ask(short_request());
    BOOST_TEST(is_error(refused, 429, by_connections ? "--max-connections" : "--max-requests"));
    BOOST_TEST(contains(refused.head, "Retry-After"));
    BOOST_TEST(rig.ask(http_get("/health")).status == 200);
    clients.clear();
    BOOST_TEST(rig.empties());
    BOOST_TEST(rig.complete({{"prompt", "a"}, {"n", 4}}).status == (by_connections ? 200 : 400));
    BOOST_TEST(rig.ask(short_request()).status == 200);
  }
}

BOOST_AUTO_TEST_CASE(what_the_engine_refuses_is_an_error_too) {
  ServerRig rig({.cache_memory = 1 << 20});
  BOOST_TEST(is_error(rig.ask(endless_request()), 400, "the whole pool has room for"));
  rig.mood = Mood::shedding;
  BOOST_TEST(is_error(rig.complete({{"prompt", "a"}, {"stream", true}}), 429, "too busy"));
}

BOOST_AUTO_TEST_CASE(a_port_that_is_taken_is_refused) {
  const ServerRig rig;
  BOOST_TEST(refuses([&] { detail::Server({.port = rig.port()}); }, "already in use"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
