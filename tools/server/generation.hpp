#pragma once
// One request's way through the engine, seen from its connection.

#include <memory>
#include <optional>
#include <vector>

#include "tools/server/api_request.hpp"
#include "tools/server/engine_loop.hpp"
#include "tools/server/http_server.hpp"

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
