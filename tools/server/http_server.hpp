#pragma once
// HTTP, and the limits on what a client may send. It knows nothing of models.

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tools/server/connection.hpp"
#include "tools/server/options.hpp"

namespace serve::detail {

/// Sends a part of a reply at once. False if the client is gone.
using Send = std::function<bool(std::string_view)>;

struct HttpReply {
  std::string body;
  std::string content_type = "application/json";
  /// In place of a body. If it returns false, the reply is broken off, so that no client takes it for a whole one.
  std::function<bool(const Send&)> stream;
};

struct Route {
  std::string method;  ///< GET or POST.
  std::string path;
  /// Called in the connection's thread. An ApiError becomes its own reply, an InputError a 400, and anything else a
  /// 500.
  std::function<HttpReply(std::string_view body, const Connection& client)> answer;
  /// For monitors: it needs no key, and answers beyond the limit on connections.
  bool open = false;
};

class HttpServer {
 public:
  static constexpr Bytes max_header_size = 64 << 10;
  static constexpr Bytes max_line_size = 8 << 10;  ///< For the lines after the first, this is the library's own limit.

  /// Takes the port, or throws InputError. Clients can connect from now on, and are answered after start().
  explicit HttpServer(const ServerOptions& options);
  ~HttpServer();
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;

  int port() const;
  void start(std::vector<Route> routes);

  /// Refuses new connections and closes idle ones. The bell rings once every reply has been sent.
  const Bell& drain();
  /// Breaks off what waits for a client, and returns when no route is being answered any more.
  void close();

 private:
  class Protocol;
  std::unique_ptr<Protocol> protocol_;
};

}  // namespace serve::detail
