// No Jinja is run here, so a template is accepted only if all of it is known: one changed line can change the prompt.
// Plain ChatML is short enough to be matched piece by piece. The others are matched by a hash.

#include <algorithm>
#include <cctype>

#include <serve/core/error.hpp>

#include "src/loader/checksum.hpp"
#include "src/support/words.hpp"
#include "src/text/chat_rules.hpp"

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

namespace {

constexpr std::string_view generation_prompt = "{%if add_generation_prompt%}{{'<|im_start|>assistant\n";

/// The ways in which a template goes on from `generation_prompt` to its end.
struct Ending {
  std::string_view canonical;
  ThinkingSwitch thinking;
};

constexpr Ending endings[] = {
    {"'}}{%endif%}", {}},
    {"<think>\n'}}{%endif%}", {.on = open_reasoning, .off = std::nullopt, .on_by_default = true}},
    {"'}}{%if enable_thinking is defined and enable_thinking is false%}{{'<think>\n\n</think>\n\n'}}"
     "{%endif%}{%endif%}",
     {.on = "", .off = empty_reasoning, .on_by_default = true}},
    {"'}}{%if enable_thinking is defined and enable_thinking is false%}{{'<think>\n\n</think>\n\n'}}"
     "{%else%}{{'<think>\n'}}{%endif%}{%endif%}",
     {.on = open_reasoning, .off = empty_reasoning, .on_by_default = true}},
    {"'}}{%if enable_thinking is defined and enable_thinking is true%}{{'<think>\n'}}"
     "{%else%}{{'<think>\n\n</think>\n\n'}}{%endif%}{%endif%}",
     {.on = open_reasoning, .off = empty_reasoning, .on_by_default = false}},
};

/// The start of the SHA-256 of a canonical template up to `generation_prompt`, with its default system prompt cut out.
struct KnownBody {
  std::string_view hash;
  ChatDialect dialect;
};

constexpr KnownBody known_bodies[] = {
    {"397229d1bec2f3ed31ccff11bce00da8", ChatDialect::qwen2_5},  // Qwen2.5
    {"fc0cf9c06926ddddd3df87608dff90b2", ChatDialect::qwen2_5},  // Qwen2.5 as first released
    {"465dc4745c198bf208c488aaea82cb83", ChatDialect::qwen2_5},  // Qwen3-Instruct-2507
    {"3e8e317233f0f98869cc80e2bc3a2a93", ChatDialect::qwen3},    // Qwen3 and Qwen3-Thinking-2507
    {"77723a3cbe2c50a7725d75e8ab9ddcf5", ChatDialect::qwen3},    // Qwen3 as first released
    {"d985816be573de3d50e257a32ded1c21", ChatDialect::qwen3_5},  // Qwen3.5, all sizes
    {"f2f0f433ac67d168549e7354be86a49e", ChatDialect::qwen3_5},  // The same, with a reply's header apart for training
    {"a95115b47fb0216d70f727daf26eafa8", ChatDialect::qwen3_5},  // Qwen3.6
    {"c1291fa845d5da3a1ef4ec3898bfa254", ChatDialect::qwen3_5},  // The same, with a reply's header apart
};

/// Of the whole of a canonical template.
struct KnownLlama {
  std::string_view hash;
  ChatDialect dialect;
  bool always_opens_reply = false;
};

constexpr KnownLlama known_llamas[] = {
    {"0a74c1de744902770856c850ca1eb377", ChatDialect::llama3},
    {"5786e5a9e9844475f24ecfc3be2e4475", ChatDialect::llama3, true},
    {"2191e6463b2bdd7c189ccdb1214d400d", ChatDialect::llama3_1},  // Also Llama 3.3
    {"acce823f5eaa491c19d02b936ad4b295", ChatDialect::llama3_2},
};

/// The text of the first system turn that is wholly a literal.
std::optional<std::string> find_default_system(std::string_view body) {
  constexpr std::string_view opening = "{{'<|im_start|>system\n";
  constexpr std::string_view closing = "<|im_end|>\n";
  for (std::size_t at = body.find(opening); at != std::string_view::npos; at = body.find(opening)) {
    body.remove_prefix(at + opening.size());
    const std::string_view literal = body.substr(0, body.find('\''));
    if (literal.ends_with(closing)) return std::string(literal.substr(0, literal.size() - closing.size()));
  }
  return std::nullopt;
}

bool match_plain_chatml(std::string_view body, ChatRules& rules) {
  const auto skip = [&](std::string_view text) {
    const bool found = body.starts_with(text);
    if (found) body.remove_prefix(text.size());
    return found;
  };
  skip("{%if not add_generation_prompt is defined%}{%set add_generation_prompt=false%}{%endif%}");
  if (!skip("{%for message in messages%}")) return false;
  if (rules.default_system) {
    skip("{%if loop.first and messages[0].role!='system'%}{{'<|im_start|>system\n" + *rules.default_system +
         "<|im_end|>\n'}}{%endif%}");
  }
  if (!skip("{{'<|im_start|>'+message.role+'\n'+message.content")) return false;
  rules.trims = skip("|trim");
  return body == "+'<|im_end|>\n'}}{%endfor%}";
}

bool match_known_body(std::string_view body, ChatRules& rules) {
  // Qwen2.5 has its default prompt twice: alone before the list of tools, and as a whole turn.
  std::string bare(body);
  if (rules.default_system) {
    bare = replace_all(bare, "{{'" + *rules.default_system + "'}}", "{{''}}");
    bare = replace_all(bare, "system\n" + *rules.default_system + "<|im_end|>", "system\n<|im_end|>");
  }
  const std::string hash = sha256(bare);
  const auto* known = std::ranges::find_if(known_bodies, [&](const auto& k) { return hash.starts_with(k.hash); });
  if (known == std::end(known_bodies)) return false;
  rules.dialect = known->dialect;
  rules.trims = known->dialect == ChatDialect::qwen3_5;
  return true;
}

}  // namespace

