#include "tools/eval/eval.hpp"

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include <fmt/format.h>

#include <serve/backend/backends.hpp>
#include <serve/study/catalogue.hpp>

#include "src/support/words.hpp"
#include "tools/eval/eval_engine.hpp"
#include "tools/run/bench.hpp"

namespace serve::detail {
namespace {

EngineOptions without_tiers(EngineOptions options) {
  options.host_memory = options.disk_memory = std::nullopt;
  options.disk_folder.clear();
  options.preemption_mode = PreemptionMode::recompute;
  return options;
}

class Evaluation {
 public:
  Evaluation(const EvalSettings& settings, const Progress& progress)
      : settings_(settings.engine),
        options_(settings.eval),
        progress_(progress ? progress : [](std::string_view, std::int64_t, std::int64_t) {}),
        batch_slots_(std::clamp<std::int64_t>(
            options_.windows, 1, settings_.options.max_num_seqs.value_or(SimulatedRuntime{}.max_num_seqs))) {
    settings_.options.progress = progress;
  }

  EvalRun run(const Catalogue& policies) && {
    check_settings(policies);
    // The text comes first, so that a wrong one costs no download.
    const bool reads_text = options_.windows > 0 && options_.text != sampled_text;
    const std::string text = reads_text ? read_eval_text(options_.text, progress_) : "";
    model_ = model_for(settings_, policies.maker(settings_.policies), progress_);
    check_length();
    if (has_baseline() && options_.baseline_model.empty() && !model_.shape.stored.empty()) {
      throw InputError(
          model_.name +
          " is quantized already, and would be compared with itself; name its original with --baseline-model");
    }
    if (reads_text) run_.text = cut_windows(tokenizer(), text, options_);
    plan_tasks();
    measure(policies);
    if (options_.attention) probe(policies);
    return std::move(run_);
  }

 private:
  void measure(const Catalogue& policies) {
    EvalEngine engine = start(policies, settings_, model_);
    std::optional<EvalEngine> baseline;
    if (has_baseline()) baseline.emplace(start(policies, baseline_settings(), baseline_model()));
    run_.engine = engine.info();
    if (baseline) run_.baseline = baseline->info();
    if (baseline && options_.text == sampled_text) sample_windows(*baseline);
    score_windows(engine, baseline ? &*baseline : nullptr);
    for (TaskScores& task : run_.tasks) {
      task.scores = answer(engine, task.task);
      if (baseline) task.baseline_scores = answer(*baseline, task.task);
    }
  }

  /// It describes the model and not the policies, so it runs as the baseline does.
  void probe(const Catalogue& policies) {
    std::vector<std::vector<TokenId>> contexts = run_.text.ids;
    for (std::vector<TokenId>& context : contexts) {
      context.resize(options_.context_tokens());
    }
    const std::string quant = has_baseline() ? options_.baseline : PolicyNames().quant;
    EngineOptions options = without_tiers(settings_.options);
    options.async_scheduling.reset();  // The probe reads each step's signals as soon as it is done.
    run_.attention = probe_attention(baseline_model(), options, policies.quant(quant), contexts);
  }

  bool has_baseline() const { return canonical_name(options_.baseline) != no_baseline; }
  Tokens longest_task() const { return options_.tasks.empty() ? 0 : options_.lengths_of_tasks().back(); }
  Tokens window_tokens() const { return options_.windows > 0 ? options_.window : 0; }

  void check_settings(const Catalogue& policies) const {
    options_.check();
    if (backend_traits(settings_.options.backend).simulated) {
      throw InputError("quality cannot be measured on the sim back end, which has no tensors");
    }
    policies.maker(settings_.policies);
    if (has_baseline()) policies.quant(options_.baseline);
    if (options_.cached_context && canonical_name(settings_.policies.cache) == "none") {
      throw InputError("--cached-context needs a prefix cache, such as --cache lru");
    }
  }

  void check_length() const {
    const Tokens limit = settings_.options.max_model_len.value_or(model_.shape.max_positions);
    for (const auto& [flag, tokens] : {std::pair{"window", window_tokens()}, {"task-lengths", longest_task()}}) {
      if (tokens > limit)
        throw InputError(fmt::format("--{} {} is beyond the model length of {}", flag, tokens, limit));
    }
  }

