#pragma once
// What a connection and the engine's thread share of one HTTP request.

#include <functional>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include <serve/core/submission.hpp>
#include <serve/engine/report.hpp>

#include "tools/server/api_error.hpp"
#include "tools/server/trace_recorder.hpp"

namespace serve::detail {

/// A token of one of an order's sequences.
struct Update {
  int sequence = 0;
  Sample sample;
  Tokens cached = 0;             ///< Tokens of its prompt that the prefix cache had.
  std::optional<Ending> ending;  ///< `length` or `stop`, with the last token.
};

/// Posting never waits for the reader, which is why a slow one delays nobody. It holds at most `max_tokens` updates
/// for each sequence.
class Mailbox {
 public:
  /// `wake` is called whenever there comes to be something to take.
  explicit Mailbox(std::function<void()> wake) : wake_(std::move(wake)) {}

  void post(Update update) {
    const std::lock_guard lock(mutex_);
    if (updates_.empty()) wake_();
    updates_.push_back(std::move(update));
  }

  void fail(const ApiError& error) {
    const std::lock_guard lock(mutex_);
    if (!failure_) failure_ = error;
    wake_();
  }

  /// Throws the failure, if there is one.
  std::vector<Update> take() {
    const std::lock_guard lock(mutex_);
    if (failure_) throw ApiError(*failure_);
    return std::exchange(updates_, {});
  }

 private:
  std::mutex mutex_;
  std::function<void()> wake_;
  std::vector<Update> updates_;
  std::optional<ApiError> failure_;
};

/// Sequences that arrive together, and fail together.
struct Order {
  explicit Order(std::function<void()> wake) : mailbox(std::move(wake)) {}

  Mailbox mailbox;
  Time sent;
  std::vector<TraceRecorder::Line> trace_lines;  ///< By sequence, if a trace is being recorded.

  // Once the order is placed, only the engine's thread touches these.
  std::vector<Submission> requests;
  Time due;                    ///< When the scheduler may see it.
  std::vector<RequestId> ids;  ///< Empty until then.
};

}  // namespace serve::detail
