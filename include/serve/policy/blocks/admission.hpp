#pragma once
// Admission tests: whether there is memory for one more. The engine itself only asks that the first chunk fit.

#include <algorithm>
#include <concepts>
#include <functional>
#include <tuple>
#include <utility>
#include <vector>

#include <serve/policy/blocks/peak_memory.hpp>
#include <serve/policy/blocks/resident_sum.hpp>
#include <serve/policy/scheduler.hpp>

namespace serve {

/// With nobody running, waiting would free nothing, so Greedy and Ranked then admit whatever the test says.
template <class A>
concept AdmissionTest = requires(A test, Step& step, const Request& request) {
  { test.admits(step, request) } -> std::same_as<bool>;
};

/// What would be left if `request` and every running request came to hold `length(it)` tokens. It is negative if they
/// cannot. Give it the same `promised` at each call, and the running requests are walked only once a step.
template <class Length>
Memory left_after(Step& step, const Request& request, const Length& length, ResidentSum& promised) {
  const auto need = [&](const Request& one) { return step.need(one, length(one)); };
  return step.available() - need(request) - promised(step, need);
}

template <class Length>
Memory left_after(Step& step, const Request& request, const Length& length) {
  ResidentSum promised;
  return left_after(step, request, length, promised);
}

namespace admission {

/// No test of its own. A long prompt can be admitted, and then preempted before it has been read.
struct FirstChunk {
  bool admits(Step& /*step*/, const Request& /*request*/) const { return true; }
};

/// The whole prompt has to fit, beside the rest of the prompts that are being read.
struct WholePrompt {
  double watermark = 0;

  void declare(Parameters& p) {
    p.add("watermark", watermark, "share of the pool that an admission must leave free").between(0, 1);
  }

  bool admits(Step& step, const Request& request) const {
    const auto prompt = [&](const Request& one) { return &one != &request && one.decoding() ? 0 : one.known(); };
    const auto spare_pages = static_cast<std::int64_t>(step.capacity() / step.page() * watermark);
    return left_after(step, request, prompt, promised) >= step.page() * spare_pages;
  }

  mutable ResidentSum promised;
};

/// The same, with vLLM's and Sarathi-Serve's watermark.
struct LeavingOnePercent : WholePrompt {
  LeavingOnePercent() { watermark = 0.01; }
};

/// Everybody has to fit at their longest, all at once. So nobody is ever preempted.
struct Reserve {
  enum class Length { limit, model };
  Length length = Length::limit;

  void declare(Parameters& p) {
    p.add("reserve", length, {"limit", "model"}, "reserve each request's own limit, or the model's whole length");
  }

  bool admits(Step& step, const Request& request) const {
    return left_after(step, request, [&](const Request& one) { return reserved(step, one); }, promised) >= Memory{};
  }

  Tokens reserved(Step& step, const Request& request) const {
    return length == Length::model ? step.max_model_len() : request.longest();
  }

  mutable ResidentSum promised;
};

/// Admits a batch of those who are waiting when nobody is running, and then nobody until all of them have ended.
class WholeBatch {
 public:
  using Events = Listen<Admitted>;

  auto parts() { return std::tie(reserve_); }

  bool admits(Step& step, const Request& request) {
    if (step.resident_count() == 0) {
      formed_ = step.now();
      batch_slots_ = step.seats_left();
      left_ = step.available();
    }
    asked_ = step.need_alone(request, reserve_.reserved(step, request));
    const bool joins = request.arrival <= formed_ && batch_slots_ > 0 && asked_ <= left_;
    if (!joins && step.resident_count() > 0) step.blame(Obstacle::scheduler);
    return joins;
  }

  // What a member frees by ending is not given out again.
  void on(const Admitted& /*event*/) {
    --batch_slots_;
    left_ -= asked_;
  }

 private:
  Reserve reserve_;
  Time formed_;
  std::int64_t batch_slots_ = 0;
  Memory left_;
  Memory asked_;  ///< By the request that was tested last.
};

}  // namespace admission
}  // namespace serve
