#include "tools/study/plan/formula.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <map>

#include <fmt/format.h>

#include <serve/study/distribution.hpp>

#include "src/support/words.hpp"

namespace serve::detail::studies {
namespace {

bool is_word_letter(char letter) {
  const auto code = static_cast<unsigned char>(letter);
  return std::isalnum(code) != 0 || code >= 0x80 || letter == '_' || letter == '.';
}

class FormulaParser {
 public:
  explicit FormulaParser(std::string_view text) : rest_(trim(text)) {}

  FormulaNode whole() {
    FormulaNode root = binary(0);
    if (!rest_.empty()) expected("an operator");
    return root;
  }

 private:
  using Kind = FormulaNode::Kind;
  static constexpr std::size_t comparison_level = 2;

  [[noreturn]] void expected(std::string_view what) const {
    if (rest_.empty()) throw InputError(fmt::format("expected {} at the end", what));
    const std::string_view hint = rest_.starts_with('=') ? "; equality is ==" : "";
    throw InputError(fmt::format("expected {} before '{}'{}", what, rest_, hint));
  }

  /// A hyphen inside a word belongs to it, as in `request-rate`, so a minus needs spaces.
  std::string_view next_word() const {
    std::size_t size = 0;
    const auto is_letter_at = [&](std::size_t at) { return at < rest_.size() && is_word_letter(rest_[at]); };
    while (is_letter_at(size) || (size > 0 && is_letter_at(size + 1) && rest_[size] == '-')) {
      ++size;
    }
    return rest_.substr(0, size);
  }

  void advance(std::size_t count) { rest_ = trim(rest_.substr(count)); }

  bool take(std::string_view token) {
    const bool found = is_word_letter(token.front()) ? lower_case(next_word()) == token : rest_.starts_with(token);
    if (found) advance(token.size());
    return found;
  }

  std::string take_name() {
    const std::string_view word = next_word();
    if (word.empty()) expected("a name or a value");
    advance(word.size());
    return column_name(word);
  }

  static FormulaNode operation(std::string_view name, FormulaNode operand) {
    FormulaNode node{.kind = Kind::operation, .name = std::string(name)};
    node.operands.push_back(std::move(operand));
    return node;
  }

  FormulaNode binary(std::size_t level) {
    static const std::vector<std::vector<std::string_view>> levels{
        {"or"}, {"and"}, {"==", "!=", "<=", ">=", "<", ">"}, {"+", "-"}, {"*", "/"}};
    if (level == levels.size()) return nested([&] { return primary(); });
    if (level == comparison_level && take("not")) return operation("not", nested([&] { return binary(level); }));
    FormulaNode left = binary(level + 1);
    for (int count = 0;; ++count) {
      const auto symbol = std::ranges::find_if(levels[level], [&](std::string_view token) { return take(token); });
      if (symbol == levels[level].end()) return left;
      if (level == comparison_level && count > 0) throw InputError("join two comparisons with `and`");
      left = operation(*symbol, std::move(left));
      left.operands.push_back(binary(level + 1));
    }
  }

  FormulaNode nested(const std::function<FormulaNode()>& parse) {
    if (++depth_ > max_formula_depth) throw InputError(fmt::format("nested more than {} deep", max_formula_depth));
    FormulaNode node = parse();
    --depth_;
    return node;
  }

  FormulaNode primary() {
    static const std::map<std::string, Value> constants{{"true", true},  {"false", false}, {"inf", HUGE_VAL},
                                                        {"kib", 0x1p10}, {"mib", 0x1p20},  {"gib", 0x1p30}};
    if (take("-")) return operation("negate", nested([&] { return primary(); }));
    if (take("(")) return closed(binary(0));
    if (rest_.starts_with('\'') || rest_.starts_with('"')) return quoted();
    if (rest_.find_first_of(".0123456789") == 0) return numeral();
    const std::string written(next_word());
    const std::string name = take_name();
    if (take("(")) return closed(call(name));
    if (constants.contains(name)) return {.constant = constants.at(name)};
    return {.kind = Kind::column, .name = name, .written = written};
  }

  FormulaNode closed(FormulaNode node) {
    if (!take(")")) expected("')'");
    return node;
  }

  FormulaNode quoted() {
    const std::size_t end = rest_.find(rest_.front(), 1);
    if (end == std::string_view::npos) throw InputError("a quote is opened and never closed");
    FormulaNode node{.constant = std::string(rest_.substr(1, end - 1))};
    advance(end + 1);
    return node;
  }

  FormulaNode numeral() {
    double number = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    if (error != std::errc{}) expected("a number");
    advance(end - rest_.data());
    return {.constant = number};
  }