std::optional<ChatRules> recognise_template(std::string_view jinja) {
  const std::string canonical = canonical_jinja(jinja).value_or("");
  const std::string hash = sha256(canonical);
  for (const KnownLlama& known : known_llamas) {
    if (hash.starts_with(known.hash))
      return ChatRules{.dialect = known.dialect, .trims = true, .always_opens_reply = known.always_opens_reply};
  }
  const std::size_t split = canonical.rfind(generation_prompt);
  if (split == std::string::npos) return std::nullopt;
  const std::string_view body = std::string_view(canonical).substr(0, split);
  const std::string_view tail = std::string_view(canonical).substr(split + generation_prompt.size());
  const auto* ending = std::ranges::find(endings, tail, &Ending::canonical);
  if (ending == std::end(endings)) return std::nullopt;

  ChatRules rules{.default_system = find_default_system(body), .thinking = ending->thinking};
  if (!match_plain_chatml(body, rules) && !match_known_body(body, rules)) return std::nullopt;
  if (rules.default_system) std::ranges::replace(*rules.default_system, inner_quote, '\'');
  return rules;
}

ChatRules rules_named(std::string_view name) {
  const std::pair<std::string, ChatRules> formats[] = {
      {"chatml", {}},
      {"qwen2.5", {.dialect = ChatDialect::qwen2_5}},
      {"qwen3", {.dialect = ChatDialect::qwen3, .thinking = {"", empty_reasoning, true}}},
      {"qwen3.5",
       {.dialect = ChatDialect::qwen3_5, .trims = true, .thinking = {open_reasoning, empty_reasoning, true}}},
      {"llama3", {.dialect = ChatDialect::llama3, .trims = true}},
      {"llama3.1", {.dialect = ChatDialect::llama3_1, .trims = true}},
      {"llama3.2", {.dialect = ChatDialect::llama3_2, .trims = true}},
  };
  std::vector<std::string> names;
  for (const auto& [known, rules] : formats) {
    if (known == canonical_name(name)) return rules;
    names.push_back(known);
  }
  throw InputError(unknown_name("chat format", name, names));
}

}  // namespace serve::detail
