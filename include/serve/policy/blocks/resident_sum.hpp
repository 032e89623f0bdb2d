#pragma once
// What an admission test or a victim rule works out over all running requests, kept for the rest of the step. Worked
// out afresh for each admission or preemption, it would cost the square of the batch.

#include <cstddef>
#include <cstdint>
#include <vector>

#include <serve/policy/step.hpp>

namespace serve {

/// The sum of `amount(resident)`, an amount of memory. Within a step it must change only if that running request is
/// run.
class ResidentSum {
 public:
  template <class Amount>
  Memory operator()(Step& step, const Amount& amount) {
    if (step_ != step.number()) {
      step_ = step.number();
      sum_ = {};
      for (const Request& resident : step.resident()) {
        count(resident, amount(resident));
      }
    } else {
      for (const Request* request : step.changed().subspan(changes_seen_)) {
        count(*request, request->stage == Stage::resident ? amount(*request) : Memory{});
      }
    }
    changes_seen_ = step.changed().size();
    return sum_;
  }

 private:
  struct Term {
    std::int64_t step = 0;
    Memory amount;
  };

  void count(const Request& request, Memory amount) {
    if (request.handle.record >= terms_.size()) terms_.resize(2 * request.handle.record + 1);
    Term& term = terms_[request.handle.record];
    sum_ += term.step == step_ ? amount - term.amount : amount;
    term = {step_, amount};
  }

  std::int64_t step_ = 0;
  std::size_t changes_seen_ = 0;
  Memory sum_;
  std::vector<Term> terms_;
};

/// The running request whose `key` is greatest, and the latest arrival among equals. No key may change within a step.
class LastResident {
 public:
  template <class Key>
  const Request& operator()(Step& step, const Key& key) {
    const std::uint64_t newest = step.newest_resident().handle.stamp;
    if (step_ != step.number() || newest > newest_) {
      step_ = step.number();
      newest_ = newest;
      sorted_ = step.resident().sorted_by(key);
    }
    return sorted_.back();
  }

 private:
  std::int64_t step_ = 0;
  std::uint64_t newest_ = 0;
  Requests sorted_;
};

}  // namespace serve
