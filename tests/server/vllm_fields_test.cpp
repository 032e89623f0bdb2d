// The fields of vLLM 0.36's requests. Each does what it does there, or is refused.
#include <set>

#include "tests/server/rig.hpp"

namespace serve::test {

BOOST_AUTO_TEST_SUITE(vllm_fields)

Json greeting() { return Json::array({{{"role", "user"}, {"content", "Hi"}}}); }

BOOST_AUTO_TEST_CASE(each_default_is_accepted_and_no_field_goes_unread) {
  // With no tools, and with a byte-level tokenizer, these two do nothing in vLLM either.
  const std::set<std::string> idle{"parallel_tool_calls", "spaces_between_special_tokens"};
  const Json fields = detail::read_json(source_path("tests/data/vllm/request_fields.json"), 1 << 20);
  const ServerRig rig({.script = "y<|im_end|>"});
  for (const bool chat : {false, true}) {
    const auto ask = [&](const Json& body) { return chat ? rig.chat(body) : rig.complete(body); };
    Json defaults = fields.at(chat ? "chat" : "completions");
    defaults[chat ? "messages" : "prompt"] = chat ? greeting() : Json("a");
    BOOST_TEST(ask(defaults).status == 200, ask(defaults).body);
    for (const auto& [name, value] : defaults.items()) {
      Json body = defaults;
      body[name] = Json::parse(R"([{"nonsense": []}])");
      BOOST_TEST((ask(body).status == 400 || idle.contains(name)), name);
    }
  }
}

BOOST_AUTO_TEST_CASE(a_seed_of_minus_one_is_none) {
  const ServerRig rig;
  const auto text = [&] { return rig.complete({{"prompt", "a"}, {"seed", -1}}).json()["choices"][0]["text"]; };
  BOOST_TEST(text() != text());
}

BOOST_AUTO_TEST_CASE(min_tokens_holds_back_stop_tokens_and_stop_strings) {
  const ServerRig simulated;
  Json body{{"prompt", "a"}, {"seed", 1}, {"max_tokens", 4}};
  const std::string word = simulated.complete(body).json()["choices"][0]["text"].get<std::string>().substr(1, 3);
  body["stop_token_ids"] = {word[0] - 'a' + 26 * (word[1] - 'a' + 26 * (word[2] - 'a'))};
  BOOST_TEST(simulated.complete(body).json()["usage"]["completion_tokens"] == 1);
  body["min_tokens"] = 4;
  BOOST_TEST(simulated.complete(body).json()["usage"]["completion_tokens"] == 4);

  const ServerRig rig({.script = "z"});
  BOOST_TEST(rig.complete({{"prompt", "a"}, {"stop", "z"}, {"min_tokens", 3}}).json()["choices"][0]["text"] == "zzz");
  BOOST_TEST(rig.complete({{"prompt", "a"}, {"stop", "zz"}, {"min_tokens", 3}}).json()["choices"][0]["text"] == "zz");
}

BOOST_AUTO_TEST_CASE(an_effort_switches_thinking_and_a_stop_string_spares_the_reasoning) {
  const ServerRig rig({.script = "One. Two.</think>Yes. No.<|im_end|>"});
  Json body{{"messages", greeting()}, {"reasoning_effort", "low"}, {"stop", "."}};
  const Json message = rig.chat(body).json()["choices"][0]["message"];
  BOOST_TEST((message["reasoning"] == "One. Two." && message["content"] == "Yes"));
  body["reasoning_effort"] = "none";
  BOOST_TEST(rig.chat(body).json()["choices"][0]["message"]["content"] == "One");
  body["reasoning_effort"] = "much";
  BOOST_TEST(is_error(rig.chat(body), 400, "reasoning_effort"));
}

BOOST_AUTO_TEST_CASE(a_stream_interval_gathers_all_but_the_first_and_last_tokens) {
  const ServerRig rig({.script = "z"});
  const HttpAnswer answer = rig.complete(
      {{"prompt", "a"}, {"max_tokens", 9}, {"stream", true}, {"stream_interval", 3}, {"request_id", "r7"}});
  std::string pieces;
  for (const Json& event : answer.events()) {
    pieces += event["choices"][0]["text"].get<std::string>() + " ";
    BOOST_TEST(event["id"] == "cmpl-r7");
  }
  BOOST_TEST(pieces == "z zzz zzz zz ");
}

BOOST_AUTO_TEST_CASE(a_bos_takes_no_room_in_an_echo) {
  const ScratchFolder folder;
  Json file = detail::read_json(source_path("tests/data/tiny-qwen3.5/tokenizer.json"), 1 << 20);
  file["post_processor"] = Json::parse(R"({"type": "TemplateProcessing", "special_tokens": {"b": {}},
                                           "single": [{"SpecialToken": {"id": "b"}}, {"Sequence": {"id": "A"}}]})");
  file["post_processor"]["special_tokens"]["b"]["ids"] = tiny_tokenizer().encode("<|im_start|>");
  folder.write("tokenizer.json", file.dump());
  const ServerRig rig({.script = "y", .tokenizer = folder.path()});
  const Json choice =
      rig.complete({{"prompt", "qz"}, {"echo", true}, {"logprobs", 0}, {"max_tokens", 1}}).json()["choices"][0];
  BOOST_TEST(choice["text"] == "qzy");
  BOOST_TEST(choice["logprobs"]["text_offset"] == Json({0, 0, 1, 2}));
}

