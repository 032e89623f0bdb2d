// From scored tokens to means with standard errors, as a file and as a table.

#include <algorithm>
#include <cmath>
#include <ctime>
#include <functional>
#include <map>
#include <numeric>

#include <fmt/chrono.h>
#include <nlohmann/json.hpp>

#include "src/results/result_file.hpp"
#include "src/support/format_versions.hpp"
#include "src/support/words.hpp"
#include "tools/eval/eval.hpp"

namespace serve::detail {
namespace {

using Object = nlohmann::ordered_json;
using Quantity = std::function<double(const TokenScore&)>;

struct Mean {
  double value = 0;
  std::optional<double> error;  ///< The standard error. One sample has none.

  /// To first order.
  Mean exponential() const { return {std::exp(value), error ? std::optional(*error * std::exp(value)) : std::nullopt}; }
};

Mean mean_of(const std::vector<double>& samples) {
  const auto count = static_cast<double>(samples.size());
  const double mean = std::accumulate(samples.begin(), samples.end(), 0.0) / count;
  if (samples.size() == 1) return {mean};
  double squares = 0;
  for (const double sample : samples) {
    squares += (sample - mean) * (sample - mean);
  }
  return {mean, std::sqrt(squares / (count - 1) / count)};
}

/// The tokens of a window share a topic and a cache, so it is these means that count as independent samples.
std::vector<double> window_means(const EvalRun& run, std::size_t first, std::size_t end, const Quantity& quantity) {
  std::vector<double> means;
  for (const std::vector<TokenScore>& window : run.windows) {
    double sum = 0;
    for (std::size_t token = first; token < end; ++token) {
      sum += quantity(window[token]);
    }
    means.push_back(sum / static_cast<double>(end - first));
  }
  return means;
}

void put_mean(Object& json, const std::string& key, const Mean& mean) {
  json[key] = mean.value;
  json[key + "_se"] = mean.error ? Object(*mean.error) : Object();
}

/// Of the scored tokens from `first` to before `end`, in every window.
Object means_json(const EvalRun& run, std::size_t first, std::size_t end) {
  const auto mean = [&](const Quantity& quantity) { return mean_of(window_means(run, first, end, quantity)); };
  Object json;
  put_mean(json, "perplexity", mean(&TokenScore::loss).exponential());
  if (!run.baseline) return json;
  put_mean(json, "baseline_perplexity", mean(&TokenScore::baseline_loss).exponential());
  put_mean(json, "perplexity_ratio",
           mean([](const TokenScore& token) { return token.loss - token.baseline_loss; }).exponential());
  put_mean(json, "kl", mean(&TokenScore::kl));
  put_mean(json, "top_agreement", mean(&TokenScore::same_top));
  return json;
}

void add_kl_percentiles(Object& json, const EvalRun& run) {
  std::vector<double> all;
  for (const std::vector<TokenScore>& window : run.windows) {
    std::ranges::transform(window, std::back_inserter(all), &TokenScore::kl);
  }
  std::ranges::sort(all);
  for (const auto& [key, percent] : {std::pair{"kl_median", 50}, {"kl_p99", 99}, {"kl_max", 100}}) {
    json[key] = all[ceil_div(all.size() * percent, 100) - 1];
  }
}

/// The means again over stretches of the windows, as an object of columns. A loss that compounds shows here.
Object positions_json(const EvalRun& run, Tokens context) {
  constexpr std::size_t most_stretches = 8;
  const std::size_t scored = run.windows.front().size();
  const std::size_t stretches = std::min(most_stretches, scored);
  Object json;
  for (std::size_t i = 0; i < stretches; ++i) {
    const std::size_t end = (i + 1) * scored / stretches;
    json["position"].push_back(context + end);
    const Object means = means_json(run, i * scored / stretches, end);
    for (const auto& [key, value] : means.items()) {
      json[key].push_back(value);
    }
  }
  return json;
}

void add_window_scores(Object& json, const EvalOptions& options, const EvalRun& run) {
  const std::size_t scored = run.windows.front().size();
  json["scored_tokens"] = run.windows.size() * scored;
  json.update(means_json(run, 0, scored));
  if (run.baseline) add_kl_percentiles(json, run);
  json["cache_bytes"] = run.cache_bytes;
  json["prefix_hit_tokens"] = run.prefix_hit_tokens;
  json["text"] = {{"source", options.text},   {"sha256", run.text.sha256},           {"windows", options.windows},
                  {"window", options.window}, {"context", options.context_tokens()}, {"starts", run.text.starts}};
  json["by_window"]["loss"] = window_means(run, 0, scored, &TokenScore::loss);
  if (run.baseline) json["by_window"]["kl"] = window_means(run, 0, scored, &TokenScore::kl);
  json["positions"] = positions_json(run, options.context_tokens());
}

/// A head is a sink if it gives the first token more than half of its weight.
void add_attention(Object& json, const std::vector<HeadAttention>& heads) {
  const int first_deep_layer = (heads.back().layer + 1) / 2;
  std::vector<double> on_first;
  std::vector<double> deep_sinks;
  Object& columns = json["attention"];
  for (const HeadAttention& head : heads) {
    columns["layer"].push_back(head.layer);
    columns["head"].push_back(head.head);
    columns["first_token"].push_back(head.first);
    columns["recent_tokens"].push_back(head.recent);
    columns["entropy"].push_back(head.entropy);
    on_first.push_back(head.first);
    if (head.layer >= first_deep_layer) deep_sinks.push_back(head.first > 0.5 ? 1 : 0);
  }
  json["first_token_attention"] = mean_of(on_first).value;
  json["deep_sink_heads"] = mean_of(deep_sinks).value;
}

std::string eval_line(std::string_view label, std::string_view text) { return fmt::format("{:<16}{}\n", label, text); }

/// "12.31 +- 0.52". JSON has no infinity, so a value that is none reads as null.
std::string with_error(const Object& json, const std::string& key, double factor = 1) {
  const Object& value = json.at(key);
  const Object& error = json.at(key + "_se");
  return fmt::format("{:.5g}{}", value.is_number() ? factor * value.get<double>() : HUGE_VAL,
                     error.is_number() ? fmt::format(" +- {:.2g}", factor * error.get<double>()) : "");
}

std::string describe_subject(const Object& provenance) {
  const Object& backend = provenance.at("backend");
  std::string caveats;
  for (const Object& caveat : provenance.at("caveats")) {
    caveats += "; " + caveat.get<std::string>();
  }
  const auto cache = provenance.at("cache").get<std::string>();
  return fmt::format("{} in {}{}, on {} with {} activations{}", provenance.at("model").at("name").get<std::string>(),
                     provenance.at("quant").get<std::string>(), cache == "none" ? "" : " under " + cache,
                     backend.at("name").get<std::string>(), backend.at("activations").get<std::string>(), caveats);
}

std::string describe_windows(const Object& result) {
  const Object& text = result.at("text");
  std::string lines =
      eval_line("Text", fmt::format("{}: {} tokens scored, in {} windows of {}", text.at("source").get<std::string>(),
                                    result.at("scored_tokens").get<Tokens>(), text.at("windows").get<Tokens>(),
                                    text.at("window").get<Tokens>()));
  lines += eval_line("Cache", format_size(result.at("cache_bytes").get<Bytes>()) + " a window");
  lines += "\n" + eval_line("Perplexity", with_error(result, "perplexity"));
  if (!result.contains("kl")) return lines;
  lines += eval_line("  baseline", with_error(result, "baseline_perplexity"));
  lines += eval_line("  ratio", with_error(result, "perplexity_ratio"));
  lines += eval_line("KL (nats)", fmt::format("{}; median {:.3g}, p99 {:.3g}", with_error(result, "kl"),
                                              result.at("kl_median").get<double>(), result.at("kl_p99").get<double>()));
  return lines + eval_line("Same top (%)", with_error(result, "top_agreement", 100));
}

/// A row for each attention layer and a column for each query head.
std::string describe_attention(const Object& result) {
  std::string lines =
      "\n" +
      eval_line("Attention",
                fmt::format("{:.1f}% on the first token; in the deeper layers, {:.0f}% of heads give it over half",
                            100 * result.at("first_token_attention").get<double>(),
                            100 * result.at("deep_sink_heads").get<double>()));
  const Object& columns = result.at("attention");
  std::map<int, std::string> rows;
  for (std::size_t i = 0; i < columns.at("layer").size(); ++i) {
    rows[columns.at("layer")[i].get<int>()] += fmt::format("{:4.0f}", 100 * columns.at("first_token")[i].get<double>());
  }
  for (const auto& [layer, row] : rows) {
    lines += eval_line(fmt::format("  layer {} (%)", layer), row);
  }
  return lines;
}

}  // namespace

Object eval_json(const EvalSettings& settings, const EvalRun& run) {
  Object json = {{"format_version", eval_format_version},
                 {"kind", "eval"},
                 {"date", fmt::format("{:%Y%m%d-%H%M%S}", fmt::gmtime(std::time(nullptr)))}};
  if (!run.windows.empty()) add_window_scores(json, settings.eval, run);
  if (!run.attention.empty()) add_attention(json, run.attention);
  if (!run.tasks.empty()) json["question_after_eviction"] = settings.eval.question_after_eviction;
  for (const auto& [task, scores, baseline_scores] : run.tasks) {
    Object& entry = json["tasks"][task.name][std::to_string(task.length)];
    put_mean(entry, "accuracy", mean_of(scores));
    if (run.baseline) put_mean(entry, "baseline_accuracy", mean_of(baseline_scores));
    entry["samples"] = scores.size();
    entry["scores"] = scores;
    if (run.baseline) entry["baseline_scores"] = baseline_scores;
  }
  EvalSettings copy = settings;
  fill_in_defaults(copy.engine, run.engine);
  Flags flags;
  add_eval_flags(flags, copy);
  json["provenance"] = engine_provenance(run.engine);
  json["provenance"]["settings"] = flags_json(flags);
  if (run.baseline) json["baseline"] = engine_provenance(*run.baseline);
  return json;
}

std::string eval_table(const Object& result) {
  std::string text = eval_line("Measured", describe_subject(result.at("provenance")));
  if (result.contains("baseline")) text += eval_line("Baseline", describe_subject(result.at("baseline")));
  if (result.contains("text")) text += describe_windows(result);
  if (result.contains("attention")) text += describe_attention(result);
  const Object tasks = result.value("tasks", Object::object());
  if (!tasks.empty()) text += "\n";
  for (const auto& [name, lengths] : tasks.items()) {
    for (const auto& [length, entry] : lengths.items()) {
      const std::string baseline =
          entry.contains("baseline_accuracy") ? "; baseline " + with_error(entry, "baseline_accuracy", 100) : "";
      text += eval_line(name + " (%) ",
                        fmt::format("{} at {} tokens{}", with_error(entry, "accuracy", 100), length, baseline));
    }
  }
  return text;
}

}  // namespace serve::detail
