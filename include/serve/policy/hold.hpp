#pragma once
// Keeping a finished turn's memory for the next turn of its job.

#include <cstdint>

#include <serve/core/types.hpp>

namespace serve {
namespace detail {
class Holds;
}

enum class HoldEnd {
  resumed,  ///< A request was admitted that reuses it, or that is its agent's next turn.
  expired,
  released,   ///< By the policy.
  displaced,  ///< A running request could not grow, or nothing else could run.
};

/// Keeps what a request has left in the prefix cache on the device, where it counts as not available. A handle may be
/// copied, and used in any hook or event of its engine. Once the hold has ended, its methods do nothing.
class Hold {
 public:
  Hold() = default;
  Hold(detail::Holds& holds, std::int64_t id) : holds_(&holds), id_(id) {}

  /// Whether it still holds anything.
  explicit operator bool() const { return tokens() > 0; }
  /// What the next turn could reuse. With recurrent layers, it ends at a saved state.
  Tokens tokens() const;

  /// Has it expire at another time, which may be `never`.
  void extend_to(Time until) const;
  /// What it held stays cached until it is evicted.
  void release() const;
  /// Copies it to the host, and releases it. False, and still held, if there is no room there.
  bool swap_out() const;

 private:
  detail::Holds* holds_ = nullptr;
  std::int64_t id_ = 0;
};

}  // namespace serve
