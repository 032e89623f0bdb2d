#pragma once
// Text with formulas in braces, so that the numbers in a report come from its runs.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/study/plan/formula.hpp"

namespace serve::detail::studies {

/// "1,092", "8.53" or "0.0123": at least three significant digits, unless `decimals` is given or the number is whole.
std::string readable(double number, std::optional<int> decimals = {});
/// The same for a number, and otherwise the value's text.
std::string readable(const Value& value);

class Prose {
 public:
  Prose() = default;
  /// Reads `{FORMULA}`, `{FORMULA:.1f}` and `{FORMULA:.0%}`; `{{` and `}}` are braces. `text` begins at `origin`.
  Prose(std::string_view text, Origin origin);

  /// A missing value reads "n/a".
  std::string fill(const Scope& scope) const;

 private:
  struct Blank {
    std::size_t offset = 0;  ///< In `words_`.
    Formula formula;
    std::optional<int> decimals;
    bool percent = false;
  };

  void add_blank(std::string_view inside, const Origin& origin);

  std::string words_;
  std::vector<Blank> blanks_;
};

}  // namespace serve::detail::studies
