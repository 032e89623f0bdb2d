#pragma once
// One request's way through the engine, seen from its connection.

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "src/support/json.hpp"
#include "tools/server/api_request.hpp"
#include "tools/server/engine_loop.hpp"
#include "tools/server/http_server.hpp"

namespace serve::detail {

struct ApiRequest;
struct Delta;
struct ServedModel;
struct Usage;

/// With all else escaped, no cut between two reads of a client falls within a character.
inline std::string ascii_text(const Json& value) { return value.dump(-1, ' ', true, Json::error_handler_t::replace); }

/// One server-sent event. vLLM's client loses those that end in CRLF.
inline std::string event_text(std::string_view data) { return "data: " + std::string(data) + "\n\n"; }

/// A token by itself. One that is no whole characters reads `bytes:\xe2\x80`, so that no two look alike.
std::string token_text(const std::string& bytes);

/// Seconds since 1970.
std::int64_t unix_time();

/// Writes the reply to one request. Both must outlive it.
class ReplyWriter {
 public:
  ReplyWriter(const ApiRequest& request, const ServedModel& model);

  std::string whole(std::span<const Delta> choices, const Usage& usage) const;
  std::string event(const Delta& delta, const Usage& usage) const;
  /// The usage, if that was asked for, and the mark that ends a stream.
  std::string last_events(const Usage& usage) const;

 private:
  Json choice(const Delta& delta) const;
  Json message(const Delta& delta) const;
  Json completion_logprobs(const Delta& delta) const;
  Json chat_logprobs(const Delta& delta) const;

  const ApiRequest* request_;
  const ServedModel* model_;
  Json envelope_;
};

struct ListedToken {
  Sample sample;
  std::int64_t offset = 0;  ///< In characters of the choice's text.
  bool scored = true;       ///< Nothing predicts a prompt's first token.
};

/// What a token adds to a choice. Appended one to another, they make the whole choice.
struct Delta {
  int choice = 0;  ///< Choice i of prompt p is p * n + i.
  bool first = false;
  TextPiece text;
  std::vector<ListedToken> tokens;  ///< Only if log-probabilities were asked for.
  std::optional<Ending> ending;
  std::optional<std::string> stop_string;

  void append(Delta later);
};

struct Usage {
  Tokens prompt = 0;
  Tokens cached = 0;
  Tokens completion = 0;
};

class Generation {
 public:
  /// Submits the request. `wake` is called whenever next() has more to give.
  Generation(ApiRequest request, const Vocabulary& vocabulary, EngineLoop& loop, Wake wake);
  /// Cancels what is left.
  ~Generation();
  Generation(const Generation&) = delete;
  Generation& operator=(const Generation&) = delete;

  /// What has come since the last call, which may be nothing. Throws ApiError if the request fails.
  std::vector<Delta> next();
  bool done() const { return unfinished_ == 0; }
  const ApiRequest& request() const { return request_; }
  /// Of the tokens that next() has given.
  const Usage& usage() const { return usage_; }

 private:
  struct Choice {
    ChoiceText text;
    std::int64_t echoed = 0;  ///< Characters.
    Tokens generated = 0;
    bool begun = false;
    bool ended = false;
  };

  void start();
  void echo_prompts();
  void score_prompts();
  void take_scores();
  Delta begin(int choice);
  Delta take(Update update);

  ApiRequest request_;
  const Vocabulary* vocabulary_;
  EngineLoop* loop_;
  Wake wake_;
  std::vector<Delta> echoes_;                                    ///< By prompt.
  std::vector<std::vector<ListedToken>::iterator> next_scored_;  ///< By prompt that is being scored.
  Tokens unscored_ = 0;
  std::vector<Choice> choices_;
  std::int64_t unfinished_;
  std::shared_ptr<Order> order_;
  Usage usage_;
};

}  // namespace serve::detail
