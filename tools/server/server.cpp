// The routes of the API, and the life of a server.

#include "tools/server/server.hpp"

#include <vector>

#include <serve/core/version.hpp>

#include "tools/server/engine_loop.hpp"
#include "tools/server/generation.hpp"
#include "tools/server/http_server.hpp"
#include "tools/server/served_model.hpp"

namespace serve::detail {
namespace {

Json parse_body(std::string_view body) { return parse_json(body, "the body"); }

/// The reply to a completion or a chat, as its tokens come.
class Completion {
 public:
  Completion(ApiRequest request, const ServedModel& model, EngineLoop& loop, const Wake& wake)
      : generation_(std::move(request), model.vocabulary, loop, wake),
        writer_(generation_.request(), model),
        held_(generation_.request().prompts.size() * generation_.request().choices),
        held_tokens_(held_.size()) {}

  ReplyPart whole() {
    for (Delta& delta : generation_.next()) {
      Delta& choice = held_[delta.choice];
      choice.append(std::move(delta));
    }
    if (!generation_.done()) return {.end = ReplyPart::End::not_yet};
    return {writer_.whole(held_, generation_.usage())};
  }

  /// Before the first event a failure is thrown, so that a request that the scheduler sheds gets an error and not a
  /// 200.
  ReplyPart events() try {
    std::string text;
    for (Delta& delta : generation_.next()) {
      Usage usage = generation_.usage();
      usage.completion = sent_tokens_ = std::min(sent_tokens_ + 1, usage.completion);
      Delta& gathered = held_[delta.choice];
      int& count = held_tokens_[delta.choice];
      gathered.append(std::move(delta));
      if (++count < generation_.request().stream_interval && !gathered.first && !gathered.ending) continue;
      count = 0;
      text += writer_.event(std::exchange(gathered, {}), usage);
      has_begun_ = true;
    }
    if (!generation_.done()) return {text, ReplyPart::End::not_yet};
    return {text + writer_.last_events(generation_.usage())};
  } catch (const ApiError& error) {
    if (!has_begun_) throw;
    return {event_text(error.body()), ReplyPart::End::broken};
  }

