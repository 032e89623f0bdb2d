#pragma once
// The text that `eval` scores, and its windows.

#include <string>
#include <vector>

#include <serve/core/progress.hpp>
#include <serve/text/tokenizer.hpp>

#include "tools/eval/settings.hpp"

namespace serve::detail {

struct TextWindows {
  std::vector<std::vector<TokenId>> ids;
  std::vector<Tokens> starts;  ///< Of each, among the text's tokens. Sampled windows have none.
  std::string sha256;          ///< Of the text, with LF line endings.
};

/// A file, or `wikitext-2`, which is downloaded once. Line endings become LF, so that they change no token.
std::string read_eval_text(const std::string& source, const Progress& progress);

/// Windows that do not overlap, spread evenly over the text. Each begins with the tokenizer's `bos`, if it has one.
/// Throws InputError if the text is too short for them.
TextWindows cut_windows(const Tokenizer& tokenizer, const std::string& text, const EvalOptions& options);

}  // namespace serve::detail
