#pragma once
// Where cached work can be kept, and the ways between those places.

#include <array>
#include <cstdint>
#include <optional>

#include <serve/core/types.hpp>

namespace serve {

/// From the fastest down.
enum class Tier { device, host, disk };
inline constexpr std::array all_tiers{Tier::device, Tier::host, Tier::disk};
inline constexpr std::array lower_tiers{Tier::host, Tier::disk};

/// A copy between the device and the disk takes two of these at once, and leaves nothing on the host.
enum class Route { device_to_host, host_to_device, host_to_disk, disk_to_host };
inline constexpr std::array all_routes{Route::device_to_host, Route::host_to_device, Route::host_to_disk,
                                       Route::disk_to_host};

const char* name_of(Tier tier);
const char* name_of(Route route);

namespace detail {

template <class Key, class Value, std::size_t count>
struct EnumArray {
  std::array<Value, count> values{};

  Value& operator[](Key key) { return values[number(key)]; }
  const Value& operator[](Key key) const { return values[number(key)]; }
  bool operator==(const EnumArray&) const = default;

  EnumArray& operator+=(const EnumArray& other) {
    for (std::size_t i = 0; i < count; ++i) {
      values[i] += other.values[i];
    }
    return *this;
  }
};

}  // namespace detail

template <class Value>
using ByTier = detail::EnumArray<Tier, Value, all_tiers.size()>;
template <class Value>
using ByRoute = detail::EnumArray<Route, Value, all_routes.size()>;

/// What Step::preempt does with a request's work.
enum class PreemptionMode { recompute, swap };

/// What a tier holds, and at what sizes. Those of the host and the disk are for all of an engine's GPUs together.
struct TierSizes {
  Bytes capacity = 0;  ///< 0 if the engine has no such tier.
  Bytes page = 0;
  Bytes saved_state = 0;
};

/// In bytes a second. The defaults are those of PCIe 4 x16 and of one NVMe drive on it.
struct LinkRates {
  double host = 24e9;  ///< Each way at once.
  double disk_read = 6.4e9;
  double disk_write = 4e9;  ///< Reads and writes take turns.
  double host_latency = 20e-6;
  double disk_latency = 100e-6;
};

/// Pages and states on their way from one tier to another.
struct Transfer {
  enum class Purpose { offload, load, prefetch, swap_out, swap_in };

  Purpose purpose = Purpose::offload;
  Tier from = Tier::device;
  Tier to = Tier::host;
  std::optional<RequestId> request;  ///< Unset for what is being evicted.
  Tokens tokens = 0;                 ///< In its pages.
  std::int64_t states = 0;
  Bytes bytes = 0;
  Time start;
  Time end;
};

const char* name_of(Transfer::Purpose purpose);

/// What the lower tiers have done, in a step or in a run.
struct TierTraffic {
  ByRoute<Bytes> bytes;
  ByRoute<Duration> busy;  ///< Modelled on `sim`, and by the wall clock elsewhere.
  Tokens swapped_out_tokens = 0;
  std::int64_t disk_errors = 0;  ///< Pages and states that could not be written or read.

  TierTraffic& operator+=(const TierTraffic& other) {
    bytes += other.bytes;
    busy += other.busy;
    swapped_out_tokens += other.swapped_out_tokens;
    disk_errors += other.disk_errors;
    return *this;
  }
};

}  // namespace serve
