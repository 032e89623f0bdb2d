#include "tools/study/plan/formula.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/format.h>

#include <serve/study/distribution.hpp>

#include "src/support/words.hpp"

namespace serve::detail::studies {
namespace {

Value evaluate(const FormulaNode& node, const Scope& scope);

std::optional<double> require_number(const Value& value) {
  if (const auto* text = std::get_if<std::string>(&value)) throw InputError(fmt::format("'{}' is not a number", *text));
  return number_in(value);
}

bool is_true(const Value& value) { return require_number(value).value_or(0) != 0; }

/// The value that all the known ones share.
Value shared_value(std::vector<Value> values, std::string_view what) {
  std::erase_if(values, is_missing);
  if (values.empty()) return {};
  const auto other = std::ranges::find_if(values, [&](const Value& value) { return value != values.front(); });
  if (other == values.end()) return values.front();
  throw InputError(fmt::format("{} has several values, such as {} and {}; choose with one(.. where ..) or max(..)",
                               what, text_of(values.front()), text_of(*other)));
}

Value look_up(const std::string& name, const Scope& innermost) {
  constexpr std::string_view this_row = "this.";
  if (name.starts_with(this_row) && innermost.outer != nullptr) {
    return look_up(name.substr(this_row.size()), *innermost.outer);
  }
  for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
    if (!scope->table->has(name)) continue;
    if (scope->row) return scope->table->at(*scope->row, name);
    std::vector<Value> values(scope->table->size());
    for (std::size_t row = 0; row < values.size(); ++row) {
      values[row] = scope->table->at(row, name);
    }
    return shared_value(std::move(values), name);
  }
  std::vector<std::string> known;
  for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
    if (scope->incomplete) return {};
    known.insert(known.end(), scope->table->columns().begin(), scope->table->columns().end());
  }
  throw InputError(unknown_name("column", name, known));
}

/// The name as it was spelt if a table has that, and otherwise in its usual form.
const std::string& name_in(const FormulaNode& column, const Scope& innermost) {
  if (column.written == column.name) return column.name;
  for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
    if (scope->table->has(column.written)) return column.written;
  }
  return column.name;
}

bool are_equal(const Value& left, const Value& right, bool spelling_matters) {
  if (number_in(left) && number_in(right)) return number_in(left) == number_in(right);
  if (spelling_matters) return text_of(left) == text_of(right);
  return canonical_name(text_of(left)) == canonical_name(text_of(right));
}

double calculate(const std::string& name, double left, double right) {
  if (name == "+") return left + right;
  if (name == "-") return left - right;
  if (name == "*") return left * right;
  if (name == "/") return right == 0 ? NAN : left / right;
  if (name == "negate") return -left;
  if (name == "exp") return std::exp(left);
  if (name == "abs") return std::abs(left);
  return name == "floor" ? std::floor(left) : std::ceil(left);
}

Value operate(const FormulaNode& node, const Scope& scope) {
  const std::string& name = node.name;
  const auto operand = [&](std::size_t place) { return evaluate(node.operands[place], scope); };
  const Value first = operand(0);
  if (name == "known") return !is_missing(first);
  if (name == "not") return !is_true(first);
  if (name == "and") return is_true(first) && is_true(operand(1));
  if (name == "or") return is_true(first) || is_true(operand(1));
  if (name == "if") return operand(is_true(first) ? 1 : 2);

  const Value second = node.operands.size() > 1 ? operand(1) : first;
  if (name == "==" || name == "!=") {
    const bool exactly = std::ranges::any_of(
        node.operands, [&](const FormulaNode& each) { return scope.table->spelling_matters(each.name); });
    return !is_missing(first) && !is_missing(second) && are_equal(first, second, exactly) == (name == "==");
  }
  const double left = require_number(first).value_or(NAN);
  const double right = require_number(second).value_or(NAN);
  if (name == "<") return left < right;
  if (name == "<=") return left <= right;
  if (name == ">") return left > right;
  if (name == ">=") return left >= right;
  const double result = calculate(name, left, right);
  return std::isnan(result) ? Value{} : result;
}

const Table& rows_to_aggregate(const FormulaNode& node, const Scope& innermost) {
  for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
    if (node.details.empty() && scope->points != nullptr) return *scope->points;
    if (!node.details.empty() && scope->details) return scope->details(node.details);
  }
  if (node.details.empty()) throw InputError(fmt::format("{}(..) has no points to range over here", node.name));
  throw InputError(fmt::format("only a run has {}; define this under [columns], and use it by name", node.details));
}

Value aggregate(const FormulaNode& node, const Scope& scope) {
  Scope inner{.table = &rows_to_aggregate(node, scope), .outer = &scope};
  std::vector<Value> values;
  for (std::size_t row = 0; row < inner.table->size(); ++row) {
    inner.row = row;
    if (is_true(evaluate(node.operands[1], inner))) values.push_back(evaluate(node.operands[0], inner));
  }
  std::erase_if(values, is_missing);
  if (node.name == "count") return static_cast<double>(values.size());
  if (node.name == "one") return shared_value(std::move(values), "one(..)");
  if (values.empty()) return {};

  std::vector<Distribution::Entry> entries;
  double sum = 0;
  for (const Value& value : values) {
    sum += entries.emplace_back(Distribution::Entry{require_number(value).value_or(0)}).value;
  }
  if (node.name == "sum") return sum;
  if (node.name == "mean") return sum / static_cast<double>(entries.size());
  if (const auto percent = percentile_named(node.name)) return Distribution(std::move(entries)).percentile(*percent);
  const auto [least, greatest] = std::ranges::minmax(entries, {}, &Distribution::Entry::value);
  return node.name == "min" ? least.value : greatest.value;
}

Value evaluate(const FormulaNode& node, const Scope& scope) {
  if (node.kind == FormulaNode::Kind::constant) return node.constant;
  if (node.kind == FormulaNode::Kind::column) return look_up(name_in(node, scope), scope);
  return node.kind == FormulaNode::Kind::operation ? operate(node, scope) : aggregate(node, scope);
}

void visit_nodes(const FormulaNode& node, const std::function<void(const FormulaNode&)>& visit) {
  visit(node);
  for (const FormulaNode& operand : node.operands) {
    visit_nodes(operand, visit);
  }
}

}  // namespace

Formula::Formula(std::string text, Origin origin) : text_(std::move(text)), origin_(std::move(origin)) {
  if (text_.size() > max_formula_length) {
    origin_.refuse(fmt::format("a formula may have at most {} characters", max_formula_length));
  }
  root_ = origin_.blame([&] { return parse_formula(text_); });
}

Value Formula::value(const Scope& scope) const {
  return origin_.blame([&] { return evaluate(root_, scope); });
}

std::optional<double> Formula::number(const Scope& scope) const {
  return origin_.blame([&] { return require_number(evaluate(root_, scope)); });
}

bool Formula::holds(const Scope& scope) const { return number(scope).value_or(0) != 0; }

std::vector<std::string> Formula::columns() const {
  std::vector<std::string> names;
  visit_nodes(root_, [&](const FormulaNode& node) {
    if (node.kind == FormulaNode::Kind::column) names.push_back(node.name);
  });
  return names;
}

std::vector<std::string> Formula::details() const {
  std::vector<std::string> names;
  visit_nodes(root_, [&](const FormulaNode& node) {
    if (!node.details.empty()) names.push_back(node.details);
  });
  return names;
}

}  // namespace serve::detail::studies
