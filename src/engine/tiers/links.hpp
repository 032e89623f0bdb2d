#pragma once
// When copies between tiers begin and end, and the record of them.
//
// On `sim` a link carries one copy at a time, in the order in which they were asked for. A real back end moves the
// bytes within a step, so there, and in its replay, a copy has ended as soon as the clock has moved.

#include <map>

#include <serve/core/moment.hpp>

#include "src/engine/config.hpp"

namespace serve::detail {

class Links {
 public:
  Links(const EngineConfig& config, const Moment& moment, bool is_modelled)
      : config_(config), moment_(moment), is_modelled_(is_modelled) {}

  /// A copy of pages and saved states, at the sizes of the lower of the two tiers.
  Transfer transfer(Transfer::Purpose purpose, Tier from, Tier to, Tokens tokens, std::int64_t states) const;
  /// On idle links, and without recoding.
  Duration time_of(Tier from, Tier to, Bytes bytes) const;
  Duration backlog(Route route) const { return std::max(free_[link_of(route)] - moment_.now, Duration{}); }
  /// Starts a copy, whose source or target is not to be had before `earliest`. Returns its end.
  Time carry(Transfer transfer, Time earliest);

  /// The pool counts so many bytes as free, though a copy reads them until then.
  void drain(Bytes bytes, Time until);
  /// When all of the pool that has been given out again can be written, if `free` bytes have not been.
  Time drained(Bytes free);
  /// By how much a step of `compute` is drawn out, if it has to wait until `writable`, and its layers' keys and values
  /// arrive evenly until `loaded`.
  Duration stall(Duration compute, Time writable, Time loaded) const;

  /// Whether only a step can end the copies that have been asked for since begin_plan().
  bool needs_step() const { return !is_modelled_ && has_started_; }
  void begin_plan() { has_started_ = false; }
  bool is_modelled() const { return is_modelled_; }
  TierTraffic& traffic() { return traffic_; }
  /// What has been started since the last call.
  void hand_record_to(StepReport& report);

 private:
  /// The disk's reads and writes take turns.
  static Route link_of(Route route) { return route == Route::disk_to_host ? Route::host_to_disk : route; }
  Duration busy_time(Route route, Bytes bytes) const;
  Duration latency(Tier from, Tier to) const;
  Duration recoding_time(const Transfer& transfer) const;
  void record(const Transfer& transfer);

  const EngineConfig& config_;
  const Moment& moment_;
  bool is_modelled_;
  bool has_started_ = false;
  ByRoute<Time> free_;
  std::multimap<Time, Bytes> draining_;
  Bytes draining_bytes_ = 0;
  std::vector<Transfer> record_;
  TierTraffic traffic_;
};

}  // namespace serve::detail
