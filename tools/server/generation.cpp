#include "tools/server/generation.hpp"

#include <algorithm>
#include <chrono>
#include <iterator>
#include <random>

#include <fmt/format.h>

#include <serve/core/random.hpp>

#include "src/text/unicode.hpp"
#include "tools/server/http_server.hpp"

namespace serve::detail {

void Delta::append(Delta later) {
  choice = later.choice;
  first = first || later.first;
  text.append(later.text);
  std::ranges::move(later.tokens, std::back_inserter(tokens));
  ending = later.ending;
  stop_string = std::move(later.stop_string);
}

Generation::Generation(ApiRequest request, const Vocabulary& vocabulary, EngineLoop& loop, Wake wake)
    : request_(std::move(request)),
      vocabulary_(&vocabulary),
      loop_(&loop),
      wake_(std::move(wake)),
      echoes_(request_.prompts.size()),
      unfinished_(std::ssize(request_.prompts) * request_.choices) {
  loop.check_room(unfinished_);  // Before anything is copied for each choice.
  choices_.resize(unfinished_, {.text = {vocabulary, request_.text}});
  for (const ApiPrompt& prompt : request_.prompts) {
    usage_.prompt += std::ssize(prompt.ids);
  }
  if (request_.echo) echo_prompts();
  if (request_.echo && request_.settings.sampling.logprobs) score_prompts();
  if (unscored_ == 0) start();
}

Generation::~Generation() {
  if (order_ && !done()) loop_->cancel(order_);
}

std::vector<Delta> Generation::next() {
  if (unscored_ > 0) take_scores();
  if (unscored_ > 0) return {};
  std::vector<Delta> deltas;
  if (request_.settings.max_tokens == 0) {
    for (int choice = 0; !done(); ++choice, --unfinished_) {
      deltas.push_back(begin(choice));
      deltas.back().ending = Ending::length;
    }
    return deltas;
  }
  for (Update& update : order_->mailbox.take()) {
    // After a stop string, the engine goes on until it hears of it.
    if (!choices_[update.sequence].ended) deltas.push_back(take(std::move(update)));
  }
  return deltas;
}

void Generation::start() {
  if (request_.settings.max_tokens == 0) return;
  std::vector<Submission> requests;
  for (const ApiPrompt& prompt : request_.prompts) {
    for (int i = 0; i < request_.choices; ++i) {
      Submission& request = requests.emplace_back(request_.settings);
      request.prompt = prompt.ids;
      // As the engine derives a stream from its own seed, so the first choice is what `generate --seed` gives.
      if (std::optional<std::uint64_t>& seed = request.sampling.seed) seed = random_bits(*seed, i);
    }
  }
  order_ = loop_->place(std::move(requests), wake_);
}

void Generation::echo_prompts() {
  const TextRules verbatim{.special = SpecialTokens::keep};
  for (std::size_t i = 0; i < echoes_.size(); ++i) {
    const ApiPrompt& prompt = request_.prompts[i];
    Delta& echo = echoes_[i];
    ChoiceText text(*vocabulary_, verbatim);
    // Normalising may have lengthened the text that the tokens spell.
    const std::int64_t length = prompt.text.empty() ? all_tokens : count_characters(prompt.text);
    for (int place = 0; place < std::ssize(prompt.ids); ++place) {
      const TokenId token = prompt.ids[place];
      if (request_.settings.sampling.logprobs) echo.tokens.push_back({{token}, std::min(text.length(), length), false});
      if (place >= prompt.added) echo.text.append(text.push(token));
    }
    echo.text.append(text.finish());
    if (!prompt.text.empty()) echo.text.content = prompt.text;
  }
}

/// The engine gives log-probabilities only for outputs, so each prompt is forced as the output of its first token.
void Generation::score_prompts() {
  std::vector<Submission> requests;
  for (std::size_t i = 0; i < echoes_.size(); ++i) {
    const std::vector<TokenId>& ids = request_.prompts[i].ids;
    if (ids.size() == 1) continue;
    requests.push_back({.prompt = {ids.front()},
                        .max_tokens = std::ssize(ids) - 1,
                        .sampling = {.logprobs = request_.settings.sampling.logprobs},
                        .ignore_eos = true,
                        .forced_output = std::vector(ids.begin() + 1, ids.end()),
                        .cache_salt = request_.settings.cache_salt,
                        .labels = request_.settings.labels});
    next_scored_.push_back(echoes_[i].tokens.begin() + 1);
    unscored_ += requests.back().max_tokens;
  }
  if (unscored_ > 0) order_ = loop_->place(std::move(requests), wake_);
}

void Generation::take_scores() {
  for (Update& update : order_->mailbox.take()) {
    ListedToken& token = *next_scored_[update.sequence]++;
    token.sample = std::move(update.sample);
    token.scored = true;
    --unscored_;
  }
  if (unscored_ > 0) return;
  order_.reset();
  start();
}

Delta Generation::begin(int choice) {
  Delta delta = echoes_[choice / request_.choices];
  delta.choice = choice;
  delta.first = true;
  choices_[choice].begun = true;
  choices_[choice].echoed = count_characters(delta.text.content);
  return delta;
}

Delta Generation::take(Update update) {
  Choice& choice = choices_[update.sequence];
  Delta delta = choice.begun ? Delta{.choice = update.sequence} : begin(update.sequence);
  if (delta.first && update.sequence % request_.choices == 0) usage_.cached += update.cached;
  ++usage_.completion;
  ++choice.generated;
  const TokenId token = update.sample.token;
  if (request_.settings.sampling.logprobs) {
    delta.tokens.push_back({std::move(update.sample), choice.echoed + choice.text.length()});
  }
  if (update.ending != Ending::stop || request_.text.keep_stop) delta.text.append(choice.text.push(token));
  if (update.ending) delta.text.append(choice.text.finish());
  delta.ending = update.ending;
  if (update.ending && request_.settings.output_length) delta.ending = Ending::stop;  // A made-up answer is over.
  if (const std::string* stop = choice.text.stop_string()) {
    if (!update.ending) loop_->finish_early(order_, update.sequence, choice.generated);
    delta.ending = Ending::stop;
    delta.stop_string = *stop;
  }
  choice.ended = delta.ending.has_value();
  unfinished_ -= choice.ended ? 1 : 0;
  return delta;
}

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

namespace {

const char* error_type(HttpStatus status) {
  if (status == HttpStatus::unauthorized) return "authentication_error";
  if (status == HttpStatus::not_found) return "not_found_error";
  if (status == HttpStatus::too_many_requests) return "rate_limit_error";
  return status >= HttpStatus::internal_error ? "server_error" : "invalid_request_error";
}

}  // namespace

std::string ApiError::body() const {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  const Json error{
      {"message", what()}, {"type", error_type(status)}, {"param", or_null(field)}, {"code", or_null(code)}};
  return ascii_text({{"error", error}});
}

}  // namespace serve::detail
