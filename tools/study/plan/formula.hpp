#pragma once
// The one small language of a manifest. It picks rows, defines columns, states an SLO and fills numbers into prose:
//
//   max(output_throughput where quant == 'int4') / max(output_throughput where quant == 'bf16')
//
// docs/studies.md describes it.

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/study/plan/table.hpp"

namespace serve::detail::studies {

inline constexpr std::size_t max_formula_length = 2000;
inline constexpr int max_formula_depth = 32;

/// What the names in a formula stand for.
struct Scope {
  const Table* table = nullptr;
  /// Without one, a name stands for the value that all rows share.
  std::optional<std::size_t> row;
  const Scope* outer = nullptr;  ///< Has the names that `table` lacks.
  /// What `max(..)` and its kin range over.
  const Table* points = nullptr;
  /// What `max(.. in NAME)` ranges over; only a run has these.
  std::function<const Table&(const std::string&)> details;
  /// Runs that would have had more columns are absent, so an unknown name is a missing value and no mistake.
  bool incomplete = false;
};

struct FormulaNode {
  enum class Kind {
    constant,
    column,
    operation,  ///< An operator or a function, on `operands`.
    aggregate,  ///< Of the first operand, over the rows where the second holds.
  };

  Kind kind = Kind::constant;
  std::string name;
  Value constant;
  std::string written;  ///< A column's name as it was spelt, which tells `by.tenant.Alice` from `by.tenant.alice`.
  std::string details;  ///< What an aggregate is `in`.
  std::vector<FormulaNode> operands;
};

class Formula {
 public:
  Formula() = default;
  /// Throws InputError, at `origin`, as evaluation does for an unknown column or for arithmetic on text.
  Formula(std::string text, Origin origin);

  /// What is computed from a missing value is missing, and a comparison with one is false.
  Value value(const Scope& scope) const;
  /// Refuses text.
  std::optional<double> number(const Scope& scope) const;
  bool holds(const Scope& scope) const;

  const std::string& text() const { return text_; }
  const Origin& origin() const { return origin_; }
  /// The column's name if the formula is nothing else, or empty.
  std::string column() const { return root_.kind == FormulaNode::Kind::column ? root_.name : ""; }
  /// Every column that it mentions, and every table of details.
  std::vector<std::string> columns() const;
  std::vector<std::string> details() const;

 private:
  std::string text_;
  Origin origin_;
  FormulaNode root_{.constant = true};
};

/// The percentile that an aggregate such as `p99` or `median` takes, if it takes one.
std::optional<double> percentile_named(std::string_view name);

/// Throws InputError with the cause alone.
FormulaNode parse_formula(std::string_view text);

/// "1,092", "8.53" or "0.0123": at least three significant digits, unless `decimals` is given or the number is whole.
std::string readable(double number, std::optional<int> decimals = {});
/// The same for a number, and otherwise the value's text.
std::string readable(const Value& value);

/// Text with formulas in braces, so that the numbers in a report come from its runs.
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
