#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

#include "tools/server/bell.hpp"

namespace serve::detail {

/// Gives each connection to a listening socket a thread, so that a client that stalls holds up only its own.
class Acceptor {
 public:
  /// So many connections beyond the limit still get a thread, in which to be told of it. Further ones wait in the
  /// kernel's backlog.
  static constexpr std::int64_t spare_connections = 64;

  /// It owns the socket that it is given, and must not throw.
  using Serve = std::function<void(int socket, bool beyond_limit)>;

  Acceptor(int listener, std::int64_t max_connections, Serve serve);
  /// Stops listening, and waits for every connection to end.
  ~Acceptor();
  Acceptor(const Acceptor&) = delete;
  Acceptor& operator=(const Acceptor&) = delete;

  /// New connections are refused from now on.
  void stop_listening();
  /// Rings when, after that, the last connection has ended.
  const Bell& drained() const { return drained_; }

 private:
  void accept_all();
  void start(int socket);
  /// Waits until no more than `count` connections are open, and joins the threads of those that have ended.
  void thin_to(std::int64_t count);

  int listener_;
  std::int64_t max_connections_;
  Serve serve_;
  Bell drained_;

  std::mutex mutex_;
  std::condition_variable one_ended_;
  std::list<std::thread> open_;
  std::list<std::thread> ended_;
  std::int64_t within_limit_ = 0;
  std::thread thread_;
};

/// Raises the process's limit on open files as far as it goes, and returns how many connections that has room for.
std::int64_t make_room_for_connections();

}  // namespace serve::detail
