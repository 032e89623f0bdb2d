#include "tools/server/http_server.hpp"

#include <algorithm>
#include <charconv>
#include <csignal>
#include <optional>
#include <set>
#include <sstream>
#include <thread>
#include <utility>
#include <variant>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/beast/core/buffers_to_string.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http.hpp>
#include <fmt/format.h>
#include <openssl/crypto.h>
#include <sys/resource.h>

#include "src/loader/checksum.hpp"
#include "src/support/words.hpp"

namespace serve::detail {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;

constexpr Bytes max_header_size = 64 << 10;
constexpr Bytes max_line_size = 8 << 10;
/// So many connections beyond the limit are still taken, to be told of it. Further ones wait in the kernel's backlog.
constexpr std::int64_t spare_connections = 64;
/// The most patience with a spare connection, or with one that has had its last reply.
constexpr Duration short_stay{2};

/// Takes as long however much of the key is right.
bool has_key(const std::string& authorization, const std::string& key) {
  constexpr std::string_view scheme = "bearer ";
  if (lower_case(authorization.substr(0, scheme.size())) != scheme) return false;
  const std::string given = sha256(trim(std::string_view(authorization).substr(scheme.size())));
  return CRYPTO_memcmp(given.data(), sha256(key).data(), given.size()) == 0;
}

/// Without its query, and with percent signs decoded, as in a model's name that has a slash.
std::string path_of(const std::string& target) {
  std::string path = target.substr(0, target.find('?'));
  for (std::size_t at = path.find('%'); at != std::string::npos && at + 2 < path.size(); at = path.find('%', at + 1)) {
    unsigned char letter = 0;
    if (std::from_chars(&path[at + 1], &path[at + 3], letter, 16).ptr == &path[at + 3]) {
      path.replace(at, 3, 1, static_cast<char>(letter));
    }
  }
  return path;
}

ApiError as_api_error(const std::exception& error) {
  if (const auto* own = dynamic_cast<const ApiError*>(&error)) return own->unshared();
  const bool is_clients = dynamic_cast<const InputError*>(&error) != nullptr;
  return {is_clients ? HttpStatus::bad_request : HttpStatus::internal_error, error.what()};
}

[[noreturn]] void refuse_address() {
  throw ApiError(HttpStatus::address_too_long,
                 fmt::format("the address takes a line of more than {} KiB", max_line_size >> 10));
}

[[noreturn]] void refuse_header(std::string_view cause) {
  throw ApiError(
      HttpStatus::bad_request,
      fmt::format("the request is not well-formed HTTP/1.1, came too slowly, or has a header of more than {} "
                  "KiB or a line of more than {} KiB: {}",
                  max_header_size >> 10, max_line_size >> 10, cause));
}

}  // namespace

/// After start(), only the I/O thread touches it.
class HttpServer::Listener {
 public:
  explicit Listener(ServerOptions given);

  void accept();
  void await_signal();
  void forget(const std::shared_ptr<Session>& session);

  const ServerOptions options;
  std::vector<Route> routes;
  asio::io_context io{1};
  tcp::acceptor acceptor{io};
  int port = 0;
  asio::signal_set signals{io};
  std::function<void()> on_signal;
  std::set<std::shared_ptr<Session>> sessions;
  std::int64_t within_limit = 0;
  std::function<void()> drained;
  // Apart, so that long prompts which are being tokenized hold up no stream.
  asio::thread_pool readers{std::max(4U, std::thread::hardware_concurrency())};
  asio::thread_pool writers{4};
  std::thread thread;

 private:
  asio::steady_timer pause_{io};
  bool accepting_ = false;
};

/// One connection: it reads a request, has a route answer it, writes the reply, and begins again.
class HttpServer::Session : public std::enable_shared_from_this<Session> {
 public:
  Session(Listener& listener, tcp::socket socket, bool beyond_limit)
      : listener_(listener), socket_(std::move(socket)), beyond_limit_(beyond_limit) {}

  bool beyond_limit() const { return beyond_limit_; }

  void await_request() {
    exchange_ = std::make_unique<Exchange>(listener_.options.max_body_size);
    if (input_.size() > 0) return take_input({});
    if (!listener_.acceptor.is_open()) end_if_idle();
    allow_reading_for(patience());
    read(&Session::take_input);
  }

  void end_if_idle() {
    if (exchange_ && !exchange_->begun) stop_reading();
  }

  void close() {
    error_code ignored;
    socket_.close(ignored);
    timer_.cancel();
    listener_.forget(shared_from_this());
  }

