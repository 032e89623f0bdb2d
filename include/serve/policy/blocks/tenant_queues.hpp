#pragma once
// A queue for each tenant, and a counter of the service that it has had: what a fair scheduler keeps. A step costs no
// more for there being many tenants.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include <serve/policy/requests.hpp>

namespace serve {

class TenantQueues {
 public:
  void join(const Request& request) { changing(request.tenant).backlog.emplace(request.arrival_rank, &request); }
  /// False if it was not queued.
  bool leave(const Request& request) { return changing(request.tenant).backlog.erase(request.arrival_rank) > 0; }
  bool has_backlog(const std::string& tenant) { return !tenants_[tenant].backlog.empty(); }

  /// It starts at 0. Change it before the next call.
  double& counter(const std::string& tenant) { return changing(tenant).counter; }
  /// Among the tenants that have requests queued, if any has.
  std::optional<double> least_counter() {
    return ranking().empty() ? std::nullopt : std::optional(ranking_.begin()->first.first);
  }

  /// The first `count` to be admitted, if each is the oldest request of the tenant whose counter is least, and adds
  /// `cost(request)` to that.
  Requests least_served_first(std::int64_t count, const auto& cost) {
    std::map<Rank, Backlog::const_iterator> heads;  // Of the tenants that have come into play.
    auto next_tenant = ranking().begin();
    Requests queue;
    for (; count > 0; --count) {
      if (next_tenant != ranking_.end()) {
        heads.emplace(next_tenant->first, next_tenant->second->backlog.begin());
        ++next_tenant;
      }
      if (heads.empty()) break;
      auto head = heads.extract(heads.begin());
      const Request& request = *head.mapped()->second;
      queue.push_back(request);
      if (++head.mapped() == tenants_.at(request.tenant).backlog.end()) continue;
      head.key() = {head.key().first + cost(request), head.mapped()->first};
      heads.insert(std::move(head));
    }
    return queue;
  }

 private:
  using Backlog = std::map<std::int64_t, const Request*>;  ///< By arrival.
  using Rank = std::pair<double, std::int64_t>;            ///< A counter, and the arrival of the oldest request.

  struct Tenant {
    double counter = 0;
    Backlog backlog;
    std::optional<Rank> rank;  ///< Under which it stands in the ranking.
    bool changed = false;
  };

  Tenant& changing(const std::string& name) {
    Tenant& tenant = tenants_[name];
    if (!std::exchange(tenant.changed, true)) changed_.push_back(&tenant);
    return tenant;
  }

  /// The tenants that have requests waiting, least served first.
  const std::map<Rank, const Tenant*>& ranking() {
    for (Tenant* tenant : std::exchange(changed_, {})) {
      tenant->changed = false;
      if (const auto old = std::exchange(tenant->rank, std::nullopt)) ranking_.erase(*old);
      if (tenant->backlog.empty()) continue;
      ranking_.emplace(tenant->rank.emplace(tenant->counter, tenant->backlog.begin()->first), tenant);
    }
    return ranking_;
  }

  std::unordered_map<std::string, Tenant> tenants_;
  std::map<Rank, const Tenant*> ranking_;
  std::vector<Tenant*> changed_;  ///< Since the ranking was last brought up to date.
};

}  // namespace serve
