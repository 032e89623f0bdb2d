#pragma once
// The one small language of a manifest. It picks rows, defines columns, states an SLO and fills numbers into prose:
//
//   max(output_throughput where quant == 'int4') / max(output_throughput where quant == 'bf16')
//
// docs/studies.md describes it.

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/study/plan/origin.hpp"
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

}  // namespace serve::detail::studies
