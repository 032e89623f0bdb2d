// cpp-httplib parses requests and frames replies. The sockets are ours: as distributions compile it, it has a backlog
// of 5, fails past descriptor 1,023, reads a header line of any length and cannot tell a handler that its client has
// left.
#include "tools/server/http_server.hpp"

#include <atomic>
#include <cctype>
#include <cstring>
#include <optional>

#include <fmt/format.h>
#include <httplib.h>
#include <openssl/crypto.h>

#include "src/loader/checksum.hpp"
#include "src/support/words.hpp"
#include "tools/server/acceptor.hpp"
#include "tools/server/api_error.hpp"

namespace serve::detail {
namespace {

// NOLINTBEGIN(modernize-use-override)
/// A Connection as the library reads and writes it, for one request. Its releases declare different ones of these
/// methods, so none says `override`.
class LibraryStream final : public httplib::Stream {
 public:
  explicit LibraryStream(Connection& connection) : connection_(&connection) {}

  /// If so reading has failed, and the library has sent nothing. Left to it, some releases would hang up in silence.
  bool first_line_is_too_long() const { return first_line_size_ > HttpServer::max_line_size; }

  ssize_t read(char* bytes, std::size_t size) {
    const std::int64_t count = connection_->read({bytes, size});
    for (std::int64_t i = 0; i < count && in_first_line_; ++i) {
      ++first_line_size_;
      in_first_line_ = bytes[i] != '\n';
    }
    return first_line_is_too_long() ? -1 : count;
  }
  ssize_t write(const char* bytes, std::size_t size) {
    return connection_->write({bytes, size}) ? static_cast<ssize_t>(size) : -1;
  }
  socket_t socket() const { return INVALID_SOCKET; }
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const {}
  // Reading and writing wait by themselves.
  bool is_readable() const { return true; }
  bool is_writable() const { return true; }
  bool wait_readable() const { return true; }
  bool wait_writable() const { return true; }
  time_t duration() const { return 0; }

 private:
  Connection* connection_;
  bool in_first_line_ = true;
  Bytes first_line_size_ = 0;
};
// NOLINTEND(modernize-use-override)

/// The request that this thread is serving. The library has no other way to pass it to a handler.
struct Exchange {
  Connection* connection = nullptr;
  bool beyond_limit = false;
  bool read_whole = false;  ///< If not, nobody knows where the next request begins.
  bool keep_open = false;
};
thread_local Exchange this_exchange;

void set_error(httplib::Response& response, const ApiError& error) {
  response.status = number(error.status);
  response.set_content(error.body(), "application/json");
  if (error.status == HttpStatus::unauthorized) response.set_header("WWW-Authenticate", "Bearer");
  if (error.status == HttpStatus::too_many_requests) response.set_header("Retry-After", "1");
}

void set_exception(const httplib::Request& /*request*/, httplib::Response& response, std::exception_ptr exception) {
  try {
    std::rethrow_exception(std::move(exception));
  } catch (const ApiError& error) {
    set_error(response, error);
  } catch (const InputError& error) {
    set_error(response, {HttpStatus::bad_request, error.what()});
  } catch (const std::exception& error) {
    set_error(response, {HttpStatus::internal_error, error.what()});
  }
}

/// The library's own refusals have no body.
void explain_refusal(const httplib::Request& /*request*/, httplib::Response& response) {
  if (!response.body.empty()) return;
  const std::string message = fmt::format(
      "the request is not well-formed HTTP/1.1, came too slowly, or has a header of more than {} KiB or a line of more "
      "than {} KiB",
      HttpServer::max_header_size >> 10, HttpServer::max_line_size >> 10);
  set_error(response, {static_cast<HttpStatus>(response.status), message});
}

void refuse_address(Connection& connection) {
  const ApiError error(HttpStatus::address_too_long,
                       fmt::format("the address takes a line of more than {} KiB", HttpServer::max_line_size >> 10));
  const std::string body = error.body();
  connection.write(
      fmt::format("HTTP/1.1 {} URI Too Long\r\nConnection: close\r\nContent-Type: application/json\r\n"
                  "Content-Length: {}\r\n\r\n{}",
                  number(error.status), body.size(), body));
  connection.linger();
}

void set_reply(httplib::Response& response, HttpReply reply) {
  if (!reply.stream) return response.set_content(reply.body, reply.content_type);
  response.set_header("Cache-Control", "no-cache");
  response.set_chunked_content_provider(
      reply.content_type, [stream = std::move(reply.stream)](std::size_t /*offset*/, httplib::DataSink& sink) {
        // An empty chunk would end the reply.
        const bool whole =
            stream([&](std::string_view part) { return part.empty() || sink.write(part.data(), part.size()); });
        if (whole) sink.done();
        return whole;
      });
}

/// Takes as long however much of the key is right.
bool has_key(const httplib::Request& request, const std::string& key) {
  const std::string header = request.get_header_value("Authorization");
  constexpr std::string_view scheme = "bearer ";
  if (lower_case(header.substr(0, scheme.size())) != scheme) return false;
  const std::string given = sha256(trim(std::string_view(header).substr(scheme.size())));
  return CRYPTO_memcmp(given.data(), sha256(key).data(), given.size()) == 0;
}

}  // namespace

class HttpServer::Protocol final : public httplib::Server {
 public:
  explicit Protocol(const ServerOptions& options) : options_(options), port_(options.port) {
    // The library's default, SO_REUSEPORT, would let a second server take half of the requests unnoticed.
    set_socket_options([](socket_t socket) {
      const int on = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    });
    errno = 0;
    if (port_ == 0) port_ = bind_to_any_port(options.host);
    if (port_ < 0 || (options.port != 0 && !bind_to_port(options.host, port_))) {
      const bool is_ours = errno == EADDRINUSE || errno == EACCES;
      throw InputError(fmt::format("cannot listen on {} port {}: {}", options.host, options.port,
                                   is_ours ? std::strerror(errno) : "that is no address of this machine"));
    }
    ::listen(svr_sock_, std::numeric_limits<int>::max());  // The kernel cuts it to net.core.somaxconn.
  }

