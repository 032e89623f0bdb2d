#include "tools/server/routes.hpp"

#include <unordered_map>

#include <serve/core/version.hpp>

#include "tools/server/generation.hpp"
#include "tools/server/wire.hpp"

namespace serve::detail {
namespace {

Json parse_body(std::string_view body) { return parse_json(body, "the body"); }

HttpReply whole_reply(Generation& generation, const ServedModel& model) {
  const ApiRequest& request = generation.request();
  std::vector<Delta> choices(request.prompts.size() * request.choices);
  while (!generation.done()) {
    for (Delta& delta : generation.next()) {
      Delta& choice = choices[delta.choice];
      choice.append(std::move(delta));
    }
  }
  return {ReplyWriter(request, model).whole(choices, generation.usage())};
}

bool send_events(Generation& generation, std::vector<Delta> deltas, const ServedModel& model, const Send& send) {
  const ReplyWriter writer(generation.request(), model);
  Usage sent = generation.usage();
  sent.completion = 0;
  std::unordered_map<int, std::pair<Delta, int>> held;  // By choice, with the number of tokens.
  try {
    while (true) {
      for (Delta& delta : deltas) {
        sent.completion = std::min(sent.completion + 1, generation.usage().completion);
        auto& [gathered, count] = held[delta.choice];
        gathered.append(std::move(delta));
        if (++count < generation.request().stream_interval && !gathered.first && !gathered.ending) continue;
        count = 0;
        if (!send(writer.event(std::exchange(gathered, {}), sent))) return false;
      }
      if (generation.done()) return send(writer.last_events(generation.usage()));
      deltas = generation.next();
    }
  } catch (const ApiError& error) {
    send(event_text(error.body()));
    return false;
  }
}

HttpReply complete(Endpoint endpoint, std::string_view body, const ServedModel& model, EngineLoop& loop,
                   const Connection& client) {
  ApiRequest request = read_request(endpoint, BodyFields(parse_body(body)), model);
  const auto generation = std::make_shared<Generation>(std::move(request), model.vocabulary, loop, client);
  if (!generation->request().stream) return whole_reply(*generation, model);
  // The status waits for the first token, so that a request that the scheduler sheds gets an error and not a 200.
  return {.content_type = "text/event-stream",
          .stream = [generation, first = generation->next(), &model](const Send& send) {
            return send_events(*generation, first, model, send);
          }};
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

}  // namespace

std::vector<Route> api_routes(const ServedModel& model, EngineLoop& loop, const ServerMetrics& metrics) {
  const auto generating = [&](Endpoint endpoint) {
    return [&model, &loop, endpoint](std::string_view body, const Connection& client) {
      return complete(endpoint, body, model, loop, client);
    };
  };
  const auto reading = [&model](HttpReply (*answer)(const BodyFields&, const ServedModel&)) {
    return [&model, answer](std::string_view body, const Connection& /*client*/) {
      return answer(BodyFields(parse_body(body)), model);
    };
  };
  const auto fixed = [](const HttpReply& reply) {
    return [reply](std::string_view /*body*/, const Connection& /*client*/) { return reply; };
  };
  const auto measure = [&metrics](std::string_view /*body*/, const Connection& /*client*/) {
    return HttpReply{metrics.text(), "text/plain; version=0.0.4; charset=utf-8"};
  };
  const auto reset = [&loop](std::string_view /*body*/, const Connection& /*client*/) {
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

}  // namespace serve::detail
