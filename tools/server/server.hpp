#pragma once
// An engine behind an OpenAI-compatible API. docs/experiments.md describes it for its users.
//
// A request goes from http_server to routes, is read by api_request, and is then followed by a Generation. That places
// an Order with the EngineLoop, takes tokens from the order's mailbox, and has choice_text and wire turn them into the
// reply.

#include <condition_variable>
#include <mutex>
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

  /// Any thread may call it.
  void stop();
  /// Has SIGTERM, SIGINT and SIGHUP do that from now on.
  void stop_on_signals() {
    http_.on_signal([this] { stop(); });
  }

  /// Serves until stop(), and then lets the requests in progress finish, until the shutdown timeout or a second stop().
  /// If the engine throws, every client gets a 500 and the exception leaves here. Call it once.
  void run(AnyEngine& engine, const ModelShape& shape, Vocabulary vocabulary, const RequestDefaults& defaults = {});

 private:
  ServerOptions options_;
  std::optional<TraceRecorder> trace_;
  std::mutex mutex_;
  std::condition_variable changed_;
  int stops_ = 0;
  HttpServer http_;
};

}  // namespace serve::detail