 private:
  struct Exchange {
    explicit Exchange(Bytes max_body_size) {
      parser.header_limit(max_header_size);
      parser.body_limit(max_body_size);
    }

    http::request_parser<http::string_body> parser;
    Bytes taken = 0;
    bool begun = false;
    const Route* route = nullptr;
    bool keep_open = false;  ///< Only once it has been read whole, or nobody knows where the next one begins.
    HttpReply reply;         ///< A worker's while the session is `busy`.
    std::string allowed;
    bool is_chunked = true;  ///< HTTP/1.0 has no chunks, and its streams end with the connection.
    bool wants_body = true;
    bool awaits_route = false;  ///< So nothing else reads the socket.
    bool busy = true;
    bool woken = false;
    bool has_head = false;
  };

  Duration patience() const {
    return beyond_limit_ ? std::min(short_stay, listener_.options.client_timeout) : listener_.options.client_timeout;
  }

  /// A handler that is dropped if the connection has been closed meanwhile.
  template <class Handler>
  auto while_open(Handler handler) {
    return [self = shared_from_this(), handler](auto... results) {
      if (self->socket_.is_open()) handler(results...);
    };
  }

  void after(Duration time, void (Session::*action)()) {
    constexpr Duration longest{1e9};  // What the clock's ticks can count.
    timer_.expires_after(std::chrono::duration_cast<asio::steady_timer::duration>(std::min(time, longest)));
    timer_.async_wait(while_open([this, action, expiry = timer_.expiry()](error_code error) {
      if (!error && timer_.expiry() == expiry) (this->*action)();
    }));
  }

  void allow_reading_for(Duration time) { after(time, &Session::stop_reading); }
  void stop_timer() { timer_.expires_at(asio::steady_timer::time_point::max()); }

  /// The input then seems to end.
  void stop_reading() {
    error_code ignored;
    socket_.shutdown(tcp::socket::shutdown_receive, ignored);
  }

  void read(void (Session::*then)(error_code)) {
    constexpr std::size_t at_once = 16 << 10;
    socket_.async_read_some(input_.prepare(at_once), while_open([this, then](error_code error, std::size_t count) {
                              input_.commit(count);
                              (this->*then)(error);
                            }));
  }

  // ---- The request

  void take_input(error_code ending) try {
    if (ending && !exchange_->begun) return close();
    if (!std::exchange(exchange_->begun, true)) allow_reading_for(patience());
    const bool was_screened = exchange_->route != nullptr;
    if (parse()) return answer();
    if (ending && !was_screened) refuse_header("it is cut short");
    if (ending) throw ApiError(HttpStatus::bad_request, "the body is cut short, or came too slowly");
    if (was_screened || exchange_->route == nullptr ||
        !boost::beast::iequals(header(http::field::expect), "100-continue")) {
      return read(&Session::take_input);
    }
    write("HTTP/1.1 100 Continue\r\n\r\n", &Session::read_body);
  } catch (const std::exception& error) {
    refuse(as_api_error(error));
  }

  void read_body() {
    allow_reading_for(patience());
    read(&Session::take_input);
  }

  std::string header(http::field name) const { return std::string(exchange_->parser.get()[name]); }

  /// Whether the request is whole. Throws ApiError.
  bool parse() {
    auto& parser = exchange_->parser;
    error_code error;
    // Some clients end a body with an empty line, which is no part of the next request (RFC 9112, section 2.2).
    if (exchange_->taken == 0 && first_unread_line() == "\r" && input_.size() > 1) input_.consume(2);
    while (!parser.is_done() && input_.size() > 0 && !error) {
      const std::size_t count = parser.put(input_.data(), error);
      input_.consume(count);
      exchange_->taken += static_cast<Bytes>(count);
      if (exchange_->route == nullptr && (parser.is_header_done() || error == http::error::body_limit)) screen();
    }
    const Bytes most_body = listener_.options.max_body_size;
    const Bytes seen = exchange_->taken + static_cast<Bytes>(parser.is_done() ? 0 : input_.size());
    const bool is_malformed = error && error != http::error::need_more;
    if (exchange_->route == nullptr && seen > max_header_size && !is_malformed) error = http::error::header_limit;
    // The framing of chunks may take as much again as the body.
    if (error == http::error::body_limit || seen > 2 * most_body + max_header_size || states_endless_length(error)) {
      throw ApiError(HttpStatus::too_large,
                     fmt::format("the body is larger than {} (--max-body-size)", format_size(most_body)));
    }
    if (!error || error == http::error::need_more) return parser.is_done();
    if (parser.get().target().empty() && std::cmp_greater(first_unread_line().size(), max_line_size)) refuse_address();
    refuse_header(error.message());
  }

