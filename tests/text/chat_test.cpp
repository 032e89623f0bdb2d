#include <serve/text/chat.hpp>

#include "src/support/json.hpp"
#include "src/support/words.hpp"
#include "src/text/chat_rules.hpp"
#include "tests/support/support.hpp"
#include "tests/text/cases.hpp"

namespace serve::test {
namespace {

using detail::ChatDialect;
using detail::replace_all;

constexpr const char* plain_template = R"({# Written with plain text and indented blocks. #}
{% for message in messages %}
  {% if loop.first and messages[0]["role"] != "system" %}
<|im_start|>system
Don't ramble.<|im_end|>
  {% endif %}
<|im_start|>{{ message["role"] }}
{{ message.content }}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}
<|im_start|>assistant
{% endif %}
)";

constexpr const char* thinking_template = R"({%- for message in messages -%}
  {{ "<|im_start|>" + message.role + "\n" }} {{- message.content | trim + "<|im_end|>" + "\n" -}}
{%- endfor -%}
{%- if add_generation_prompt -%}
  {{ "<|im_start|>assistant\n" }}
  {%- if enable_thinking is defined and enable_thinking is true -%} {{ "<think>\n" }}
  {%- else -%} {{ "<think>\n\n</think>\n\n" }}
  {%- endif -%}
{%- endif -%})";

ChatFormat load(std::string_view content, const char* name = "chat_template.jinja") {
  const ScratchFolder folder;
  folder.write(name, content);
  return ChatFormat::load(folder.path());
}

std::string greet(const ChatFormat& format, const ChatOptions& options = {}) {
  return format.render(std::vector<ChatMessage>{{"user", " Hi "}}, options);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(chat)

// The published templates are not in the repository, so their rules are spelled out here. The suites `smollm2` and
// `qwen_files` go through recognition as well.
BOOST_AUTO_TEST_CASE(agrees_with_transformers) {
  const auto open = detail::open_reasoning;
  const auto empty = detail::empty_reasoning;
  const std::pair<std::string, detail::ChatRules> formats[] = {
      {"smollm2", {.default_system = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"}},
      {"qwen2_5",
       {.dialect = ChatDialect::qwen2_5,
        .default_system = "You are Qwen, created by Alibaba Cloud. You are a helpful assistant."}},
      {"qwen3", {.dialect = ChatDialect::qwen3, .thinking = {"", empty, true}}},
      {"qwen3_5_think", {.dialect = ChatDialect::qwen3_5, .trims = true, .thinking = {open, empty, true}}},
      {"qwen3_5_nothink", {.dialect = ChatDialect::qwen3_5, .trims = true, .thinking = {open, empty, false}}},
      {"llama3", detail::rules_named("llama3")},
      {"llama3_1", detail::rules_named("llama3.1")},
  };
  for (const auto& [name, rules] : formats) {
    check_chat(std::bind_front(detail::render_chat, rules), source_path("tests/data/chat/" + name + ".jsonl"));
  }
}

BOOST_AUTO_TEST_CASE(plain_chatml_is_recognised_wherever_and_however_it_is_saved) {
  const std::string quoted = detail::Json(plain_template).dump();
  const std::string named = R"([{"name": "rag", "template": ""}, {"name": "default", "template": )" + quoted + "}]";
  for (const ChatFormat& format : {load(plain_template), load(std::string(plain_template) + "\n  \n\n"),
                                   load("\xef\xbb\xbf" + replace_all(plain_template, "\n", "\r\n")),
                                   load(R"({"chat_template": )" + quoted + "}", "tokenizer_config.json"),
                                   load(R"({"chat_template": )" + named + "}", "tokenizer_config.json")}) {
    BOOST_TEST(
        greet(format) ==
        "<|im_start|>system\nDon't ramble.<|im_end|>\n<|im_start|>user\n Hi <|im_end|>\n<|im_start|>assistant\n");
  }
}

BOOST_AUTO_TEST_CASE(the_thinking_switch_is_read_from_the_template) {
  const ChatFormat format = load(thinking_template);
  const std::string start = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n";
  BOOST_TEST(greet(format) == start + "<think>\n\n</think>\n\n");
  BOOST_TEST(greet(format, {.thinking = true}) == start + "<think>\n");
  BOOST_TEST(!format.opens_reasoning());
  BOOST_TEST(format.opens_reasoning({.thinking = true}));
  BOOST_TEST(refuses([] { greet(load(plain_template), {.thinking = true}); }, "cannot turn thinking on"));
  BOOST_TEST(greet(load(plain_template), {.thinking = false}) == greet(load(plain_template)));
}

BOOST_AUTO_TEST_CASE(a_template_that_would_render_otherwise_is_refused) {
  const std::pair<const char*, const char*> changes[] = {
      {"{% for", "{{ bos_token }}{% for"},       {"{{ message.content }}", "{{ message.content | upper }}"},
      {"\n<|im_start|>{{", "\n <|im_start|>{{"}, {"{% endfor %}", "{%- endfor %}"},
      {"assistant\n", "assistant\n\n"},          {"loop.first and ", ""}};
  for (const auto& change : changes) {
    const std::string changed = replace_all(plain_template, change.first, change.second);
    BOOST_TEST(refuses([&] { load(changed); }, "chat_template.jinja: the chat template is not plain ChatML"));
  }
  const std::string_view whole = thinking_template;
  for (std::size_t length = 0; length < whole.size(); ++length) {
    BOOST_TEST(!detail::recognise_template(whole.substr(0, length)).has_value());
  }
}

BOOST_AUTO_TEST_CASE(a_missing_template_is_refused) {
  BOOST_TEST(refuses([] { load("", "other"); }, "no chat template"));
  for (const char* config : {"{}", "[]", R"({"chat_template": null})", R"({"chat_template": [7]})"}) {
    BOOST_TEST(refuses([&] { load(config, "tokenizer_config.json"); }, "no chat template"));
  }
}

BOOST_AUTO_TEST_CASE(roles_are_checked) {
  const ChatFormat format = load(plain_template);
  using Messages = std::vector<ChatMessage>;
  BOOST_TEST(format.render(Messages{{"developer", "Go"}}) == format.render(Messages{{"system", "Go"}}));
  BOOST_TEST(refuses([&] { format.render(Messages{{"user", ""}, {"User", ""}}); }, "message 2: unknown role 'User'"));
  BOOST_TEST(refuses([&] { format.render({}); }, "no messages"));
}

BOOST_AUTO_TEST_CASE(a_generation_tag_changes_nothing) {
  const std::string tagged =
      replace_all(plain_template, "{{ message.content }}", "{% generation %}{{ message.content }}{% endgeneration %}");
  BOOST_TEST(greet(load(tagged)) == greet(load(plain_template)));
}

BOOST_AUTO_TEST_CASE(a_format_may_be_named) {
  check_chat(ChatFormat::named("Qwen3.5"), source_path("tests/data/chat/qwen3_5_think.jsonl"));
  BOOST_TEST(refuses([] { ChatFormat::named("lama3"); }, "did you mean 'llama3'"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
