#pragma once
// HTTP, and the limits on what a client may send. It knows nothing of models.

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <serve/core/error.hpp>
#include <serve/core/types.hpp>

namespace serve::detail {

enum class HttpStatus {
  ok = 200,
  bad_request = 400,
  unauthorized = 401,
  not_found = 404,
  method_not_allowed = 405,
  too_large = 413,
  address_too_long = 414,
  too_many_requests = 429,
  internal_error = 500,
  unavailable = 503,
};

/// Why one request gets no answer. The server goes on.
class ApiError : public Error {
 public:
  /// `field` is the one at fault, if there is one; `code` is OpenAI's name for the error, where it has one.
  ApiError(HttpStatus status, const std::string& message, std::string field = {}, std::string code = {})
      : Error(message), status(status), field(std::move(field)), code(std::move(code)) {}

  /// In OpenAI's shape: {"error": {"message", "type", "param", "code"}}.
  std::string body() const;
  /// For another thread. A plain copy shares its message through a count inside the standard library, which
  /// ThreadSanitizer cannot see.
  ApiError unshared() const { return {status, what(), field, code}; }

  HttpStatus status;
  std::string field;
  std::string code;
};

/// The flags of `servelab serve`, under the same names. `servelab keys server` says what happens past each limit.
struct ServerOptions {
  std::string host = "127.0.0.1";
  int port = 8000;      ///< 0 takes any that is free.
  std::string api_key;  ///< Empty lets everybody in.
  std::vector<std::string> served_model_names;
  std::string record_trace;

  Bytes max_body_size = Bytes{8} << 20;
  std::int64_t max_connections = 4096;
  std::int64_t max_requests = 4096;  ///< Sequences, waiting or running.
  /// For an idle connection, for the whole of a request to arrive, and for a reader to take any more of a reply. It is
  /// longer than the 60 s for which vLLM's client keeps a connection, which therefore never finds one just closed.
  Duration client_timeout{75};
  Duration shutdown_timeout{30};
};

/// What a reply has ready.
struct ReplyPart {
  enum class End {
    not_yet,
    whole,
    broken,  ///< The connection is closed in mid-reply, so that no client takes it for a whole one.
  };

  std::string text;
  End end = End::whole;
};

struct HttpReply {
  std::string body;
  std::string content_type = "application/json";
  /// In place of a body. It is called at once and after each Wake, and must not wait. It is destroyed when the reply
  /// has ended or its client has left. The status waits for the first text, so until then it may throw as `answer`
  /// does.
  std::function<ReplyPart()> more;
};

/// Says that a reply has more to give. Any thread may call it, also after the reply has ended.
using Wake = std::function<void()>;

struct Route {
  std::string method;  ///< GET or POST.
  std::string path;
  /// An ApiError becomes its own reply, an InputError a 400, and anything else a 500.
  std::function<HttpReply(std::string_view body, const Wake& wake)> answer;
  /// For monitors: it needs no key, and answers beyond the limit on connections.
  bool open = false;
};

/// One thread does all input and output, and never waits for a client or a route. Routes run on others.
class HttpServer {
 public:
  /// Takes the port, or throws InputError. Clients can connect from now on, and are answered after start().
  explicit HttpServer(const ServerOptions& options);
  ~HttpServer();
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;

  int port() const;
  /// Has SIGTERM, SIGINT and SIGHUP call `action`. It must come before start().
  void on_signal(std::function<void()> action);
  void start(std::vector<Route> routes);

  /// Refuses new connections and closes idle ones. Calls `drained` once every reply has been sent.
  void drain(std::function<void()> drained);
  /// Closes every connection, and returns when no route is being answered any more.
  void close();

 private:
  class Listener;
  class Session;
  std::unique_ptr<Listener> listener_;
};

/// Raises the process's limit on open files as far as it goes, and returns how many connections that has room for.
std::int64_t make_room_for_connections();

}  // namespace serve::detail
