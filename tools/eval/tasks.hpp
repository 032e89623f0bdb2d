#pragma once
// Synthetic long-context tasks in the manner of RULER (Hsieh et al., 2024): a few facts hidden among filler, and a
// question. The wording is our own, so scores do not compare with published ones.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <serve/text/tokenizer.hpp>

namespace serve::detail {

const std::vector<std::string>& task_names();

struct Question {
  std::vector<TokenId> prompt;
  Tokens answer_tokens = 0;  ///< The most that the answer may have.
  std::vector<std::string> expected;

  /// The share of the expected words that are in `answer`.
  double score(std::string_view answer) const;
};

struct TaskSpec {
  std::string name;
  Tokens length = 0;  ///< Of a prompt and its answer, to within one sentence below it.
  int samples = 0;
};

/// Over a task's samples, the fact that is asked for moves evenly from the filler's start to its end.
/// Throws InputError if the length has no room for the facts.
Question make_question(const Tokenizer& tokenizer, const TaskSpec& task, int sample, std::uint64_t seed);

}  // namespace serve::detail
