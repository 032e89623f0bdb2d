#pragma once
// Servers on 127.0.0.1 whose every answer a test decides.

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "src/loader/hub/download.hpp"

namespace httplib {
class Server;
}

namespace serve::test {

struct MockRequest {
  std::string method;
  std::string path;  ///< As it was sent, still percent-encoded.
  std::string authorization;
  std::size_t offset = 0;  ///< Where its Range begins.
};

struct MockReply {
  int status = 200;
  std::map<std::string, std::string> headers;
  std::string body;
  std::optional<std::size_t> cut_after;  ///< Hang up after this many bytes of the body.
  bool stalls = false;                   ///< At the cut, stay silent until the client leaves.
};

/// The part of `content` that the request asks for.
MockReply file_reply(const MockRequest& request, const std::string& content);

MockReply redirect_to(const std::string& location);

class MockServer {
 public:
  using Handler = std::function<MockReply(const MockRequest&)>;

  /// `handler` is called for one request at a time.
  explicit MockServer(Handler handler);
  ~MockServer();
  MockServer(const MockServer&) = delete;
  MockServer& operator=(const MockServer&) = delete;

  int port() const { return port_; }
  std::string url() const { return "http://127.0.0.1:" + std::to_string(port_); }

  /// The requests since the last call.
  std::vector<MockRequest> take_requests();

 private:
  std::unique_ptr<httplib::Server> server_;
  int port_ = 0;
  std::mutex mutex_;
  Handler handler_;
  std::vector<MockRequest> requests_;
  std::thread thread_;
};

/// A port that is ours and that nothing listens on, so a connection to it is refused.
class DeadPort {
 public:
  DeadPort();
  ~DeadPort();
  DeadPort(const DeadPort&) = delete;
  DeadPort& operator=(const DeadPort&) = delete;

  const std::string& url() const { return url_; }

 private:
  int socket_;
  std::string url_;
};

inline constexpr detail::Patience short_patience{.attempts = 3, .first_pause = std::chrono::milliseconds(1)};

/// Bytes with no repeating pattern, so that a part in the wrong place changes the whole.
std::string noise(std::size_t size, std::uint64_t seed = 0);

/// The bytes of a file, exactly.
std::string content_of(const std::filesystem::path& path);

/// The message of the `Kind` that `action` throws; empty if it throws nothing.
template <class Kind>
std::string message_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Kind& error) {
    return error.what();
  }
  return "";
}

}  // namespace serve::test