  std::string_view first_unread_line() const {
    const std::string_view text(static_cast<const char*>(input_.data().data()), input_.size());
    return text.substr(0, text.find('\n'));
  }

  /// The parser stops at a length that 64 bits cannot hold.
  bool states_endless_length(error_code error) const {
    const auto is_digit = [](unsigned char letter) { return std::isdigit(letter) != 0; };
    return error == http::error::bad_content_length && std::ranges::count_if(first_unread_line(), is_digit) >= 20;
  }

  /// Finds the route, or throws for whatever can be refused before the body is read.
  void screen() {
    const auto& request = exchange_->parser.get();
    const ServerOptions& options = listener_.options;
    exchange_->wants_body = request.method() != http::verb::head;
    exchange_->is_chunked = request.version() >= 11;
    const auto is_long = [](const auto& field) {
      return field.name_string().size() + field.value().size() > max_line_size;
    };
    if (request.target().size() > max_line_size) refuse_address();
    if (exchange_->taken > max_header_size || std::any_of(request.begin(), request.end(), is_long))
      refuse_header("it is too long");

    const std::string path = path_of(std::string(request.target()));
    const auto route = std::ranges::find(listener_.routes, path, &Route::path);
    const bool open = route != listener_.routes.end() && route->open;
    if (!open && beyond_limit_) {
      throw ApiError(HttpStatus::too_many_requests,
                     fmt::format("the server has its {} connections (--max-connections)", options.max_connections));
    }
    if (!open && !options.api_key.empty() && !has_key(header(http::field::authorization), options.api_key)) {
      throw ApiError(HttpStatus::unauthorized, "send the server's key as 'Authorization: Bearer KEY'", {},
                     "invalid_api_key");
    }
    exchange_->keep_open = exchange_->parser.is_done() && exchange_->parser.keep_alive() && !beyond_limit_;
    if (route == listener_.routes.end()) {
      throw ApiError(HttpStatus::not_found, fmt::format("there is no route {:.100}", path));
    }
    exchange_->allowed = route->method == "GET" ? "GET, HEAD" : route->method;
    if (route->method != (request.method() == http::verb::head ? "GET" : std::string(request.method_string()))) {
      throw ApiError(HttpStatus::method_not_allowed, fmt::format("{} takes only {}", route->path, route->method));
    }
    if (const std::string encoding = header(http::field::content_encoding);
        !encoding.empty() && encoding != "identity") {
      throw ApiError(HttpStatus::bad_request, "a body with a Content-Encoding is not supported; send it uncompressed");
    }
    exchange_->route = &*route;
  }

  // ---- The route

  void answer() {
    stop_timer();
    exchange_->keep_open = exchange_->parser.keep_alive() && !beyond_limit_;
    exchange_->awaits_route = true;
    const Wake wake = [weak = weak_from_this(), &io = listener_.io] {
      asio::post(io, [weak] {
        if (const auto self = weak.lock(); self && self->socket_.is_open()) self->on_wake();
      });
    };
    on_worker(exchange_->route->method == "GET" ? listener_.writers : listener_.readers, [this, wake] {
      HttpReply& reply = exchange_->reply = exchange_->route->answer(exchange_->parser.release().body(), wake);
      return reply.more ? reply.more() : ReplyPart{std::move(reply.body)};
    });
  }

  void on_worker(asio::thread_pool& workers, std::function<ReplyPart()> work) {
    exchange_->busy = true;
    exchange_->woken = false;
    asio::post(workers, [self = shared_from_this(), work = std::move(work)]() mutable {
      std::variant<ReplyPart, ApiError> result;
      try {
        result = work();
      } catch (const std::exception& error) {
        result = as_api_error(error);
      }
      asio::io_context& io = self->listener_.io;
      // The worker keeps no share, so that a session always ends on the I/O thread.
      asio::post(io, [self = std::move(self), result = std::move(result)]() mutable {
        if (!self->socket_.is_open()) return;
        const auto* error = std::get_if<ApiError>(&result);
        return error != nullptr ? self->refuse(*error) : self->send(std::get<ReplyPart>(result));
      });
    });
  }

  void on_wake() {
    exchange_->woken = true;
    if (!exchange_->busy) on_worker(listener_.writers, [this] { return exchange_->reply.more(); });
  }

