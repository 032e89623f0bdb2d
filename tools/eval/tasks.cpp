#include <algorithm>
#include <array>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/core/random.hpp>

#include "src/loader/checksum.hpp"
#include "src/support/files.hpp"
#include "src/support/words.hpp"
#include "src/text/unicode.hpp"
#include "src/workload/trace/entries.hpp"
#include "tools/eval/eval.hpp"

namespace serve::detail {
namespace {

/// The test split of WikiText-2 (Merity et al., 2016; by Wikipedia's contributors, CC BY-SA), in its word-level
/// edition.
constexpr traces::PublishedTrace wikitext{
    "wikitext-2",
    "pytorch/examples/77f55b912142e11fcfdf5b530231fb9c52f181e8/word_language_model/data/wikitext-2/test.txt",
    "d790b833ef8cf03a90db7bf1271b7520b83c45ce07ba3c1a9699df81e239eca0", 1'256'449};

std::filesystem::path text_file(const std::string& source, const Progress& progress) {
  std::error_code ignored;
  if (source == "-" || std::filesystem::exists(source, ignored)) return source;
  if (canonical_name(source) != wikitext.name) {
    throw InputError(
        fmt::format("the text '{}' is neither a file, nor {}, nor {}", source, wikitext.name, sampled_text));
  }
  traces::TraceStore store = traces::TraceStore::from_environment();
  store.cache = store.cache.parent_path() / "texts" / wikitext.name;
  return traces::fetch_published(wikitext, store, progress);
}

}  // namespace

std::string read_eval_text(const std::string& source, const Progress& progress) {
  const std::string text = read_text(text_file(source, progress), Tokenizer::max_text_size);
  try {
    require_utf8(text);
  } catch (const InputError& error) {
    throw InputError(source + ": " + error.what());
  }
  return replace_all(replace_all(text, "\r\n", "\n"), "\r", "\n");
}

TextWindows cut_windows(const Tokenizer& tokenizer, const std::string& text, const EvalOptions& options) {
  const std::vector<TokenId> ids = tokenizer.encode(text);
  const std::optional<TokenId> bos = tokenizer.bos();
  const Tokens length = options.window - (bos ? 1 : 0);
  const Tokens available = std::ssize(ids) / length;
  if (available < options.windows) {
    throw InputError(fmt::format("{}: its {} tokens make {} windows of {}, not {}; lower --windows or --window",
                                 options.text, ids.size(), available, options.window, options.windows));
  }
  TextWindows windows{.sha256 = sha256(text)};
  for (int i = 0; i < options.windows; ++i) {
    const Tokens start = windows.starts.emplace_back(i * available / options.windows * length);
    std::vector<TokenId>& window = windows.ids.emplace_back(ids.begin() + start, ids.begin() + start + length);
    if (bos) window.insert(window.begin(), *bos);
  }
  return windows;
}

namespace {

constexpr std::array filler_sentences{" The ferry left on time.",         " Rain is expected by evening.",
                                      " Someone has watered the plants.", " The library closes early today.",
                                      " A dog barked across the road.",   " The bread is still warm.",
                                      " Nothing else happened that day.", " The lamp in the hall is on."};
constexpr std::array key_adjectives{"amber", "silent", "northern", "wooden", "crooked", "golden", "hollow", "ancient"};
constexpr std::array key_nouns{"gate", "tower", "vault", "cabin", "bridge", "cellar", "locker", "garden"};

class TaskDraws {
 public:
  explicit TaskDraws(std::uint64_t seed) : seed_(seed) {}

  double depth() { return random_unit(seed_, drawn_++); }
  std::uint32_t below(std::size_t bound) { return random_below(seed_, drawn_++, static_cast<std::uint32_t>(bound)); }

  // None of these three gives a word twice.
  std::string code() {
    return fresh([&] { return std::to_string(100'000 + below(900'000)); });
  }
  std::string key() {
    return fresh([&] {
      const std::string adjective = key_adjectives.at(below(key_adjectives.size()));
      return adjective + " " + key_nouns.at(below(key_nouns.size()));
    });
  }
  std::string variable() {
    return fresh([&] {
      std::string name(4, ' ');
      std::ranges::generate(name, [&] { return static_cast<char>('A' + below(26)); });
      return name;
    });
  }

 private:
  template <class Draw>
  std::string fresh(const Draw& draw) {
    std::string word = draw();
    while (std::ranges::count(used_, word) > 0) {
      word = draw();
    }
    return used_.emplace_back(word);
  }

