#pragma once
// One measurement of quality, from its settings to its result file.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include <serve/study/catalogue.hpp>

#include "tools/eval/attention_probe.hpp"
#include "tools/eval/settings.hpp"
#include "tools/eval/tasks.hpp"
#include "tools/eval/text.hpp"

namespace serve::detail {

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

/// The result file's content. docs/quality.md lists the keys.
nlohmann::ordered_json eval_json(const EvalSettings& settings, const EvalRun& run);

/// That content, for a terminal.
std::string eval_table(const nlohmann::ordered_json& result);

}  // namespace serve::detail