  ~Protocol() override {
    close();
    ::close(svr_sock_.exchange(INVALID_SOCKET));
  }

  Protocol(const Protocol&) = delete;
  Protocol& operator=(const Protocol&) = delete;

  int port() const { return port_; }

  void start(std::vector<Route> routes) {
    routes_ = std::move(routes);
    for (const Route& route : routes_) {
      add(route);
    }
    set_pre_routing_handler([this](const httplib::Request& request, httplib::Response& /*response*/) {
      screen(request);
      return HandlerResponse::Unhandled;
    });
    set_post_routing_handler([this](const httplib::Request& /*request*/, httplib::Response& response) {
      this_exchange.keep_open = this_exchange.read_whole && !this_exchange.beyond_limit && !draining_;
      response.headers.erase("Keep-Alive");
      if (!this_exchange.keep_open && !response.has_header("Connection")) response.set_header("Connection", "close");
    });
    set_exception_handler(set_exception);
    set_error_handler(Handler(explain_refusal));
    acceptor_.emplace(svr_sock_, options_.max_connections,
                      [this](int socket, bool beyond_limit) { serve(socket, beyond_limit); });
  }

  const Bell& drain() {
    if (!acceptor_) throw Error("a server that has not started cannot drain");
    draining_ = true;
    acceptor_->stop_listening();
    closing_.ring();
    return acceptor_->drained();
  }

  void close() {
    closing_.ring();
    cut_.ring();
    acceptor_.reset();
  }

 private:
  /// The library takes a regular expression, and a model's name may have any of its signs.
  static std::string as_pattern(std::string_view path) {
    std::string pattern;
    for (const unsigned char letter : path) {
      pattern += std::ispunct(letter) != 0 && letter != '/' ? fmt::format("\\x{:02x}", letter)
                                                            : std::string(1, static_cast<char>(letter));
    }
    return pattern;
  }

  void add(const Route& route) {
    const auto answer = [&route](std::string_view body, httplib::Response& response) {
      set_reply(response, route.answer(body, *this_exchange.connection));
    };
    if (route.method == "GET") {
      Get(as_pattern(route.path), [answer](const httplib::Request& request, httplib::Response& response) {
        this_exchange.read_whole = !request.has_header("Transfer-Encoding") && declared_length(request) == 0;
        answer({}, response);
      });
    } else {
      Post(route.path, [this, answer](const httplib::Request& /*request*/, httplib::Response& response,
                                      const httplib::ContentReader& reader) { answer(read_body(reader), response); });
    }
  }

