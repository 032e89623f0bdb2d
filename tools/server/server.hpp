#pragma once
// An engine behind an OpenAI-compatible API. docs/server.md describes it for its users.
//
// A request goes from http_server to routes, is read by api_request, and is then followed by a Generation in its
// connection's thread. That places an Order with the EngineLoop, takes tokens from the order's mailbox, and has
// choice_text and wire turn them into the reply.

#include <optional>

#include <serve/study/any_engine.hpp>

#include "tools/server/http_server.hpp"
#include "tools/server/served_model.hpp"
#include "tools/server/trace_recorder.hpp"

namespace serve::detail {

class Server {
 public:
  /// Takes the port and opens the trace, so that a mistake in either is found before a model is loaded.
  explicit Server(ServerOptions options);

  int port() const { return http_.port(); }

  /// Serves until `stop` rings, and then lets the requests in progress finish, until the shutdown timeout or a second
  /// ring. If the engine throws, every client gets a 500 and the exception leaves here. Call it once.
  void run(AnyEngine& engine, const ModelShape& shape, Vocabulary vocabulary, const Bell& stop,
           const RequestDefaults& defaults = {});

 private:
  ServerOptions options_;
  std::optional<TraceRecorder> trace_;
  HttpServer http_;
};

}  // namespace serve::detail
