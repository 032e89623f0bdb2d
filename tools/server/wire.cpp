#include "tools/server/wire.hpp"

#include <algorithm>
#include <chrono>
#include <random>

#include <fmt/format.h>

#include "src/text/utf8.hpp"
#include "tools/server/generation.hpp"

namespace serve::detail {
namespace {

std::string reply_id(std::string_view prefix, const std::string& clients) {
  if (!clients.empty()) return fmt::format("{}-{}", prefix, clients);
  std::random_device entropy;
  return fmt::format("{}-{:08x}{:08x}{:08x}", prefix, entropy(), entropy(), entropy());
}

/// JSON has no infinity, and OpenAI writes this for it.
double finite_logprob(float logprob) { return std::max(logprob, -9999.0F); }

Json usage_json(const Usage& usage) {
  return {{"prompt_tokens", usage.prompt},
          {"completion_tokens", usage.completion},
          {"total_tokens", usage.prompt + usage.completion},
          {"prompt_tokens_details", {{"cached_tokens", usage.cached}}}};
}

}  // namespace

std::string token_text(const std::string& bytes) {
  if (std::string rest = bytes; take_characters(rest) == bytes) return bytes;
  std::string text = "bytes:";
  for (const char byte : bytes) {
    text += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
  }
  return text;
}

std::int64_t unix_time() { return std::chrono::system_clock::to_time_t(std::chrono::system_clock::now()); }

ReplyWriter::ReplyWriter(const ApiRequest& request, const ServedModel& model) : request_(&request), model_(&model) {
  const bool chat = request.endpoint == Endpoint::chat;
  const char* chat_object = request.stream ? "chat.completion.chunk" : "chat.completion";
  envelope_ = {{"id", reply_id(chat ? "chatcmpl" : "cmpl", request.id)},
               {"object", chat ? chat_object : "text_completion"},
               {"created", unix_time()},
               {"model", model.names.front()},
               {"choices", Json::array()},
               {"usage", nullptr}};
}

std::string ReplyWriter::whole(std::span<const Delta> choices, const Usage& usage) const {
  Json reply = envelope_;
  for (const Delta& delta : choices) {
    reply["choices"].push_back(choice(delta));
  }
  reply["usage"] = usage_json(usage);
  return ascii_text(reply);
}

std::string ReplyWriter::event(const Delta& delta, const Usage& usage) const {
  Json chunk = envelope_;
  chunk["choices"].push_back(choice(delta));
  if (request_->usage_throughout) chunk["usage"] = usage_json(usage);
  return event_text(ascii_text(chunk));
}

std::string ReplyWriter::last_events(const Usage& usage) const {
  return (request_->usage_at_end ? event_text(whole({}, usage)) : "") + event_text("[DONE]");
}

/// The role rides on the first token and the finish reason on the last, since clients time every event as a token.
Json ReplyWriter::choice(const Delta& delta) const {
  const bool chat = request_->endpoint == Endpoint::chat;
  Json choice{{"index", delta.choice}, {"logprobs", nullptr}, {"finish_reason", nullptr}};
  if (chat) {
    choice[request_->stream ? "delta" : "message"] = message(delta);
  } else {
    choice["text"] = delta.text.content;
  }
  if (request_->settings.sampling.logprobs) {
    choice["logprobs"] = chat ? chat_logprobs(delta) : completion_logprobs(delta);
  }
  if (delta.ending) choice["finish_reason"] = delta.ending == Ending::stop ? "stop" : "length";
  if (delta.stop_string) choice["stop_reason"] = *delta.stop_string;
  return choice;
}

Json ReplyWriter::message(const Delta& delta) const {
  Json message{{"content", delta.text.content}};
  if (delta.first || !request_->stream) message["role"] = "assistant";
  if (!delta.text.reasoning.empty()) {
    message["reasoning"] = delta.text.reasoning;
    message["reasoning_content"] = delta.text.reasoning;  // Its older name, which many clients still read.
  }
  return message;
}

Json ReplyWriter::completion_logprobs(const Delta& delta) const {
  const auto text_of = [&](TokenId token) { return token_text(model_->vocabulary.bytes(token)); };
  Json lists;
  for (const auto& [sample, offset, scored] : delta.tokens) {
    Json top;
    for (const auto& [token, logprob] : sample.top) {
      top.emplace(text_of(token), finite_logprob(logprob));
    }
    if (scored) top.emplace(text_of(sample.token), finite_logprob(sample.logprob));
    lists["tokens"].push_back(text_of(sample.token));
    lists["token_logprobs"].push_back(scored ? Json(finite_logprob(sample.logprob)) : Json());
    lists["top_logprobs"].push_back(std::move(top));
    lists["text_offset"].push_back(offset);
  }
  return lists;
}

Json ReplyWriter::chat_logprobs(const Delta& delta) const {
  const auto entry_of = [&](TokenId token, float logprob) {
    const std::string bytes = model_->vocabulary.bytes(token);
    return Json{{"token", token_text(bytes)},
                {"logprob", finite_logprob(logprob)},
                {"bytes", std::vector<unsigned char>(bytes.begin(), bytes.end())}};
  };
  Json content = Json::array();
  for (const ListedToken& listed : delta.tokens) {
    Json entry = entry_of(listed.sample.token, listed.sample.logprob);
    entry["top_logprobs"] = Json::array();
    for (const auto& [token, logprob] : listed.sample.top) {
      entry["top_logprobs"].push_back(entry_of(token, logprob));
    }
    content.push_back(std::move(entry));
  }
  return {{"content", std::move(content)}};
}

}  // namespace serve::detail
