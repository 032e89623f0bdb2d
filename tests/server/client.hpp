#pragma once
// An HTTP client on a bare socket, so that a test can also stall, hang up and send what no library would.

#include <string>
#include <string_view>
#include <vector>

#include "src/support/json.hpp"

namespace serve::test {

using detail::Json;

struct HttpAnswer {
  int status = 0;  ///< 0 if the server closed the connection without one.
  std::string head;
  std::string body;    ///< With the chunks joined.
  bool whole = false;  ///< It ended as its framing said that it would.

  Json json() const { return Json::parse(body); }
  /// The JSON of each server-sent event, without the closing mark. Throws if the framing is wrong.
  std::vector<Json> events() const;
};

/// The bytes of a request. `headers` are whole lines.
std::string http_post(std::string_view path, std::string_view body, std::string_view headers = "");
std::string http_get(std::string_view path, std::string_view headers = "");

class HttpClient {
 public:
  /// Connects to this machine, or throws. With `small_window`, a few KiB that it does not read stall the sender.
  explicit HttpClient(int port, bool small_window = false);
  ~HttpClient();
  HttpClient(const HttpClient&) = delete;
  HttpClient& operator=(const HttpClient&) = delete;

  /// Stops without complaint if the server has closed its side.
  void send(std::string_view bytes) const;
  /// Reads until `text` has come, and leaves it all for answer(). False if the connection ends first.
  bool await(std::string_view text);
  HttpAnswer answer();
  HttpAnswer ask(std::string_view request) {
    send(request);
    return answer();
  }

 private:
  bool receive();
  bool take(std::size_t size, std::string& into);
  bool take_through(std::string_view end, std::string& into);

  int socket_;
  std::string received_;
};

}  // namespace serve::test
