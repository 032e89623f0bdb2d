#include "tools/server/acceptor.hpp"

#include <algorithm>
#include <cerrno>
#include <limits>
#include <system_error>

#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

namespace serve::detail {

Acceptor::Acceptor(int listener, std::int64_t max_connections, Serve serve)
    : listener_(listener),
      max_connections_(max_connections),
      serve_(std::move(serve)),
      thread_([this] { accept_all(); }) {}

Acceptor::~Acceptor() {
  stop_listening();
  thread_.join();
}

void Acceptor::stop_listening() { shutdown(listener_, SHUT_RDWR); }

void Acceptor::accept_all() {
  while (true) {
    const int socket = accept4(listener_, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (socket >= 0) {
      start(socket);
      thin_to(max_connections_ + spare_connections - 1);
    } else if (errno == EINVAL) {
      break;  // It has been shut down.
    } else {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));  // One connection failed, or descriptors ran short.
    }
  }
  thin_to(0);
  drained_.ring();
}

void Acceptor::start(int socket) {
  const std::lock_guard lock(mutex_);
  const bool beyond_limit = within_limit_ >= max_connections_;
  const auto place = open_.emplace(open_.end());
  try {
    *place = std::thread([this, socket, beyond_limit, place] {
      serve_(socket, beyond_limit);
      const std::lock_guard ending(mutex_);
      within_limit_ -= beyond_limit ? 0 : 1;
      ended_.splice(ended_.end(), open_, place);
      one_ended_.notify_one();
    });
    within_limit_ += beyond_limit ? 0 : 1;
  } catch (const std::system_error&) {  // The system allows no more threads.
    open_.erase(place);
    close(socket);
  }
}

void Acceptor::thin_to(std::int64_t count) {
  std::list<std::thread> ended;
  {
    std::unique_lock lock(mutex_);
    one_ended_.wait(lock, [&] { return std::ssize(open_) <= count; });
    ended.swap(ended_);
  }
  std::ranges::for_each(ended, &std::thread::join);
}

std::int64_t make_room_for_connections() {
  constexpr std::int64_t other_files = 64;
  constexpr std::int64_t files_each = 2;  // A socket, and the bell of its request.
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised{.rlim_cur = limit.rlim_max, .rlim_max = limit.rlim_max};
  if (setrlimit(RLIMIT_NOFILE, &raised) == 0) limit = raised;
  const auto files = static_cast<std::int64_t>(std::min<rlim_t>(limit.rlim_cur, std::numeric_limits<int>::max()));
  return std::max<std::int64_t>(1, (files - other_files - Acceptor::spare_connections) / files_each);
}

}  // namespace serve::detail
