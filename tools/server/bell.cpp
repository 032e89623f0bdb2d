#include "tools/server/bell.hpp"

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <system_error>
#include <vector>

#include <sys/eventfd.h>
#include <unistd.h>

namespace serve::detail {

Bell::Bell() : descriptor_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (descriptor_ < 0) throw std::system_error(errno, std::generic_category(), "cannot make an eventfd");
}

Bell::~Bell() { close(descriptor_); }

void Bell::ring() const noexcept { eventfd_write(descriptor_, 1); }

void Bell::clear() const noexcept {
  eventfd_t rings = 0;
  eventfd_read(descriptor_, &rings);
}

int wait_for_first(std::initializer_list<pollfd> events, Deadline deadline) {
  constexpr double longest_nap = 3600;  // Seconds. It keeps an infinite time out of the conversion below.
  std::vector<pollfd> polled(events);
  while (true) {
    const double left = std::clamp(seconds(deadline - std::chrono::steady_clock::now()), 0.0, longest_nap);
    const timespec nap{.tv_sec = static_cast<time_t>(left), .tv_nsec = static_cast<long>(std::fmod(left, 1) * 1e9)};
    const int ready = ppoll(polled.data(), polled.size(), &nap, nullptr);
    if (ready > 0) {
      return static_cast<int>(std::ranges::find_if(polled, &pollfd::revents) - polled.begin());
    }
    if (ready < 0 && errno != EINTR) throw std::system_error(errno, std::generic_category(), "cannot wait");
    if (ready == 0 && left == 0) return timed_out;
  }
}

}  // namespace serve::detail
