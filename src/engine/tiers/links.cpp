#include "src/engine/tiers/links.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

namespace serve::detail {
namespace {

bool takes(Route route, Tier from, Tier to) {
  switch (route) {
    case Route::device_to_host:
      return from == Tier::device;
    case Route::host_to_device:
      return to == Tier::device;
    case Route::host_to_disk:
      return to == Tier::disk;
    default:
      return from == Tier::disk;
  }
}

}  // namespace

Transfer Links::transfer(Transfer::Purpose purpose, Tier from, Tier to, Tokens tokens, std::int64_t states) const {
  const TierSizes& sizes = config_.info.tiers[std::max(from, to)];
  return {.purpose = purpose,
          .from = from,
          .to = to,
          .tokens = tokens,
          .states = states,
          .bytes = tokens / config_.info.block_size * sizes.page + states * sizes.saved_state};
}

Duration Links::busy_time(Route route, Bytes bytes) const {
  const LinkRates& rates = config_.links;
  const double rate = route == Route::host_to_disk   ? rates.disk_write
                      : route == Route::disk_to_host ? rates.disk_read
                                                     : rates.host * config_.info.parallelism.gpus;
  return Duration(static_cast<double>(bytes) / rate);
}

Duration Links::latency(Tier from, Tier to) const {
  return Duration((std::min(from, to) == Tier::device ? config_.links.host_latency : 0) +
                  (std::max(from, to) == Tier::disk ? config_.links.disk_latency : 0));
}

Duration Links::time_of(Tier from, Tier to, Bytes bytes) const {
  if (from == to) return {};
  Duration slowest{};
  for (const Route route : all_routes) {
    if (takes(route, from, to)) slowest = std::max(slowest, busy_time(route, bytes));
  }
  return slowest + latency(from, to);
}

Duration Links::recoding_time(const Transfer& transfer) const {
  const Recoding& from = config_.recoding[transfer.from];
  const Recoding& to = config_.recoding[transfer.to];
  return (from.decode_token + to.encode_token) * transfer.tokens +
         (from.decode_state + to.encode_state) * transfer.states;
}

/// A copy that has to wait for its source keeps its turn on the link, and holds up no other for longer than that.
Time Links::carry(Transfer transfer, Time earliest) {
  has_started_ = true;
  transfer.start = transfer.end = moment_.now;
  for (const Route route : all_routes) {
    if (!takes(route, transfer.from, transfer.to)) continue;
    traffic_.bytes[route] += transfer.bytes;
    if (!is_modelled_) continue;
    const Duration busy = busy_time(route, transfer.bytes) + recoding_time(transfer);
    Time& free = free_[link_of(route)];
    const Time turn = std::max(free, moment_.now);
    free = turn + busy;
    traffic_.busy[route] += busy;
    if (const Time start = std::max(turn, earliest); start + busy > transfer.end) {
      std::tie(transfer.start, transfer.end) = std::pair{start, start + busy};
    }
  }
  record(transfer);
  if (is_modelled_) return transfer.end + latency(transfer.from, transfer.to);
  return at_second(std::nextafter(seconds(moment_.now), INFINITY));
}

/// A path is copied node by node, and shown as one copy.
void Links::record(const Transfer& transfer) {
  const auto errand = [](const Transfer& one) { return std::tie(one.purpose, one.from, one.to, one.request); };
  const auto latest = std::find_if(record_.rbegin(), record_.rend(), [&](const Transfer& earlier) {
    return earlier.to == transfer.to || earlier.request != transfer.request;
  });
  if (latest == record_.rend() || errand(*latest) != errand(transfer) || latest->end < transfer.start) {
    return record_.push_back(transfer);
  }
  latest->tokens += transfer.tokens;
  latest->states += transfer.states;
  latest->bytes += transfer.bytes;
  latest->end = std::max(latest->end, transfer.end);
}

void Links::drain(Bytes bytes, Time until) {
  if (!is_modelled_ || until <= moment_.now) return;
  draining_.emplace(until, bytes);
  draining_bytes_ += bytes;
}

/// What drains first is given out first.
Time Links::drained(Bytes free) {
  Time writable = moment_.now;
  while (!draining_.empty() && (draining_bytes_ > free || draining_.begin()->first <= moment_.now)) {
    writable = std::max(writable, draining_.begin()->first);
    draining_bytes_ -= draining_.extract(draining_.begin()).mapped();
  }
  return writable;
}

Duration Links::stall(Duration compute, Time writable, Time loaded) const {
  if (!is_modelled_) return {};
  const Duration loading = std::max(loaded - moment_.now, Duration{});
  const auto layers = static_cast<double>(config_.model.shape.layers.size());
  return std::max({writable - moment_.now, loading / layers, loading - compute * (layers - 1) / layers});
}

void Links::hand_record_to(StepReport& report) {
  for (Transfer& transfer : record_) {
    if (!is_modelled_) transfer.end = report.end();
  }
  std::swap(report.copies, record_);
  record_.clear();
  report.traffic = std::exchange(traffic_, {});
}

}  // namespace serve::detail
