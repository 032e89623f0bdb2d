#pragma once
// What a measurement of quality is, as `servelab eval` and a study's manifest set it. See docs/quality.md.

#include <string>
#include <string_view>
#include <vector>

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
            .task_samples = task_samples};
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

}  // namespace serve::detail