  std::uint64_t seed_;
  std::uint64_t drawn_ = 0;
  std::vector<std::string> used_;
};

struct Fact {
  double depth;  ///< From 0 at the filler's start to 1 at its end.
  std::string sentence;
};

/// A question without its filler. The ending begins the answer, so that a model needs no chat format.
struct Puzzle {
  std::string opening;
  std::vector<Fact> facts;
  std::string ending;
  std::vector<std::string> expected;
  Tokens answer_tokens = 0;
};

Puzzle passcode_puzzle(int keys, double depth, TaskDraws& draws) {
  Puzzle puzzle{.opening = "Passcodes are hidden in these notes. A question about one of them follows.\n\nNotes:",
                .answer_tokens = 12};
  for (int i = 0; i < keys; ++i) {
    const std::string key = draws.key();
    const std::string code = draws.code();
    puzzle.facts.push_back({i == 0 ? depth : draws.depth(), fmt::format(" The passcode of the {} is {}.", key, code)});
    if (i > 0) continue;
    puzzle.ending =
        fmt::format("\n\nQuestion: What is the passcode of the {0}?\nAnswer: The passcode of the {0} is", key);
    puzzle.expected = {code};
  }
  return puzzle;
}

/// Two chains of assignments, of which one is asked for. A worked example shows the form of the answer.
Puzzle variables_puzzle(double depth, TaskDraws& draws) {
  constexpr int chain_length = 4;
  Puzzle puzzle{.opening =
                    "Variables are set in these notes. Name all that have the value in the question.\n\n"
                    "Notes: Let AB = 52. Let CD = 17. The door is shut. Let EF = AB. Let GH = CD. Let IJ = EF.\n\n"
                    "Question: Which variables equal 52?\nAnswer: AB, EF, IJ.\n\nNotes:",
                .answer_tokens = 24};
  for (const bool asked : {true, false}) {
    std::string value = draws.code();
    if (asked) puzzle.ending = fmt::format("\n\nQuestion: Which variables equal {}?\nAnswer:", value);
    const double first = asked ? depth : draws.depth();
    for (int link = 0; link < chain_length; ++link) {
      const std::string name = draws.variable();
      puzzle.facts.push_back({(link + first) / chain_length, fmt::format(" Let {} = {}.", name, value)});
      if (asked) puzzle.expected.push_back(name);
      value = name;
    }
  }
  return puzzle;
}

/// Sentences are encoded one by one, which gives the length exactly and costs nothing however long the filler is.
std::vector<TokenId> spell_out(const Tokenizer& tokenizer, const TaskSpec& task, Puzzle puzzle, TaskDraws& draws) {
  std::vector<TokenId> ids = tokenizer.encode(puzzle.opening);
  if (const std::optional<TokenId> bos = tokenizer.bos()) ids.insert(ids.begin(), *bos);
  const auto append = [&](const std::vector<TokenId>& more) { ids.insert(ids.end(), more.begin(), more.end()); };
  const std::vector<TokenId> ending = tokenizer.encode(puzzle.ending);
  Tokens least = std::ssize(ids) + std::ssize(ending) + puzzle.answer_tokens;
  for (const Fact& fact : puzzle.facts) {
    least += std::ssize(tokenizer.encode(fact.sentence));
  }
  if (least > task.length) {
    throw InputError(
        fmt::format("--task-lengths {}: the task {} needs about {} tokens", task.length, task.name, least));
  }

  std::vector<std::vector<TokenId>> fillers(filler_sentences.size());
  std::ranges::transform(filler_sentences, fillers.begin(), [&](const char* text) { return tokenizer.encode(text); });
  std::ranges::stable_sort(puzzle.facts, {}, &Fact::depth);
  Tokens filled = 0;
  const auto fill_to = [&](double depth) {
    while (true) {
      const std::vector<TokenId>& sentence = fillers[draws.below(fillers.size())];
      if (filled + std::ssize(sentence) > static_cast<Tokens>(depth * (task.length - least))) return;
      append(sentence);
      filled += std::ssize(sentence);
    }
  };
  for (const Fact& fact : puzzle.facts) {
    fill_to(fact.depth);
    append(tokenizer.encode(fact.sentence));
  }
  fill_to(1);
  append(ending);
  return ids;
}

}  // namespace

const std::vector<std::string>& task_names() {
  static const std::vector<std::string> names{"needle", "multi-key", "variables"};
  return names;
}

double Question::score(std::string_view answer) const {
  const auto is_named = [&](const std::string& word) { return answer.find(word) != std::string_view::npos; };
  return static_cast<double>(std::ranges::count_if(expected, is_named)) / static_cast<double>(expected.size());
}

Question make_question(const Tokenizer& tokenizer, const TaskSpec& task, int sample, std::uint64_t seed) {
  TaskDraws draws(random_bits(seed, sample));
  const double depth = (sample + 0.5) / task.samples;
  const Puzzle puzzle = task.name == "variables" ? variables_puzzle(depth, draws)
                                                 : passcode_puzzle(task.name == "needle" ? 1 : 4, depth, draws);
  return {spell_out(tokenizer, task, puzzle, draws), puzzle.answer_tokens, puzzle.expected};
}

}  // namespace serve::detail
