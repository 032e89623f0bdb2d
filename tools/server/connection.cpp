#include "tools/server/connection.hpp"

#include <algorithm>
#include <cerrno>

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

namespace serve::detail {

Connection::Connection(int socket, Duration timeout, const Bell& cut) : socket_(socket), timeout_(timeout), cut_(&cut) {
  // A token's event must leave at once, and not wait until the one before is acknowledged.
  const int on = 1;
  setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

Connection::~Connection() { close(socket_); }

bool Connection::await_request(const Bell& closing) {
  const pollfd readable{.fd = socket_, .events = POLLIN};
  if (unread_.empty() && wait_for_first({readable, closing.rung()}, deadline_in(timeout_)) != 0) return false;
  read_by_ = deadline_in(timeout_);
  return true;
}

std::int64_t Connection::read(std::span<char> bytes) {
  if (allowance_ == 0) return 0;
  if (unread_.empty()) {
    if (const std::int64_t count = refill(); count <= 0) return count;
  }
  const auto count = std::min<std::int64_t>({std::ssize(bytes), std::ssize(unread_), allowance_});
  std::copy_n(unread_.begin(), count, bytes.begin());
  unread_ = unread_.subspan(count);
  allowance_ -= count;
  return count;
}

bool Connection::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const std::int64_t count = send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count >= 0) {
      bytes.remove_prefix(count);
    } else if (errno != EAGAIN || !wait_until(POLLOUT, deadline_in(timeout_))) {
      return false;
    }
  }
  return true;
}

bool Connection::await(const Bell& bell) const {
  return wait_for_first({{.fd = socket_, .events = POLLRDHUP}, bell.rung()}) == 1;
}

void Connection::linger() {
  constexpr Duration moment{2};
  shutdown(socket_, SHUT_WR);
  read_by_ = deadline_in(std::min(moment, timeout_));
  while (refill() > 0) {
  }
}

std::int64_t Connection::refill() {
  while (std::chrono::steady_clock::now() < read_by_ && wait_until(POLLIN, read_by_)) {
    const std::int64_t count = recv(socket_, buffer_.data(), buffer_.size(), 0);
    unread_ = std::span(buffer_).first(std::max<std::int64_t>(count, 0));
    if (count >= 0 || errno != EAGAIN) return count;
  }
  return -1;
}

bool Connection::wait_until(short event, Deadline deadline) const {
  return wait_for_first({cut_->rung(), {.fd = socket_, .events = event}}, deadline) == 1;
}

}  // namespace serve::detail
