#pragma once
// `generate --input`: a line of JSON for each prompt, and one for each answer.

#include <optional>
#include <string>
#include <vector>

#include <serve/study/any_engine.hpp>
#include <serve/text/chat.hpp>
#include <serve/text/tokenizer.hpp>

namespace serve::detail {

/// One of `text`, `messages` and `ids` is not empty.
struct PromptLine {
  std::int64_t number = 0;  ///< Of the line, within its file.
  std::string id;           ///< The user's own, as JSON; empty if there is none.
  std::string text;
  std::vector<ChatMessage> messages;
  std::vector<TokenId> ids;
  std::optional<Tokens> max_tokens;
};

std::vector<PromptLine> read_prompt_lines(const std::string& path);

/// Serves the workload, which has a request for each line, and prints each answer once those before it are out.
void print_answers(AnyEngine& engine, const Workload& workload, const std::vector<PromptLine>& lines,
                   const Tokenizer& tokenizer, bool limit_was_given, const Progress& progress);

}  // namespace serve::detail
