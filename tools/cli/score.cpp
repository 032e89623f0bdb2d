#include <algorithm>
#include <limits>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <serve/study/catalogue.hpp>

#include "src/engine/lifecycle.hpp"
#include "src/support/json.hpp"
#include "tools/cli/command.hpp"
#include "tools/run/bench.hpp"

namespace serve::detail {
namespace {

Submission read_request(const Json& line, int top) {
  const Json* prompt = find_member(line, "prompt");
  const Json* continuation = find_member(line, "continuation");
  if (prompt == nullptr) throw InputError(R"(expected "prompt" with a list of token ids)");
  Submission request{.prompt = token_ids(*prompt, "prompt"), .sampling = {.logprobs = top}, .ignore_eos = true};
  if (continuation != nullptr && !continuation->is_null()) {
    request.forced_output = token_ids(*continuation, "continuation");
  }
  request.max_tokens = request.forced_output.size() + 1;
  return request;
}

/// JSON has no infinity.
float finite(float logprob) { return std::max(logprob, std::numeric_limits<float>::lowest()); }

std::string scores_line(const std::vector<Sample>& rows) {
  std::vector<std::string> id_rows;
  std::vector<std::string> logprob_rows;
  std::vector<float> forced;
  for (const Sample& row : rows) {
    std::vector<TokenId> ids;
    std::vector<float> logprobs;
    for (const auto& [token, logprob] : row.top) {
      ids.push_back(token);
      logprobs.push_back(finite(logprob));
    }
    id_rows.push_back(fmt::format("[{}]", fmt::join(ids, ",")));
    logprob_rows.push_back(fmt::format("[{}]", fmt::join(logprobs, ",")));
    forced.push_back(finite(row.logprob));
  }
  forced.pop_back();  // The last row follows the whole continuation.
  return fmt::format("{{\"top_ids\":[{}],\"top_logprobs\":[{}],\"continuation_logprobs\":[{}]}}\n",
                     fmt::join(id_rows, ","), fmt::join(logprob_rows, ","), fmt::join(forced, ","));
}

class Score final : public Command {
 public:
  explicit Score(const Catalogue& policies) : policies_(&policies) {}

  void declare(Flags& flags) override {
    flags.add("input", input_, "FILE", R"(lines of {"prompt": [ids], "continuation": [ids]}; - is standard input)");
    flags.add("top", top_, {}, "how many of the likeliest tokens each row lists");
    add_engine_flags(flags, settings_);
  }

  void run() override {
    require_tensors(settings_, "score");
    const EngineMaker make_engine = policies_->maker(settings_.policies);
    // The input comes first, so that a wrong one costs no download.
    Workload workload;
    read_json_lines(input_, [&](const Json& line, std::int64_t number) {
      workload.add(read_request(line, top_));
      line_numbers_.push_back(number);
    });
    const Progress progress = terminal_progress();
    const Model model = model_for(settings_, make_engine, progress);
    check_requests(workload, model.shape);

    settings_.options.progress = progress;
    const StepObserver show_progress = token_progress(workload, progress);
    const Result result = make_engine(model, settings_.options)->run(workload, [&](const StepReport& report) {
      for (const Outcome& outcome : report.ended) {
        if (!outcome.completed()) refuse(number(outcome.id), outcome.reason);
      }
      show_progress(report);
    });
    for (const RequestRecord& request : result.requests) {
      fmt::print("{}", scores_line(request.output));
    }
  }

 private:
  void check_requests(const Workload& workload, const ModelShape& shape) const {
    if (top_ > shape.vocabulary) {
      throw InputError(fmt::format("--top {}: the model has only {} tokens", top_, shape.vocabulary));
    }
    const Tokens limit = settings_.options.max_model_len.value_or(shape.max_positions);
    for (std::int64_t index = 0; index < std::ssize(workload.arrivals); ++index) {
      const Submission& request = workload.arrivals[index].request;
      try {
        check_submission(request, shape);
      } catch (const InputError& error) {
        refuse(index, error.what());
      }
      // The engine would cut such a request short, and its last rows would be missing.
      const Tokens length = request.prompt.size() + request.forced_output.size();
      if (length >= limit) {
        refuse(index, fmt::format("{} tokens leave no room for another within the model length of {}", length, limit));
      }
    }
  }

  [[noreturn]] void refuse(std::int64_t request, std::string_view cause) const {
    throw InputError(fmt::format("{}:{}: {}", input_, line_numbers_[request], cause));
  }

  const Catalogue* policies_;
  EngineSettings settings_;
  std::string input_;
  int top_ = 16;
  std::vector<std::int64_t> line_numbers_;  ///< By request.
};

}  // namespace

std::unique_ptr<Command> score_command(const Catalogue& policies) { return std::make_unique<Score>(policies); }

}  // namespace serve::detail