  void serve(int socket, bool beyond_limit) noexcept {
    constexpr Duration short_stay{2};  // Spare connections are few.
    const Duration timeout = beyond_limit ? std::min(short_stay, options_.client_timeout) : options_.client_timeout;
    Connection connection(socket, timeout, cut_);
    try {
      bool goes_on = true;
      while (goes_on && connection.await_request(closing_)) {
        this_exchange = {.connection = &connection, .beyond_limit = beyond_limit};
        connection.allow(max_header_size);
        bool client_closes = false;
        LibraryStream stream(connection);
        const bool replied = serve_one(*this, stream, client_closes);
        if (stream.first_line_is_too_long()) refuse_address(connection);
        if (!replied) return;
        if (!this_exchange.read_whole) connection.linger();
        goes_on = this_exchange.keep_open && !client_closes;
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): past its header, a reply can only break off.
    }
  }

  /// Later releases of the library also take both ends' addresses, which no route reads. Only a template can ask.
  static bool serve_one(auto& self, LibraryStream& stream, bool& client_closes) {
    if constexpr (requires { self.process_request(stream, false, client_closes, simplify); }) {
      return self.process_request(stream, false, client_closes, simplify);
    } else {
      return self.process_request(stream, "", 0, "", 0, false, client_closes, simplify);
    }
  }

  /// Bodies are JSON whatever they are called, as `curl -d` calls them a form. Replies are whole and uncompressed.
  static void simplify(httplib::Request& request) {
    request.headers.erase("Content-Type");
    request.headers.erase("Accept-Encoding");
    request.ranges.clear();
    if (!request.has_header("Content-Length")) request.set_header("Content-Length", "0");
  }

  static double declared_length(const httplib::Request& request) {
    const std::string text = request.get_header_value("Content-Length");
    const bool is_plain = text.find_first_not_of("0123456789") == std::string::npos;
    const std::optional<double> length = parse_number(text);
    if (!is_plain || !length || request.get_header_value_count("Content-Length") > 1) {
      throw ApiError(HttpStatus::bad_request, "Content-Length must be one whole number");
    }
    return *length;
  }

  /// Throws for whatever can be refused before the body is read.
  void screen(const httplib::Request& request) const {
    const auto route = std::ranges::find(routes_, request.path, &Route::path);
    const bool open = route != routes_.end() && route->open;
    if (!open && this_exchange.beyond_limit) {
      throw ApiError(HttpStatus::too_many_requests,
                     fmt::format("the server has its {} connections (--max-connections)", options_.max_connections));
    }
    if (!open && !options_.api_key.empty() && !has_key(request, options_.api_key)) {
      throw ApiError(HttpStatus::unauthorized, "send the server's key as 'Authorization: Bearer KEY'", {},
                     "invalid_api_key");
    }
    if (route == routes_.end()) {
      throw ApiError(HttpStatus::not_found, fmt::format("there is no route {:.100}", request.path));
    }
    if (route->method != (request.method == "HEAD" ? "GET" : request.method)) {
      throw ApiError(HttpStatus::method_not_allowed, fmt::format("{} takes only {}", route->path, route->method));
    }
    if (declared_length(request) > static_cast<double>(options_.max_body_size)) refuse_size();
  }

  /// The limit holds for a body that comes in chunks too, and for a compressed one as it is unpacked.
  std::string read_body(const httplib::ContentReader& reader) const {
    this_exchange.connection->allow(2 * options_.max_body_size + max_header_size);  // With the chunks' framing.
    std::string body;
    bool fits = true;
    this_exchange.read_whole = reader([&](const char* bytes, std::size_t size) {
      fits = std::cmp_less_equal(body.size() + size, options_.max_body_size);
      if (fits) body.append(bytes, size);
      return fits;
    });
    if (!fits) refuse_size();
    if (!this_exchange.read_whole) {
      throw ApiError(HttpStatus::bad_request, "the body is cut short, wrongly encoded, or came too slowly");
    }
    return body;
  }

  [[noreturn]] void refuse_size() const {
    throw ApiError(HttpStatus::too_large,
                   fmt::format("the body is larger than {} (--max-body-size)", format_size(options_.max_body_size)));
  }

  ServerOptions options_;
  int port_;
  std::vector<Route> routes_;
  std::atomic<bool> draining_ = false;
  Bell closing_;
  Bell cut_;
  std::optional<Acceptor> acceptor_;
};

HttpServer::HttpServer(const ServerOptions& options) : protocol_(std::make_unique<Protocol>(options)) {}
HttpServer::~HttpServer() = default;
int HttpServer::port() const { return protocol_->port(); }
void HttpServer::start(std::vector<Route> routes) { protocol_->start(std::move(routes)); }
const Bell& HttpServer::drain() { return protocol_->drain(); }
void HttpServer::close() { protocol_->close(); }

}  // namespace serve::detail
