#pragma once
// One request's way through the engine, seen from its connection's thread.

#include <memory>
#include <optional>
#include <vector>

#include "tools/server/api_request.hpp"
#include "tools/server/connection.hpp"
#include "tools/server/engine_loop.hpp"

namespace serve::detail {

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
  Generation(ApiRequest request, const Vocabulary& vocabulary, EngineLoop& loop, const Connection& client);
  /// Cancels what is left.
  ~Generation();
  Generation(const Generation&) = delete;
  Generation& operator=(const Generation&) = delete;

  /// Submits the request at the first call, and waits for more tokens. Throws ApiError if the request fails or its
  /// client leaves.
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
  std::vector<Update> await_updates();
  Delta begin(int choice);
  Delta take(Update update);

  ApiRequest request_;
  const Vocabulary* vocabulary_;
  EngineLoop* loop_;
  const Connection* client_;
  std::vector<Delta> echoes_;  ///< By prompt.
  std::vector<Choice> choices_;
  std::int64_t unfinished_;
  std::shared_ptr<Order> order_;
  Usage usage_;
};

}  // namespace serve::detail
