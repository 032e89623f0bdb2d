#pragma once
// Pre-tokenization: cutting text into the words within which BPE merges.

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct pcre2_real_code_8;

namespace serve::detail {

/// Each pattern cuts the pieces that the one before it left. Its matches, and the text between them, are all kept.
class Splitter {
 public:
  /// `pattern` is in Oniguruma's syntax, as tokenizer.json has it. Throws InputError if it is malformed or uses
  /// something that may mean another thing in PCRE2.
  void add_pattern(std::string_view pattern);

  /// Cuts out each numeric character, or each run of them.
  void add_digits(bool individually);

  /// Calls `take` with each word in order. `text` must be valid UTF-8.
  void split(std::string_view text, const std::function<void(std::string_view)>& take) const;

 private:
  std::vector<std::shared_ptr<pcre2_real_code_8>> patterns_;
};

}  // namespace serve::detail