BOOST_AUTO_TEST_CASE(a_made_up_chat_has_content_and_an_end) {
  const ServerRig rig({.tokenizer = source_path("tests/data/tiny-qwen3.5")});
  const Json reply = rig.chat({{"messages", greeting()}, {"reasoning_effort", "high"}}).json();
  BOOST_TEST(reply["choices"][0]["message"]["content"].get<std::string>().size() > 200U);
  BOOST_TEST(reply["choices"][0]["finish_reason"] == "stop");
  BOOST_TEST(reply["usage"]["completion_tokens"] == 256);
}

BOOST_AUTO_TEST_CASE(a_model_has_a_route_of_its_own) {
  const ServerRig rig({.server = {.served_model_names = {"org/a+b(1).5"}}});
  BOOST_TEST(rig.ask(http_get("/v1/models/org/a%2Bb(1).5")).json() ==
             rig.ask(http_get("/v1/models")).json()["data"][0]);
  BOOST_TEST(is_error(rig.ask(http_get("/v1/models/other")), 404, "other"));
}

BOOST_AUTO_TEST_CASE(the_prefix_cache_is_reset_unless_a_request_is_running) {
  const ServerRig rig;
  const auto cached = [&] {
    return rig.complete({{"prompt", std::vector(40, 5)}, {"max_tokens", 1}})
        .json()["usage"]["prompt_tokens_details"]["cached_tokens"];
  };
  const auto reset = [&] { return rig.ask(http_post("/reset_prefix_cache", "")).json()["success"]; };
  BOOST_TEST((cached() == 0 && cached() == 32));
  BOOST_TEST(reset() == true);
  BOOST_TEST(cached() == 0);
  HttpClient client(rig.port());
  client.send(endless_request());
  BOOST_REQUIRE(client.await("data: "));
  BOOST_TEST(reset() == false);
}

BOOST_AUTO_TEST_CASE(a_small_body_cannot_ask_for_gigabytes) {
  const ServerRig rig({.script = "y"});
  Json body{{"prompt", std::vector(40'000, 5)}, {"n", 128}, {"echo", true}};
  BOOST_TEST(is_error(rig.complete(body), 400, "'n' would repeat 5080000 tokens"));
  body.update({{"n", 4}, {"logprobs", 20}});
  BOOST_TEST(is_error(rig.complete(body), 400, "log-probabilities"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