  FormulaNode call(const std::string& name) {
    static const std::vector<std::string> functions{"abs", "exp", "floor", "ceil", "known", "if"};
    static const std::vector<std::string> aggregates{"min", "max", "mean", "sum", "count", "one", "median", "p99"};
    if (std::ranges::count(aggregates, name) > 0 || percentile_named(name)) return aggregate(name);
    if (std::ranges::count(functions, name) == 0) {
      std::vector<std::string> known = functions;
      known.insert(known.end(), aggregates.begin(), aggregates.end());
      throw InputError(unknown_name("function", name, known));
    }
    FormulaNode node = operation(name, binary(0));
    if (name != "if") return node;
    if (!take(",")) expected("',' as in if(condition, then, else)");
    node.operands.push_back(binary(0));
    node.operands.push_back(take(",") ? binary(0) : FormulaNode{});
    return node;
  }

  FormulaNode aggregate(const std::string& name) {
    FormulaNode node{.kind = Kind::aggregate, .name = name};
    node.operands.push_back(binary(0));
    if (take("in")) node.details = take_name();
    node.operands.push_back(take("where") ? binary(0) : FormulaNode{.constant = true});
    return node;
  }

  std::string_view rest_;  ///< Never begins with a space.
  int depth_ = 0;
};

}  // namespace

std::optional<double> percentile_named(std::string_view name) {
  if (name == "median") return 50;
  const std::optional<double> percent = name.starts_with('p') ? parse_number(name.substr(1)) : std::nullopt;
  return percent >= 0 && percent <= 100 ? percent : std::nullopt;
}

FormulaNode parse_formula(std::string_view text) { return FormulaParser(text).whole(); }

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

std::string readable(double number, std::optional<int> decimals) {
  const double size = std::abs(number);
  if (std::isinf(number)) return number > 0 ? "∞" : "−∞";
  if (!decimals && size != 0 && (size < 1e-6 || size >= 1e15)) return fmt::format("{:.3g}", number);
  if (!decimals)
    decimals = size == std::floor(size) ? 0 : std::max(0, 2 - static_cast<int>(std::floor(std::log10(size))));
  std::string digits = fmt::format("{:.{}f}", size, *decimals);
  for (auto at = static_cast<int>(std::min(digits.find('.'), digits.size())) - 3; at > 0; at -= 3) {
    digits.insert(at, ",");
  }
  const bool shows_as_zero = digits.find_first_of("123456789") == std::string::npos;
  return number < 0 && !shows_as_zero ? "−" + digits : digits;
}

std::string readable(const Value& value) {
  const auto* number = std::get_if<double>(&value);
  return number != nullptr ? readable(*number) : text_of(value);
}

Prose::Prose(std::string_view text, Origin origin) {
  while (!text.empty()) {
    std::size_t taken = text.starts_with("{{") || text.starts_with("}}") ? 2 : 1;
    if (taken == 1 && text.front() == '{') {
      const std::size_t end = text.find('}');
      if (end == std::string_view::npos) origin.refuse("a { is never closed; write {{ for a brace");
      add_blank(text.substr(1, end - 1), origin);
      taken = end + 1;
    } else {
      words_ += text.front();
    }
    origin.line += static_cast<int>(std::ranges::count(text.substr(0, taken), '\n'));
    text.remove_prefix(taken);
  }
}

void Prose::add_blank(std::string_view inside, const Origin& origin) {
  Blank blank{.offset = words_.size()};
  const std::size_t colon = inside.find_last_of(":'\"");
  if (colon != std::string_view::npos && inside[colon] == ':') {
    const std::string_view format = inside.substr(colon + 1);
    if (format.size() != 3 || format[0] != '.' || format.find_first_of("0123456789") != 1 ||
        format.find_first_of("f%") != 2) {
      origin.refuse(fmt::format("'{}' is not a format such as .1f or .0%", format));
    }
    blank.decimals = format[1] - '0';
    blank.percent = format[2] == '%';
    inside = inside.substr(0, colon);
  }
  blank.formula = Formula(std::string(inside), origin);
  blanks_.push_back(std::move(blank));
}

std::string Prose::fill(const Scope& scope) const {
  std::string text;
  std::size_t copied = 0;
  for (const Blank& blank : blanks_) {
    text += words_.substr(copied, blank.offset - copied);
    copied = blank.offset;
    if (!blank.decimals) {
      const Value value = blank.formula.value(scope);
      text += is_missing(value) ? "n/a" : readable(value);
    } else if (const std::optional<double> number = blank.formula.number(scope)) {
      text += blank.percent ? readable(100 * *number, blank.decimals) + "%" : readable(*number, blank.decimals);
    } else {
      text += "n/a";
    }
  }
  return text + words_.substr(copied);
}

}  // namespace serve::detail::studies
