// The methods of Requests that are not templates. Some walk the request table's index, which no public header shows.

#include <algorithm>
#include <functional>

#include <serve/core/error.hpp>
#include <serve/policy/requests.hpp>

#include "src/engine/request_table.hpp"

namespace serve {

const Request& Requests::front() const {
  const Iterator first = begin();
  if (first == end()) throw PolicyError("front() was called where there is no request");
  return *first;
}

const Request& Requests::back() const {
  const Request* last = index_ != nullptr ? index_->last(newest_stamp_).request : nullptr;
  while (!stays_.empty() && !stays_.back().lasts()) {
    stays_.pop_back();
  }
  if (!stays_.empty()) last = stays_.back().request;
  if (last == nullptr) throw PolicyError("back() was called where there is no request");
  return *last;
}

void Requests::push_back(const Request& request) {
  if (index_ != nullptr) *this = where([](const Request&) { return true; });
  stays_.push_back({&request, request.handle.stamp});
}

Requests Requests::sorted(std::vector<detail::Ticket> tickets) {
  if (!std::is_sorted(tickets.begin(), tickets.end())) std::sort(tickets.begin(), tickets.end());
  Requests requests;
  requests.stays_.reserve(tickets.size());
  for (const detail::Ticket& ticket : tickets) {
    requests.stays_.push_back({ticket.request, ticket.stamp});
  }
  return requests;
}

void Requests::advance_in_index(Iterator& iterator) const {
  iterator.ticket_ = index_->after(iterator.ticket_, newest_stamp_);
}

}  // namespace serve
