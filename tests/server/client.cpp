#include "tests/server/client.hpp"

#include <array>
#include <cerrno>
#include <system_error>

#include <fmt/format.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <serve/core/error.hpp>

namespace serve::test {

std::vector<Json> HttpAnswer::events() const {
  constexpr std::string_view opening = "data: ";
  std::vector<Json> events;
  for (std::string_view rest = body; !rest.empty() && rest != "data: [DONE]\n\n";) {
    const std::size_t end = rest.find("\n\n");
    if (!rest.starts_with(opening) || end == std::string_view::npos) throw Error("not an event: " + std::string(rest));
    events.push_back(Json::parse(rest.substr(opening.size(), end - opening.size())));
    rest.remove_prefix(end + 2);
  }
  return events;
}

std::string http_post(std::string_view path, std::string_view body, std::string_view headers) {
  return fmt::format("POST {} HTTP/1.1\r\nHost: test\r\n{}Content-Length: {}\r\n\r\n{}", path, headers, body.size(),
                     body);
}

std::string http_get(std::string_view path, std::string_view headers) {
  return fmt::format("GET {} HTTP/1.1\r\nHost: test\r\n{}\r\n", path, headers);
}

HttpClient::HttpClient(int port, bool small_window) : socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  const timeval patience{.tv_sec = 120};  // A server that hangs fails the test.
  setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  if (const int window = 1024; small_window) setsockopt(socket_, SOL_SOCKET, SO_RCVBUF, &window, sizeof window);
  const sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  if (connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    const int cause = errno;
    close(socket_);
    throw std::system_error(cause, std::generic_category(), "cannot connect");
  }
}

HttpClient::~HttpClient() { close(socket_); }

void HttpClient::send(std::string_view bytes) const {
  for (ssize_t sent = 0; !bytes.empty() && (sent = ::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL)) > 0;) {
    bytes.remove_prefix(sent);
  }
}

bool HttpClient::await(std::string_view text) {
  while (received_.find(text) == std::string::npos) {
    if (!receive()) return false;
  }
  return true;
}

HttpAnswer HttpClient::answer() {
  HttpAnswer answer;
  if (!take_through("\r\n\r\n", answer.head)) return answer;
  answer.status = std::stoi(answer.head.substr(answer.head.find(' ')));
  constexpr std::string_view length = "Content-Length: ";
  if (const std::size_t at = answer.head.find(length); at != std::string::npos) {
    answer.whole = take(std::stoul(answer.head.substr(at + length.size())), answer.body);
    return answer;
  }
  for (std::string line; !answer.whole && take_through("\r\n", line); line.clear()) {
    const std::size_t size = std::stoul(line, nullptr, 16);
    if (!take(size, answer.body) || !take(2, line)) break;
    answer.whole = size == 0;
  }
  return answer;
}

bool HttpClient::receive() {
  std::array<char, 1 << 14> buffer{};
  const ssize_t count = recv(socket_, buffer.data(), buffer.size(), 0);
  if (count < 0 && errno == EAGAIN) throw Error("the server does not answer");
  if (count > 0) received_.append(buffer.data(), count);
  return count > 0;
}

bool HttpClient::take(std::size_t size, std::string& into) {
  while (received_.size() < size) {
    if (!receive()) return false;
  }
  into += received_.substr(0, size);
  received_.erase(0, size);
  return true;
}

bool HttpClient::take_through(std::string_view end, std::string& into) {
  return await(end) && take(received_.find(end) + end.size(), into);
}

}  // namespace serve::test
