#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <map>

#include <fmt/format.h>

#include "src/support/words.hpp"
#include "tools/study/plan/formula.hpp"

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

}  // namespace serve::detail::studies
