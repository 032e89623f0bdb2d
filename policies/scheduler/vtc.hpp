#pragma once
#include <algorithm>
#include <optional>
#include <string>

#include <serve/core/error.hpp>
#include <serve/policy/blocks/tenant_queues.hpp>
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
    return queues_.least_served_first(std::min(step.seats_left(), step.tokens_left()),
                                      [&](const Request& request) { return admission_cost(request); });
  }

  // A tenant that comes back starts level with the least served of those waiting: idling earns no credit.
  void on(const Arrived& event) {
    const std::string& tenant = event.request.tenant;
    if (!queues_.has_backlog(tenant)) {
      const std::optional<double> least = queues_.least_counter();
      const double level = least ? *least : queues_.counter(last_to_leave_);
      queues_.counter(tenant) = std::max(queues_.counter(tenant), level);
    }
    queues_.join(event.request);
  }
  void on(const Admitted& event) {
    queues_.counter(event.request.tenant) += admission_cost(event.request);
    leave(event.request);
  }
  void on(const Advanced& event) {
    queues_.counter(event.request.tenant) += output_price_ * event.generated / weight(event.request);
  }
  void on(const Preempted& event) { queues_.join(event.request); }
  void on(const Finished& event) { leave(event.request); }

 private:
  static double weight(const Request& request) {
    const double given = request.attributes.number("weight", 1);
    if (given <= 0) throw InputError("request " + std::to_string(number(request.id)) + ": its weight must be above 0");
    return given;
  }

  double admission_cost(const Request& request) const {
    return request.preemptions > 0 ? 0 : input_price_ * request.prompt_length / weight(request);
  }

  void leave(const Request& request) {
    if (queues_.leave(request)) last_to_leave_ = request.tenant;
  }

  double input_price_ = 1;
  double output_price_ = 2;
  TenantQueues queues_;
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