  void await_more() {
    stop_timer();
    exchange_->busy = false;
    if (!watching_) watch_for_hang_up();
    if (exchange_->woken) on_wake();
  }

  /// What the client sends meanwhile is kept, as the start of its next request.
  void watch_for_hang_up() {
    watching_ = true;
    socket_.async_wait(tcp::socket::wait_read, while_open([this](error_code error) {
                         watching_ = false;
                         if (!exchange_->awaits_route) return;
                         constexpr std::size_t at_once = 4096;
                         input_.commit(socket_.read_some(input_.prepare(at_once), error));
                         if (error && error != asio::error::would_block) return close();
                         if (input_.size() < max_header_size) watch_for_hang_up();
                       }));
  }

  // ---- The reply

  std::string head(HttpStatus status, const std::string& type, std::optional<std::size_t> length) {
    exchange_->has_head = true;
    exchange_->keep_open = exchange_->keep_open && listener_.acceptor.is_open() && exchange_->is_chunked;
    http::response<http::empty_body> response(static_cast<http::status>(number(status)), 11);
    response.set(http::field::content_type, type);
    response.keep_alive(exchange_->keep_open);
    length ? response.content_length(*length) : response.chunked(exchange_->is_chunked);
    if (!length) response.set(http::field::cache_control, "no-cache");
    if (status == HttpStatus::method_not_allowed) response.set(http::field::allow, exchange_->allowed);
    if (status == HttpStatus::unauthorized) response.set(http::field::www_authenticate, "Bearer");
    if (status == HttpStatus::too_many_requests) response.set(http::field::retry_after, "1");
    return (std::ostringstream() << response.base()).str();
  }

  void send_whole(HttpStatus status, const std::string& type, const std::string& body) {
    write(head(status, type, body.size()) + (exchange_->wants_body ? body : ""), &Session::end_exchange);
  }

  void refuse(const ApiError& error) {
    exchange_->reply = {};
    return exchange_->has_head ? close() : send_whole(error.status, "application/json", error.body());
  }

  void send(const ReplyPart& part) {
    using enum ReplyPart::End;
    const std::string type = exchange_->reply.content_type;
    if (part.end != not_yet) exchange_->reply = {};
    if (part.end == not_yet && part.text.empty()) return await_more();
    if (part.end == whole && !exchange_->has_head && type != "text/event-stream")
      return send_whole(HttpStatus::ok, type, part.text);
    std::string bytes = exchange_->has_head ? "" : head(HttpStatus::ok, type, std::nullopt);
    if (!exchange_->is_chunked) bytes += part.text;
    if (exchange_->is_chunked && !part.text.empty())
      bytes += boost::beast::buffers_to_string(http::make_chunk(asio::buffer(part.text)));
    if (exchange_->is_chunked && part.end == whole) bytes += boost::beast::buffers_to_string(http::make_chunk_last());
    if (part.end == broken) exchange_->keep_open = false;
    write(std::move(bytes), part.end == not_yet ? &Session::await_more : &Session::end_exchange);
  }

  /// A reader is dropped only if it takes nothing for the whole timeout.
  void write(std::string bytes, void (Session::*then)()) {
    output_ = std::move(bytes);
    write_from(0, then);
  }

  void write_from(std::size_t done, void (Session::*then)()) {
    after(patience(), &Session::close);
    socket_.async_write_some(asio::buffer(output_) + done,
                             while_open([this, done, then](error_code error, std::size_t count) {
                               if (error) return close();
                               return done + count < output_.size() ? write_from(done + count, then) : (this->*then)();
                             }));
  }

  /// To close a socket with unread input would reset it, and the client could lose the reply that tells it what was
  /// wrong. So what it still sends is discarded for a moment.
  void end_exchange() {
    output_ = std::string();
    exchange_->awaits_route = false;
    if (exchange_->keep_open) return await_request();
    if (exchange_->parser.is_done() && input_.size() == 0) return close();
    error_code ignored;
    socket_.shutdown(tcp::socket::shutdown_send, ignored);
    after(std::min(short_stay, patience()), &Session::close);
    discard({});
  }

  void discard(error_code ending) {
    input_.clear();
    return ending ? close() : read(&Session::discard);
  }

  Listener& listener_;
  tcp::socket socket_;
  bool beyond_limit_;
  asio::steady_timer timer_{listener_.io};
  boost::beast::flat_buffer input_;
  std::string output_;
  std::unique_ptr<Exchange> exchange_;
  bool watching_ = false;
};

