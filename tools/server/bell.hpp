#pragma once
// Waiting for whichever comes first: another thread, a signal, a socket or a deadline.

#include <chrono>
#include <initializer_list>

#include <poll.h>

#include <serve/core/types.hpp>

namespace serve::detail {

using Deadline = std::chrono::time_point<std::chrono::steady_clock, Duration>;

inline constexpr Deadline no_deadline{forever};
inline Deadline deadline_in(Duration time) { return std::chrono::steady_clock::now() + time; }

/// A flag that can be waited for together with sockets. Once rung, it stays so until it is cleared.
class Bell {
 public:
  Bell();
  ~Bell();
  Bell(const Bell&) = delete;
  Bell& operator=(const Bell&) = delete;

  /// A signal handler may call it.
  void ring() const noexcept;
  void clear() const noexcept;
  pollfd rung() const { return {.fd = descriptor_, .events = POLLIN}; }

 private:
  int descriptor_;
};

inline constexpr int timed_out = -1;

/// The index of the first of `events` that has happened, as soon as any has; or else `timed_out`.
int wait_for_first(std::initializer_list<pollfd> events, Deadline deadline = no_deadline);

}  // namespace serve::detail
