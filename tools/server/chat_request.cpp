#include "tools/server/chat_request.hpp"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace serve::detail {
namespace {

std::string read_content(const BodyFields& message, const Vocabulary& vocabulary) {
  const Json* content = message.find("content");
  if (content == nullptr || !content->is_array()) return message.text("content").value_or("");
  std::vector<std::string> texts;
  for (const Json& item : *content) {
    if (item.is_string()) {
      texts.push_back(item.get<std::string>());
      continue;
    }
    const BodyFields part(item, fmt::format("{}[{}]", message.path_of("content"), texts.size()));
    if (const std::string type = part.text("type").value_or("text"); type != "text") {
      part.refuse("type", fmt::format("is '{:.40}', and only text is supported", type));
    }
    part.require("text");
    texts.push_back(part.text("text").value_or(""));
  }
  return vocabulary.join(texts);
}

ChatMessage read_message(const BodyFields& message, const Vocabulary& vocabulary) {
  for (const char* key : {"tool_calls", "function_call", "audio"}) {
    if (const Json* value = message.find(key); value != nullptr && !value->empty()) {
      message.refuse(key, "is not supported, and would change the answer");
    }
  }
  message.require("role");
  const std::string role = message.text("role").value_or("");
  if (role != "assistant") message.require("content");
  const char* reasoning = message.find("reasoning") != nullptr ? "reasoning" : "reasoning_content";
  return {role, read_content(message, vocabulary), message.text(reasoning)};
}

/// As in vLLM, any effort but "none" switches thinking on in a model that has it. These templates know no degrees.
std::optional<bool> read_effort(const BodyFields& body, const Vocabulary& vocabulary) {
  static const std::vector<std::string> efforts{"none", "minimal", "low", "medium", "high", "xhigh", "max"};
  const std::optional<std::string> effort = body.text("reasoning_effort");
  if (!effort) return std::nullopt;
  if (std::ranges::count(efforts, *effort) == 0)
    body.refuse("reasoning_effort", fmt::format("must be one of {}", fmt::join(efforts, ", ")));
  return *effort != "none" && vocabulary.can_think();
}

ChatOptions read_chat_options(const BodyFields& body, const Vocabulary& vocabulary) {
  const BodyFields template_options = body.object("chat_template_kwargs");
  for (const auto& [key, value] : template_options.all().items()) {
    if (key != "enable_thinking") template_options.refuse(key, "is not supported; only 'enable_thinking' is");
  }
  const std::optional<bool> by_effort = read_effort(body, vocabulary);
  const std::optional<bool> by_switch = template_options.truth("enable_thinking");
  return {.thinking = by_switch ? by_switch : by_effort,
          .add_generation_prompt = body.truth("add_generation_prompt").value_or(true)};
}

}  // namespace

ChatPrompt read_chat(const BodyFields& body, const Vocabulary& vocabulary) {
  const Json& list = body.require("messages");
  if (!list.is_array() || list.empty()) body.refuse("messages", "must be a list of one or more messages");
  std::vector<ChatMessage> messages;
  for (const Json& item : list) {
    messages.push_back(read_message(BodyFields(item, fmt::format("messages[{}]", messages.size())), vocabulary));
  }
  const ChatOptions options = read_chat_options(body, vocabulary);
  const bool special = body.truth("add_special_tokens").value_or(false);  // The template has written them.
  return {vocabulary.encode(vocabulary.render(messages, options), special), vocabulary.opens_reasoning(options)};
}

}  // namespace serve::detail
