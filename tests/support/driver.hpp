#pragma once
// Runs sequences on a back end with no engine in between.

#include <memory>
#include <vector>

#include <serve/backend/backends.hpp>

namespace serve::test {

struct ForcedText {
  std::vector<TokenId> prompt;
  std::vector<TokenId> continuation;
};

class Driver {
 public:
  Driver(const Model& model, const CodecTable& codecs, const BackendOptions& options, std::vector<ForcedText> texts);

  /// For each text, the greedy token and the `top` likeliest after the prompt and after each forced token. The texts
  /// share each step, in which one feeds up to `piece` tokens of its prompt, or one of its continuation.
  /// Each call gives a text other pages and another slot, which still hold what the call before left there.
  std::vector<std::vector<Sample>> score(int top, Tokens piece = all_tokens);

 private:
  std::vector<std::vector<PageId>> deal_pages() const;

  std::vector<ForcedText> texts_;
  std::unique_ptr<Backend> backend_;
  PoolExtent extent_;
  int calls_ = 0;
};

}  // namespace serve::test
