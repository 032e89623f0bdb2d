#pragma once
#include <map>
#include <string>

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
  Requests queue(Step& step) const {
    std::map<std::pair<double, std::int64_t>, Backlog::const_iterator> heads;  // By counter, and then by arrival.
    for (const auto& [tenant, backlog] : backlogs_) {
      heads.emplace(std::pair{counters_.at(tenant), backlog.begin()->first}, backlog.begin());
    }
    Requests queue;
    for (auto seats = std::min(step.seats_left(), step.tokens_left()); seats > 0 && !heads.empty(); --seats) {
      auto head = heads.extract(heads.begin());
      const Request& request = *head.mapped()->second;
      queue.push_back(request);
      if (++head.mapped() == backlogs_.at(request.tenant).end()) continue;
      head.key() = {head.key().first + admission_cost(request), head.mapped()->first};
      heads.insert(std::move(head));
    }
    return queue;
  }

  // A tenant that comes back starts level with the least served of those waiting: idling earns no credit.
  void on(const Arrived& event) {
    double& counter = counters_[event.request.tenant];
    if (!backlogs_.contains(event.request.tenant)) counter = std::max(counter, level());
    join(event.request);
  }
  void on(const Admitted& event) {
    counters_[event.request.tenant] += admission_cost(event.request);
    leave(event.request);
  }
  void on(const Advanced& event) {
    counters_[event.request.tenant] += output_price_ * event.generated / weight(event.request);
  }
  void on(const Preempted& event) { join(event.request); }
  void on(const Finished& event) { leave(event.request); }

 private:
  using Backlog = std::map<std::int64_t, const Request*>;  ///< By arrival.

  static double weight(const Request& request) {
    const double given = request.attributes.number("weight", 1);
    if (given <= 0) throw InputError("request " + std::to_string(number(request.id)) + ": its weight must be above 0");
    return given;
  }

  double admission_cost(const Request& request) const {
    return request.preemptions > 0 ? 0 : input_price_ * request.prompt_length / weight(request);
  }

  /// The lowest counter among the tenants that wait; with none, that of the last to leave.
  double level() {
    double lowest = counters_[backlogs_.empty() ? last_to_leave_ : backlogs_.begin()->first];
    for (const auto& [tenant, backlog] : backlogs_) {
      lowest = std::min(lowest, counters_[tenant]);
    }
    return lowest;
  }

  void join(const Request& request) { backlogs_[request.tenant].emplace(request.arrival_rank, &request); }

  void leave(const Request& request) {
    const auto backlog = backlogs_.find(request.tenant);
    if (backlog == backlogs_.end() || backlog->second.erase(request.arrival_rank) == 0) return;
    if (backlog->second.empty()) backlogs_.erase(backlog);
    last_to_leave_ = request.tenant;
  }

  double input_price_ = 1;
  double output_price_ = 2;
  std::map<std::string, double> counters_;
  std::map<std::string, Backlog> backlogs_;  ///< None is empty.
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
