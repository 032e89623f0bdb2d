#pragma once
// One measurement of quality, from its settings to its result file.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include <serve/core/progress.hpp>
#include <serve/policy/any.hpp>
#include <serve/study/any_engine.hpp>
#include <serve/study/catalogue.hpp>
#include <serve/text/tokenizer.hpp>

#include "src/results/settings.hpp"

namespace serve::detail {

inline constexpr std::string_view no_baseline = "none";
inline constexpr std::string_view sampled_text = "sampled";

struct EvalOptions {
  std::string baseline = "bf16";  ///< A scheme, or no_baseline.
  std::string baseline_model;     ///< Empty for the model itself.

  std::string text = "wikitext-2";  ///< That, a file, or sampled_text.
  int windows = 16;
  Tokens window = 512;
  std::optional<Tokens> context;
  bool cached_context = false;
  bool attention = false;

  std::vector<std::string> tasks;
  std::vector<Tokens> task_lengths;
  int task_samples = 20;
  bool question_after_eviction = false;

  /// A window's first tokens, which are its prompt and are not scored.
  Tokens context_tokens() const { return context.value_or(window / 2); }
  /// Rising, with the default if none was given.
  std::vector<Tokens> lengths_of_tasks() const;
  EvalOptions without_windows() const {
    return {.baseline = baseline,
            .baseline_model = baseline_model,
            .windows = 0,
            .tasks = tasks,
            .task_lengths = task_lengths,
            .task_samples = task_samples,
            .question_after_eviction = question_after_eviction};
  }

  /// Throws InputError for options that contradict each other.
  void check() const;
};

struct EvalSettings {
  /// Each running window brings a row of the whole vocabulary a step, so fewer run at once than in a benchmark.
  EngineSettings engine{.options = {.max_num_seqs = 16}};
  EvalOptions eval;
};

/// Each flag's name begins with `prefix`. The options must outlive the flags.
void add_eval_flags(Flags& flags, EvalOptions& options, const std::string& prefix = "");
void add_eval_flags(Flags& flags, EvalSettings& settings);

struct TextWindows {
  std::vector<std::vector<TokenId>> ids;
  std::vector<Tokens> starts;  ///< Of each, among the text's tokens. Sampled windows have none.
  std::string sha256;          ///< Of the text, with LF line endings.
};

/// A file, or `wikitext-2`, which is downloaded once. Line endings become LF, so that they change no token.
std::string read_eval_text(const std::string& source, const Progress& progress);

/// Windows that do not overlap, spread evenly over the text. Each begins with the tokenizer's `bos`, if it has one.
/// Throws InputError if the text is too short for them.
TextWindows cut_windows(const Tokenizer& tokenizer, const std::string& text, const EvalOptions& options);

// Synthetic long-context tasks in the manner of RULER (Hsieh et al., 2024): a few facts hidden among filler, and a
// question. The wording is our own, so scores do not compare with published ones.

const std::vector<std::string>& task_names();

struct Question {
  std::vector<TokenId> prompt;
  Tokens answer_tokens = 0;  ///< The most that the answer may have.
  std::vector<std::string> expected;
  Tokens question_tokens = 0;  ///< The prompt's last, which ask and begin the answer.

  /// The share of the expected words that are in `answer`.
  double score(std::string_view answer) const;
};

struct TaskSpec {
  std::string name;
  Tokens length = 0;  ///< Of a prompt and its answer, to within one sentence below it.
  int samples = 0;
};

/// Over a task's samples, the fact that is asked for moves evenly from the filler's start to its end.
/// Throws InputError if the length has no room for the facts.
Question make_question(const Tokenizer& tokenizer, const TaskSpec& task, int sample, std::uint64_t seed);

/// Means over the texts, for one query head.
struct HeadAttention {
  static constexpr int recent_tokens = 4;

  int layer = 0;  ///< Among the attention layers.
  int head = 0;
  double first = 0;    ///< The weight on the first token.
  double recent = 0;   ///< That on the last few, its own among them.
  double entropy = 0;  ///< Of the weights, in nats.
};

/// Each text needs at least two tokens. The options' pool and parameters are not used.
std::vector<HeadAttention> probe_attention(const Model& model, EngineOptions options, AnyQuant quant,
                                           std::span<const std::vector<TokenId>> texts);

/// One scored token. Logarithms are natural. Without a baseline, only `loss` is set.
struct TokenScore {
  double loss = 0;  ///< Minus the log-probability of the text's token.
  double baseline_loss = 0;
  double kl = 0;
  bool same_top = false;
};

struct TaskScores {
  TaskSpec task;
  std::vector<double> scores;  ///< By sample.
  std::vector<double> baseline_scores;
};

struct EvalRun {
  EngineInfo engine;
  std::optional<EngineInfo> baseline;
  TextWindows text;
  std::vector<std::vector<TokenScore>> windows;
  Bytes cache_bytes = 0;  ///< The most that a window kept.
  Tokens prefix_hit_tokens = 0;
  std::vector<TaskScores> tasks;
  std::vector<HeadAttention> attention;
};

/// KL(baseline || other), from two rows that each list the whole vocabulary, in any order.
double kl_divergence(std::span<const TokenLogprob> baseline, std::span<const TokenLogprob> other);

/// Whatever is wrong with the settings or the text is found before any weights are loaded.
EvalRun run_eval(const EvalSettings& settings, const Catalogue& policies, const Progress& progress = {});

/// The result file's content. `servelab keys quality` lists the keys.
nlohmann::ordered_json eval_json(const EvalSettings& settings, const EvalRun& run);

/// That content, for a terminal.
std::string eval_table(const nlohmann::ordered_json& result);

// Whether a measurement of quality would put the policies to work. One that never acts loses nothing, and a KL
// divergence of 0 would pass for a finding.

/// Each names a lossy policy that would never act there, and why. It is empty if all would.
struct IdlePolicies {
  std::string in_windows;
  std::string everywhere;  ///< In the tasks too.
};

/// It reads only the model's shape.
IdlePolicies idle_policies(const EvalSettings& settings, const Catalogue& policies, const Progress& progress = {});

}  // namespace serve::detail
