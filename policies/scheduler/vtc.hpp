#pragma once
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include <serve/core/error.hpp>
#include <serve/policy/greedy.hpp>

namespace serve {
namespace order {

/// The oldest request of the tenant that has had the least service. A request's attribute `weight` divides its cost.
class LeastServed {
 public:
  using Events = Listen<Arrived, Admitted, Preempted, Advanced, Finished>;

  void declare(Parameters& p) {
    p.add("input-price", input_price_, "service charged for a prompt token, at admission").at_least(0);
    p.add("output-price", output_price_, "service charged for a generated token").at_least(0);
  }

  /// Each admission raises its tenant's counter, so the order is played out ahead, as far as a step can reach.
  Requests queue(Step& step) {
    std::map<Rank, Backlog::const_iterator> heads;  // Of the tenants that have come into play.
    auto next_tenant = ranking().begin();
    Requests queue;
    for (auto seats = std::min(step.seats_left(), step.tokens_left()); seats > 0; --seats) {
      if (next_tenant != ranking_.end()) {
        heads.emplace(next_tenant->first, next_tenant->second->backlog.begin());
        ++next_tenant;
      }
      if (heads.empty()) break;
      auto head = heads.extract(heads.begin());
      const Request& request = *head.mapped()->second;
      queue.push_back(request);
      if (++head.mapped() == tenants_.at(request.tenant).backlog.end()) continue;
      head.key() = {head.key().first + admission_cost(request), head.mapped()->first};
      heads.insert(std::move(head));
    }
    return queue;
  }

  // A tenant that comes back starts level with the least served of those waiting: idling earns no credit.
  void on(const Arrived& event) {
    const double level = ranking().empty() ? tenants_[last_to_leave_].counter : ranking_.begin()->first.first;
    Tenant& tenant = changing(event.request);
    if (tenant.backlog.empty()) tenant.counter = std::max(tenant.counter, level);
    join(event.request);
  }
  void on(const Admitted& event) {
    changing(event.request).counter += admission_cost(event.request);
    leave(event.request);
  }
  void on(const Advanced& event) {
    changing(event.request).counter += output_price_ * event.generated / weight(event.request);
  }
  void on(const Preempted& event) { join(event.request); }
  void on(const Finished& event) { leave(event.request); }

 private:
  using Backlog = std::map<std::int64_t, const Request*>;  ///< By arrival.
  using Rank = std::pair<double, std::int64_t>;            ///< A counter, and the arrival of the oldest request.

  struct Tenant {
    double counter = 0;
    Backlog backlog;
    std::optional<Rank> rank;  ///< Under which it stands in the ranking.
    bool changed = false;
  };

  static double weight(const Request& request) {
    const double given = request.attributes.number("weight", 1);
    if (given <= 0) throw InputError("request " + std::to_string(number(request.id)) + ": its weight must be above 0");
    return given;
  }

  double admission_cost(const Request& request) const {
    return request.preemptions > 0 ? 0 : input_price_ * request.prompt_length / weight(request);
  }

  Tenant& changing(const Request& request) {
    Tenant& tenant = tenants_[request.tenant];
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

  void join(const Request& request) { changing(request).backlog.emplace(request.arrival_rank, &request); }
  void leave(const Request& request) {
    if (changing(request).backlog.erase(request.arrival_rank) > 0) last_to_leave_ = request.tenant;
  }

  double input_price_ = 1;
  double output_price_ = 2;
  std::unordered_map<std::string, Tenant> tenants_;
  std::map<Rank, const Tenant*> ranking_;
  std::vector<Tenant*> changed_;  ///< Since the ranking was last brought up to date.
  std::string last_to_leave_;
};

}  // namespace order

/// The virtual token counter: equal service for tenants, counted in tokens.
/// Sheng et al., "Fairness in Serving Large Language Models", OSDI 2024. As in their LightLLM-based server, prompts run
/// whole in steps of their own, a request is admitted only if the future peak of memory fits, and nobody is preempted.
/// Unlike there, a prompt beyond the token budget is cut.
struct Vtc
    : Greedy<order::LeastServed, admission::PeakMemory, chunking::WholePrompts<First::prefills>, victim::Newest> {};

}  // namespace serve