  const Tokenizer& tokenizer() {
    if (model_.folder.empty()) {
      throw InputError(model_.name + " is a built-in shape, which has no tokenizer; give --model a folder or a hub id");
    }
    return tokenizer_ ? *tokenizer_ : tokenizer_.emplace(Tokenizer::load(model_.folder));
  }

  void plan_tasks() {
    for (const std::string& name : options_.tasks) {
      for (const Tokens length : options_.lengths_of_tasks()) {
        const TaskSpec task{name, length, options_.task_samples};
        make_question(tokenizer(), task, 0, settings_.options.seed);
        run_.tasks.push_back({task});
      }
    }
  }

  /// The same back end and limits, with no policy of the user's and a pool of its own size.
  EngineSettings baseline_settings() const {
    EngineSettings settings = settings_;
    settings.policies = {.cache = "none", .quant = options_.baseline};
    settings.options.settings.clear();
    settings.options.cache_memory.reset();
    settings.options.num_blocks.reset();
    settings.options = without_tiers(settings.options);
    return settings;
  }

  Model baseline_model() const {
    if (options_.baseline_model.empty()) return model_;
    Model model = open_model(options_.baseline_model, progress_);
    if (model.shape.vocabulary != model_.shape.vocabulary) {
      throw InputError(fmt::format("--baseline-model {} has a vocabulary of {} tokens, and {} has {}", model.name,
                                   model.shape.vocabulary, model_.name, model_.shape.vocabulary));
    }
    return model;
  }

  EvalEngine start(const Catalogue& policies, const EngineSettings& settings, const Model& model) const {
    return {policies, settings, model, window_tokens(), longest_task(), batch_slots_};
  }

  /// A window is as many texts as fill it. Each begins with a random token, and goes on at temperature 1 until the
  /// model ends it: one that is made to write past its end soon repeats itself, and is then too easy to predict.
  void sample_windows(EvalEngine& baseline) {
    std::vector<std::vector<TokenId>>& windows = run_.text.ids;
    windows.resize(options_.windows);
    const Tokens total = options_.windows * options_.window;
    for (Tokens done = 0; done < total;) {
      std::vector<Submission> requests;
      std::vector<std::size_t> unfilled;
      for (std::size_t i = 0; i < windows.size() && std::ssize(requests) < batch_slots_; ++i) {
        const Tokens room = options_.window - std::ssize(windows[i]);
        if (room == 0) continue;
        const std::uint64_t seed = random_bits(random_bits(settings_.options.seed, i), room);
        const auto first = static_cast<TokenId>(random_below(~seed, 0, model_.text_vocabulary));
        windows[i].push_back(first);
        ++done;
        if (room == 1) continue;
        requests.push_back({.prompt = {first}, .max_tokens = room - 1, .sampling = {.temperature = 1, .seed = seed}});
        unfilled.push_back(i);
      }
      const auto outputs = baseline.generate(requests, [&] { progress_("sampling the text", ++done, total); });
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        windows[unfilled[i]].insert(windows[unfilled[i]].end(), outputs[i].begin(), outputs[i].end());
      }
    }
    progress_("sampling the text", total, total);
  }

  /// Every scored token is forced in a step of its own, so it sees the cache as generated text would.
  Submission scoring_request(std::size_t window) const {
    const std::vector<TokenId>& ids = run_.text.ids[window];
    const auto split = ids.begin() + options_.context_tokens();
    return {.prompt = std::vector(ids.begin(), split),
            .max_tokens = ids.end() - split,
            .sampling = {.logprobs = has_baseline() ? model_.shape.vocabulary : 0},
            .ignore_eos = true,
            .forced_output = std::vector(split, ids.end()),
            .cache_salt = std::to_string(window)};
  }

