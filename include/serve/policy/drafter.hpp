#pragma once
// The contract of a drafter, which drafts a request's next tokens. docs/speculation.md has a complete example.

#include <algorithm>
#include <span>
#include <vector>

#include <serve/core/parameters.hpp>
#include <serve/core/request.hpp>
#include <serve/policy/events.hpp>
#include <serve/policy/setup.hpp>

namespace serve {

/// One request's draft tokens, in the order of their positions. It starts empty, and may stay so.
class Draft {
 public:
  /// For the engine, and for a test of a drafter. `guesses` receives them.
  Draft(const Request& request, std::span<const TokenId> text, Tokens most, std::vector<TokenId>& guesses)
      : request_(&request), text_(text), most_(most), drafts_(&guesses) {
    guesses.clear();
  }

  const Request& request() const { return *request_; }
  /// The prompt, and all that has been generated.
  std::span<const TokenId> text() const { return text_; }
  /// How many more draft tokens it takes. At first that is `--draft-tokens`, or less near the output limit.
  Tokens room() const { return most_ - std::ssize(*drafts_); }

  /// These two leave out whatever there is no room for.
  void add(TokenId token) { add({&token, 1}); }
  void add(std::span<const TokenId> tokens) {
    drafts_->insert(drafts_->end(), tokens.begin(), tokens.begin() + std::min(room(), std::ssize(tokens)));
  }

  /// Leaves the whole draft to the model's MTP head, which then makes as many draft tokens as the scheduler grants.
  /// Only for a drafter with `static constexpr bool uses_mtp = true`.
  void ask_mtp() { asks_mtp_ = true; }
  bool asks_mtp() const { return asks_mtp_; }

 private:
  const Request* request_;
  std::span<const TokenId> text_;
  Tokens most_;
  std::vector<TokenId>* drafts_;
  bool asks_mtp_ = false;
};

/// It is asked at most once for each length of a decoding request's text. A wrong draft token costs time and nothing
/// else.
template <class D>
concept Drafter = requires(D drafter, Draft& draft) { drafter.draft(draft); };

}  // namespace serve