HttpServer::Listener::Listener(ServerOptions given) : options(std::move(given)) {
  try {
    const tcp::endpoint address =
        *tcp::resolver(io).resolve(options.host, std::to_string(options.port), tcp::resolver::passive).begin();
    acceptor.open(address.protocol());
    acceptor.set_option(tcp::acceptor::reuse_address(true));
    acceptor.bind(address);
    acceptor.listen(std::numeric_limits<int>::max());  // The kernel cuts it to net.core.somaxconn.
    port = acceptor.local_endpoint().port();
  } catch (const boost::system::system_error& error) {
    const bool is_the_ports = error.code() == asio::error::address_in_use || error.code() == asio::error::access_denied;
    throw InputError(fmt::format("cannot listen on {} port {}: {}", options.host, options.port,
                                 is_the_ports ? error.code().message() : "that is no address of this machine"));
  }
}

void HttpServer::Listener::accept() {
  if (accepting_ || !acceptor.is_open() || std::ssize(sessions) >= options.max_connections + spare_connections) return;
  accepting_ = true;
  acceptor.async_accept([this](error_code error, tcp::socket socket) {
    accepting_ = false;
    if (!acceptor.is_open()) return;
    if (error) {  // One connection failed, or descriptors ran short.
      pause_.expires_after(std::chrono::milliseconds(1));
      return pause_.async_wait([this](error_code /*cancelled*/) { accept(); });
    }
    // A token's event must leave at once, and not wait until the one before is acknowledged.
    socket.set_option(tcp::no_delay(true), error);
    socket.non_blocking(true, error);
    const bool beyond_limit = within_limit >= options.max_connections;
    within_limit += beyond_limit ? 0 : 1;
    (*sessions.insert(std::make_shared<Session>(*this, std::move(socket), beyond_limit)).first)->await_request();
    accept();
  });
}

void HttpServer::Listener::forget(const std::shared_ptr<Session>& session) {
  if (sessions.erase(session) > 0 && !session->beyond_limit()) --within_limit;
  if (sessions.empty() && drained) std::exchange(drained, {})();
  accept();
}

void HttpServer::Listener::await_signal() {
  signals.async_wait([this](error_code error, int /*signal*/) {
    if (error) return;
    on_signal();
    await_signal();
  });
}

HttpServer::HttpServer(const ServerOptions& options) : listener_(std::make_unique<Listener>(options)) {}
HttpServer::~HttpServer() { close(); }  // NOLINT(bugprone-exception-escape): only if a thread cannot be joined.
int HttpServer::port() const { return listener_->port; }

void HttpServer::on_signal(std::function<void()> action) {
  listener_->on_signal = std::move(action);
  listener_->signals.add(SIGTERM);
  listener_->signals.add(SIGINT);
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) listener_->signals.add(SIGHUP);  // nohup has it ignored.
}

void HttpServer::start(std::vector<Route> routes) {
  listener_->routes = std::move(routes);
  listener_->accept();
  listener_->await_signal();  // It also keeps the thread from running out of work.
  listener_->thread = std::thread([this] { listener_->io.run(); });
}

void HttpServer::drain(std::function<void()> drained) {
  asio::post(listener_->io, [&listener = *listener_, drained = std::move(drained)] {
    listener.acceptor.close();
    if (listener.sessions.empty()) return drained();
    listener.drained = drained;
    std::ranges::for_each(listener.sessions, &Session::end_if_idle);
  });
}

void HttpServer::close() {
  Listener& listener = *listener_;
  if (!listener.thread.joinable()) return;
  listener.io.stop();
  listener.thread.join();
  listener.readers.join();
  listener.writers.join();
  listener.drained = {};
  listener.acceptor.close();
  while (!listener.sessions.empty()) {
    std::shared_ptr(*listener.sessions.begin())->close();
  }
  listener.io.restart();
  listener.io.poll();  // Their handlers still hold them, and with them what their replies refer to.
}

std::int64_t make_room_for_connections() {
  constexpr std::int64_t other_files = 64;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised{.rlim_cur = limit.rlim_max, .rlim_max = limit.rlim_max};
  if (setrlimit(RLIMIT_NOFILE, &raised) == 0) limit = raised;
  const auto files = static_cast<std::int64_t>(std::min<rlim_t>(limit.rlim_cur, std::numeric_limits<int>::max()));
  return std::max<std::int64_t>(1, files - other_files - spare_connections);
}

}  // namespace serve::detail
