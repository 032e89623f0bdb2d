#pragma once
// A walk over requests that is safe while the scheduler grants, preempts and rejects.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <functional>
#include <iterator>
#include <limits>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include <serve/core/request.hpp>

namespace serve {
namespace detail {

class WaitingIndex;

/// A sort key with its type erased.
using Rank = std::array<double, 3>;

template <class Value>
double rank_part(const Value& value) {
  if constexpr (requires { seconds(value); }) {
    return rank_part(seconds(value));
  } else {
    static_assert(std::is_arithmetic_v<Value> || std::is_enum_v<Value> || std::is_same_v<Value, OutputLimit>,
                  "A sort key is a number, an id, a Time or a Duration, or a pair or tuple of up to three of them.");
    const auto part = static_cast<double>(value);
    return std::isnan(part) ? std::numeric_limits<double>::infinity() : part;  // NaN goes last.
  }
}

template <class Key>
Rank rank_of(const Key& key) {
  if constexpr (requires { typename std::tuple_size<Key>::value_type; }) {
    return std::apply([](const auto&... part) { return Rank{rank_part(part)...}; }, key);
  } else {
    return {rank_part(key)};
  }
}

/// The bytes of a sort key's pointer or captures. Two keys of one type are the same key if these are equal.
template <class Key>
std::string bytes_of_key(Key key) {
  if constexpr (std::is_empty_v<Key>) return {};
#if __has_builtin(__builtin_clear_padding)
  __builtin_clear_padding(&key);
#endif
  return {reinterpret_cast<const char*>(&key), sizeof(Key)};
}

/// A request in one stay: it is void once the request has changed its stage.
struct Ticket {
  Rank rank{};
  std::int64_t arrival_rank = 0;
  const Request* request = nullptr;
  std::uint64_t stamp = 0;

  static Ticket of(const Request& request, Rank rank = {}) {
    return {rank, request.arrival_rank, &request, request.handle.stamp};
  }
  bool valid() const { return request->handle.stamp == stamp; }
  bool operator<(const Ticket& other) const {
    return std::tie(rank, arrival_rank, stamp) < std::tie(other.rank, other.arrival_rank, other.stamp);
  }
};

}  // namespace detail

/// The requests that were waiting, or running, when it was made, less those that have left since. A scheduler may
/// keep one from step to step.
class Requests {
 public:
  class Iterator {
   public:
    using value_type = Request;
    using difference_type = std::ptrdiff_t;

    const Request& operator*() const { return *ticket_.request; }
    const Request* operator->() const { return ticket_.request; }
    Iterator& operator++() {
      owner_->advance(*this);
      return *this;
    }
    Iterator operator++(int) {
      const Iterator before = *this;
      ++*this;
      return before;
    }
    bool operator==(const Iterator& other) const { return ticket_.request == other.ticket_.request; }

   private:
    friend class Requests;

    const Requests* owner_ = nullptr;
    std::size_t next_ = 0;
    detail::Ticket ticket_;
  };

  Iterator begin() const {
    Iterator first;
    first.owner_ = this;
    return ++first;
  }
  Iterator end() const { return {}; }

  bool empty() const { return begin() == end(); }
  /// These two throw PolicyError if there is no request.
  const Request& front() const;
  const Request& back() const;

  /// The same requests by rising `key`, and by arrival among equals. It asks `key` about each in turn and sorts them
  /// all; for a long queue and a key that does not change, Step::waiting_by is far cheaper.
  template <class Key>
  Requests sorted_by(const Key& key) const {
    std::vector<detail::Ticket> tickets;
    for (const Request& request : *this) {
      tickets.push_back(detail::Ticket::of(request, detail::rank_of(std::invoke(key, request))));
    }
    return sorted(std::move(tickets));
  }

  /// Those for which `keep` is true now.
  template <class Predicate>
  Requests where(const Predicate& keep) const {
    Requests kept;
    for (const Request& request : *this) {
      if (std::invoke(keep, request)) kept.push_back(request);
    }
    return kept;
  }

  /// Adds a request to a walk of your own making.
  void push_back(const Request& request);

  Requests() = default;
  /// For the engine: a walk over the part of `index` that was enqueued up to `newest_stamp`.
  Requests(std::shared_ptr<detail::WaitingIndex> index, std::uint64_t newest_stamp)
      : index_(std::move(index)), newest_stamp_(newest_stamp) {}
  /// For the engine: a walk over `requests` as they are now.
  template <class Pointer>
  explicit Requests(const std::vector<Pointer>& requests) {
    stays_.reserve(requests.size());
    for (const Request* request : requests) {
      stays_.push_back({request, request->handle.stamp});
    }
  }

 private:
  struct Stay {
    const Request* request;
    std::uint64_t stamp;

    bool lasts() const { return request->handle.stamp == stamp; }
  };

  static Requests sorted(std::vector<detail::Ticket> tickets);
  void advance_in_index(Iterator& iterator) const;

  void advance(Iterator& iterator) const {
    if (index_ != nullptr) return advance_in_index(iterator);
    // A thousand requests outgrow a core's own cache.
    if (const std::size_t ahead = iterator.next_ + 8; ahead < stays_.size()) {
      __builtin_prefetch(&stays_[ahead].request->arrival);
      __builtin_prefetch(&stays_[ahead].request->handle);
    }
    while (iterator.next_ < stays_.size() && !stays_[iterator.next_].lasts()) {
      ++iterator.next_;
    }
    iterator.ticket_.request = iterator.next_ < stays_.size() ? stays_[iterator.next_++].request : nullptr;
  }

  // Either a list, or a window on an index that is too long to copy.
  mutable std::vector<Stay> stays_;  ///< back() drops those at its end that have left.
  std::shared_ptr<detail::WaitingIndex> index_;
  std::uint64_t newest_stamp_ = 0;
};

}  // namespace serve