  void score_windows(EvalEngine& engine, EvalEngine* baseline) {
    const std::size_t windows = run_.text.ids.size();
    const Tokens total = options_.windows * (options_.window - options_.context_tokens());
    Tokens done = 0;
    run_.windows.resize(windows);
    for (std::size_t first = 0; first < windows; first += batch_slots_) {
      std::vector<Submission> requests;
      for (std::size_t i = first; i < std::min<std::size_t>(first + batch_slots_, windows); ++i) {
        requests.push_back(scoring_request(i));
      }
      if (options_.cached_context) cache_contexts(engine, requests);
      const auto take = [&](std::size_t request, const Sample& row, const Sample* baseline_row) {
        run_.windows[first + request].push_back(score_of(row, baseline_row));
        progress_("scoring", ++done, total);
      };
      for (const Outcome& outcome : engine.score(requests, baseline, take)) {
        if (options_.cached_context && outcome.prefix_hit_tokens == 0) {
          throw InputError(
              std::string("--cached-context: a context was not in the cache; it needs more than a page, and room") +
              (engine.info().has_lower_tier() ? ", and a tier policy that loads one so short, as vllm-offload does"
                                              : ""));
        }
        run_.cache_bytes = std::max(run_.cache_bytes, outcome.cache_bytes);
        run_.prefix_hit_tokens += outcome.prefix_hit_tokens;
      }
    }
  }

  static void cache_contexts(EvalEngine& engine, std::vector<Submission> requests) {
    for (Submission& request : requests) {
      request = {.prompt = request.prompt, .max_tokens = 1, .cache_salt = request.cache_salt};
    }
    engine.generate(requests, [] {});
    engine.push_cache_down();
  }

  static TokenScore score_of(const Sample& row, const Sample* baseline_row) {
    if (baseline_row == nullptr) return {.loss = -row.logprob};
    return {.loss = -row.logprob,
            .baseline_loss = -baseline_row->logprob,
            .kl = kl_divergence(baseline_row->top, row.top),
            .same_top = baseline_row->top.front().token == row.top.front().token};
  }

  /// One question at a time: its prompt fills a batch by itself, and the pool need hold no more.
  std::vector<double> answer(EvalEngine& engine, const TaskSpec& task) {
    const std::string label =
        fmt::format("{} at {} tokens, in {} and {}", task.name, task.length, engine.info().quant, engine.info().cache);
    std::vector<double> scores;
    for (int sample = 0; sample < task.samples; ++sample) {
      const Question question = make_question(tokenizer(), task, sample, settings_.options.seed);
      // Fed as forced output, the question is read as generated tokens are: after the prompt's eviction, and sparsely.
      const Tokens later = options_.question_after_eviction ? question.question_tokens : 0;
      const auto cut = question.prompt.end() - later;
      const Submission request{.prompt = std::vector(question.prompt.begin(), cut),
                               .max_tokens = later + question.answer_tokens,
                               .forced_output = std::vector(cut, question.prompt.end())};
      const auto outputs = engine.generate({&request, 1}, [&] { progress_(label, sample, task.samples); });
      scores.push_back(question.score(tokenizer().decode(std::span(outputs.front()).subspan(later))));
    }
    progress_(label, task.samples, task.samples);
    return scores;
  }

  EngineSettings settings_;
  const EvalOptions& options_;
  Progress progress_;
  std::int64_t batch_slots_;  ///< Windows that run at once.
  Model model_;
  std::optional<Tokenizer> tokenizer_;
  EvalRun run_;
};

}  // namespace

// The terms q - p add up to nothing, but with them no term is negative, and the rounding of the rows' normalisers
// cancels. That is what resolves divergences below a float's precision.
double kl_divergence(std::span<const TokenLogprob> baseline, std::span<const TokenLogprob> other) {
  std::vector<float> log_q(other.size());
  for (const auto& [token, logprob] : other) {
    log_q[token] = logprob;
  }
  double sum = 0;
  for (const auto& [token, log_p] : baseline) {
    const double p = std::exp(double{log_p});
    const double q = std::exp(double{log_q[token]});
    sum += (p > 0 ? p * (double{log_p} - log_q[token]) : 0) + (q - p);
  }
  return std::max(sum, 0.0);
}

EvalRun run_eval(const EvalSettings& settings, const Catalogue& policies, const Progress& progress) {
  return Evaluation(settings, progress).run(policies);
}

}  // namespace serve::detail
