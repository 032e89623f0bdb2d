#pragma once

#include <array>
#include <span>
#include <string_view>

#include "tools/server/bell.hpp"

namespace serve::detail {

/// One client's socket, used by one thread. Every wait for the client is bounded, and so is what it may send.
class Connection {
 public:
  /// Takes over a non-blocking socket. Once `cut` rings, nothing waits for the client any more.
  Connection(int socket, Duration timeout, const Bell& cut);
  ~Connection();
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  /// False if the client stays idle for the timeout, or until `closing` rings. Otherwise its request has that long
  /// again to arrive.
  bool await_request(const Bell& closing);
  /// How much more may be read. After that the input seems to end.
  void allow(Bytes bytes) { allowance_ = bytes; }

  /// The number of bytes read: 0 at the end of the input, and -1 if the client is too slow or gone.
  std::int64_t read(std::span<char> bytes);
  /// All of it, or false.
  bool write(std::string_view bytes);
  /// False if the client hangs up first.
  bool await(const Bell& bell) const;

  /// Ends the reply, and discards what the client still sends for a moment. To close a socket with unread input would
  /// reset it, and the client could lose the reply that tells it what was wrong.
  void linger();

 private:
  std::int64_t refill();
  bool wait_until(short event, Deadline deadline) const;

  int socket_;
  Duration timeout_;
  const Bell* cut_;
  Deadline read_by_;
  Bytes allowance_ = 0;
  std::array<char, 4096> buffer_{};
  std::span<const char> unread_;  ///< Within `buffer_`. It may hold the start of the next request.
};

}  // namespace serve::detail
