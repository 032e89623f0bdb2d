#include "src/text/canonical_jinja.hpp"

#include <algorithm>
#include <cctype>

#include "src/support/words.hpp"

namespace serve::detail {
namespace {

constexpr std::string_view spaces = " \t\n";
constexpr std::size_t npos = std::string_view::npos;

bool is_word_letter(unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; }

/// Where the next `{{`, `{%` or `{#` begins, or the end.
std::size_t next_tag(std::string_view text) {
  for (std::size_t at = 0; at + 1 < text.size(); ++at) {
    if (text[at] == '{' && std::string_view("{%#").find(text[at + 1]) != npos) return at;
  }
  return text.size();
}

class Rewriter {
 public:
  explicit Rewriter(std::string_view jinja) : rest_(jinja) {}

  std::optional<std::string> run() {
    while (!rest_.empty()) {
      plain_text();
      if (!rest_.empty() && !tag()) return std::nullopt;
    }
    return canonical_;
  }

 private:
  char take() {
    const char letter = rest_.front();
    rest_.remove_prefix(1);
    return letter;
  }

  bool skip(std::string_view text) {
    const bool found = rest_.starts_with(text);
    if (found) rest_.remove_prefix(text.size());
    return found;
  }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(spaces), rest_.size())); }

  void open_output() {
    if (canonical_.ends_with("}}")) {
      canonical_.replace(canonical_.size() - 2, 2, "+");
    } else {
      canonical_ += "{{";
    }
  }

  void add_literal(std::string text) {
    std::ranges::replace(text, '\'', inner_quote);
    if (canonical_.ends_with("'+")) {
      canonical_.resize(canonical_.size() - 2);
    } else {
      canonical_ += '\'';
    }
    canonical_ += text + '\'';
  }

  void plain_text() {
    std::string_view text = rest_.substr(0, next_tag(rest_));
    rest_.remove_prefix(text.size());
    if (rest_.size() > 2 && rest_[2] == '-') {
      text = text.substr(0, text.find_last_not_of(spaces) + 1);
    } else if (rest_.starts_with("{%") || rest_.starts_with("{#")) {
      const std::size_t indent = text.find_last_not_of(" \t") + 1;
      if (indent == 0 ? at_line_start_ : text[indent - 1] == '\n') text = text.substr(0, indent);
    }
    if (text.empty()) return;
    open_output();
    add_literal(std::string(text));
    canonical_ += "}}";
  }

  bool tag() {
    take();
    const char kind = take();
    const std::string end{kind == '{' ? '}' : kind, '}'};
    skip("-");
    if (kind == '{') open_output();
    if (kind == '%') canonical_ += "{%";
    while (!rest_.starts_with(end) && !rest_.starts_with('-' + end)) {
      if (rest_.empty()) return false;
      const char letter = take();
      if (kind != '#' && !code(letter)) return false;
    }
    if (kind != '#') canonical_ += end;
    // These mark an assistant's text for training, and print nothing.
    for (const std::string_view mark : {"{%generation%}", "{%endgeneration%}"}) {
      if (canonical_.ends_with(mark)) canonical_.resize(canonical_.size() - mark.size());
    }
    const bool strips = skip("-");
    skip(end);
    if (strips) skip_spaces();
    at_line_start_ = kind != '{' && skip("\n");
    return true;
  }

  bool code(char letter) {
    if (letter == '\'' || letter == '"') return literal(letter);
    const bool parts_words = !rest_.empty() && is_word_letter(canonical_.back()) && is_word_letter(rest_.front());
    if (spaces.find(letter) == npos) {
      canonical_ += letter;
    } else if (parts_words) {
      canonical_ += ' ';
    }
    return true;
  }

  bool literal(char quote) {
    std::string text;
    while (!skip({&quote, 1})) {
      if (rest_.size() < 2) return false;
      if (skip("\\")) {
        const std::size_t escape = std::string_view(R"(nt\'")").find(take());
        if (escape == npos) return false;
        text += "\n\t\\'\""[escape];
      } else {
        text += take();
      }
    }
    if ((text == "role" || text == "content") && canonical_.ends_with('[') && skip("]")) {
      canonical_.back() = '.';
      canonical_ += text;
    } else {
      add_literal(text);
    }
    return true;
  }

  std::string_view rest_;
  std::string canonical_;
  bool at_line_start_ = true;
};

}  // namespace

std::optional<std::string> canonical_jinja(std::string_view jinja) {
  if (jinja.find(inner_quote) != npos) return std::nullopt;
  // Jinja reads every kind of line end as "\n", and drops one at the end of the template. Any more blank space there
  // is an editor's, and would else be added to every prompt.
  std::string source = replace_all(replace_all(jinja, "\r\n", "\n"), "\r", "\n");
  source.erase(source.find_last_not_of(" \t\n") + 1);
  return Rewriter(source).run();
}

}  // namespace serve::detail
