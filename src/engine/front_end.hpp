#pragma once
// When the scheduler gets to see each request that the client sends.

#include <algorithm>
#include <cstdint>
#include <vector>

#include <serve/engine/result.hpp>

#include "src/engine/client.hpp"

namespace serve::detail {

/// A server's front end is one event loop, which interleaves the requests that it has. So those that are sent at the
/// same instant come out together, when the work on all of them is done.
class FrontEnd {
 public:
  explicit FrontEnd(const SimulatedRuntime& runtime)
      : latency_(runtime.request_latency), each_(runtime.request_intake) {}

  /// No request comes out before this; `never` if the next one waits for another to end.
  Time next_arrival(const Client& client) const {
    return burst_.empty() ? std::max(done_, client.next_send() + latency_) : done_;
  }

  /// Starts on the next requests, which makes next_arrival exact. No earlier one may still be sent.
  void take_up(Client& client) {
    if (!burst_.empty() || client.next_send() == never) return;
    const Time start = next_arrival(client);
    sent_ = client.next_send();
    while (client.next_send() == sent_) {
      burst_.push_back(client.send());
    }
    done_ = start + each_ * std::ssize(burst_);
  }

  /// Calls `arrive(index, time sent)` for each request that comes out by `horizon`.
  void deliver(Client& client, Time horizon, const auto& arrive) {
    while (next_arrival(client) <= horizon) {
      take_up(client);
      if (done_ > horizon) return;
      for (const std::int64_t index : burst_) {
        arrive(index, sent_);
      }
      burst_.clear();
    }
  }

 private:
  Duration latency_;
  Duration each_;
  std::vector<std::int64_t> burst_;
  Time sent_;
  Time done_;
};

}  // namespace serve::detail