 private:
  Generation generation_;
  ReplyWriter writer_;
  std::vector<Delta> held_;  ///< By choice, as is the next: what has not been sent.
  std::vector<int> held_tokens_;
  Tokens sent_tokens_ = 0;
  bool has_begun_ = false;
};

HttpReply complete(Endpoint endpoint, std::string_view body, const ServedModel& model, EngineLoop& loop,
                   const Wake& wake) {
  ApiRequest request = read_request(endpoint, BodyFields(parse_body(body)), model);
  const bool streams = request.stream;
  const auto completion = std::make_shared<Completion>(std::move(request), model, loop, wake);
  if (!streams) return {.more = [completion] { return completion->whole(); }};
  return {.content_type = "text/event-stream", .more = [completion] { return completion->events(); }};
}

const Tokenizer& real_tokenizer(const BodyFields& body, const ServedModel& model) {
  check_model_name(body, model);
  if (const Tokenizer* tokenizer = model.vocabulary.tokenizer()) return *tokenizer;
  throw InputError("this model has no tokenizer; start the server with --tokenizer");
}

HttpReply tokenize(const BodyFields& body, const ServedModel& model) {
  real_tokenizer(body, model);
  const std::vector<TokenId> ids = read_tokens(body, model);
  Json reply{{"count", ids.size()}, {"max_model_len", model.engine.max_model_len}, {"tokens", ids}};
  if (body.truth("return_token_strs").value_or(false)) {
    Json& texts = reply["token_strs"] = Json::array();
    for (const TokenId id : ids) {
      texts.push_back(token_text(model.vocabulary.bytes(id)));
    }
  }
  return {ascii_text(reply)};
}

HttpReply detokenize(const BodyFields& body, const ServedModel& model) {
  const Tokenizer& tokenizer = real_tokenizer(body, model);
  const std::vector<TokenId> ids = body.token_ids("tokens", body.require("tokens"), model.shape.vocabulary);
  return {ascii_text({{"prompt", tokenizer.decode(ids)}})};
}

/// It says what a measurement of this server would be a measurement of.
Json model_cards(const ServedModel& model) {
  const EngineInfo& engine = model.engine;
  const Json set_up{{"scheduler", engine.scheduler},
                    {"cache", engine.cache},
                    {"quant", engine.quant},
                    {"drafter", engine.drafter},
                    {"backend", engine.backend.name},
                    {"device", engine.backend.device},
                    {"synthetic_weights", engine.synthetic_weights}};
  Json models = Json::array();
  for (const std::string& name : model.names) {
    models.push_back({{"id", name},
                      {"object", "model"},
                      {"created", unix_time()},
                      {"owned_by", "servelab"},
                      {"root", engine.model},
                      {"max_model_len", engine.max_model_len},
                      {"engine", set_up}});
  }
  return models;
}

/// Every route of the API. The arguments must outlive them.
std::vector<Route> api_routes(const ServedModel& model, EngineLoop& loop, const ServerMetrics& metrics) {
  const auto generating = [&](Endpoint endpoint) {
    return [&model, &loop, endpoint](std::string_view body, const Wake& wake) {
      return complete(endpoint, body, model, loop, wake);
    };
  };
  const auto reading = [&model](HttpReply (*answer)(const BodyFields&, const ServedModel&)) {
    return [&model, answer](std::string_view body, const Wake& /*wake*/) {
      return answer(BodyFields(parse_body(body)), model);
    };
  };
  const auto fixed = [](const HttpReply& reply) {
    return [reply](std::string_view /*body*/, const Wake& /*wake*/) { return reply; };
  };
  const auto measure = [&metrics](std::string_view /*body*/, const Wake& /*wake*/) {
    return HttpReply{metrics.text(), "text/plain; version=0.0.4; charset=utf-8"};
  };
  const auto reset = [&loop](std::string_view /*body*/, const Wake& /*wake*/) {
    return HttpReply{ascii_text({{"success", loop.reset_prefix_cache()}})};
  };
  const Json cards = model_cards(model);
  std::vector<Route> routes{
      {"POST", "/v1/completions", generating(Endpoint::completions)},
      {"POST", "/v1/chat/completions", generating(Endpoint::chat)},
      {"POST", "/tokenize", reading(tokenize)},
      {"POST", "/detokenize", reading(detokenize)},
      {"POST", "/reset_prefix_cache", reset},
      {"GET", "/v1/models", fixed({ascii_text({{"object", "list"}, {"data", cards}})})},
      {"GET", "/version", fixed({ascii_text({{"version", version()}})})},
      {.method = "GET", .path = "/health", .answer = fixed({.content_type = "text/plain"}), .open = true},
      {.method = "GET", .path = "/metrics", .answer = measure, .open = true}};
  for (const Json& card : cards) {
    routes.push_back({"GET", "/v1/models/" + card.at("id").get<std::string>(), fixed({ascii_text(card)})});
  }
  return routes;
}

}  // namespace

Server::Server(ServerOptions options) : options_(std::move(options)), http_(options_) {
  if (!options_.record_trace.empty()) trace_.emplace(options_.record_trace);
}

void Server::stop() {
  const std::lock_guard lock(mutex_);
  ++stops_;
  changed_.notify_one();
}

void Server::run(AnyEngine& engine, const ModelShape& shape, Vocabulary vocabulary, const RequestDefaults& defaults) {
  constexpr Duration last_words{1};      // For the errors of requests that are cut short to reach their clients.
  constexpr Duration longest_wait{1e9};  // What the clock's ticks can count.
  ServedModel model{options_.served_model_names, shape, engine.info(), std::move(vocabulary), defaults};
  if (model.names.empty()) model.names.push_back(model.engine.model);
  ServerMetrics metrics(model.engine, model.names.front());
  bool broken = false;
  bool drained = false;
  const auto raise = [this](bool& flag) {
    return [this, &flag] {
      const std::lock_guard lock(mutex_);
      flag = true;
      changed_.notify_one();
    };
  };
  EngineLoop loop(engine, metrics, trace_ ? &*trace_ : nullptr, options_.max_requests, raise(broken));
  http_.start(api_routes(model, loop, metrics));

  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return stops_ > 0 || broken; });
  stops_ = 0;
  http_.drain(raise(drained));
  changed_.wait_for(lock, std::min(options_.shutdown_timeout, longest_wait),
                    [&] { return drained || stops_ > 0 || broken; });
  lock.unlock();
  const std::exception_ptr failure = loop.stop();
  lock.lock();
  changed_.wait_for(lock, last_words, [&] { return drained; });
  lock.unlock();
  http_.close();

  if (failure) std::rethrow_exception(failure);
  if (trace_) trace_->finish();
}

}  // namespace serve::detail
