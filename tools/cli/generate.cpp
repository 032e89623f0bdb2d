#include <cstdio>
#include <optional>
#include <string>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <serve/study/any_engine.hpp>
#include <serve/study/catalogue.hpp>
#include <serve/text/chat.hpp>
#include <serve/text/tokenizer.hpp>

#include "src/engine/lifecycle.hpp"
#include "src/results/settings.hpp"
#include "src/results/tables.hpp"
#include "src/support/json.hpp"
#include "src/text/unicode.hpp"
#include "tools/cli/command.hpp"
#include "tools/run/bench.hpp"

namespace serve::detail {
namespace {

/// One of `text`, `messages` and `ids` is not empty.
struct PromptLine {
  std::int64_t number = 0;  ///< Of the line, within its file.
  std::string id;           ///< The user's own, as JSON; empty if there is none.
  std::string text;
  std::vector<ChatMessage> messages;
  std::vector<TokenId> ids;
  std::optional<Tokens> max_tokens;
};

/// Tables that are saved as JSON write null for an empty cell.
const Json* given_member(const Json& object, std::string_view key) {
  const Json* member = find_member(object, key);
  return member == nullptr || member->is_null() ? nullptr : member;
}

std::vector<ChatMessage> read_messages(const Json& list) {
  constexpr const char* form = R"("messages" must be a list of objects, each with the texts "role" and "content")";
  if (!list.is_array()) throw InputError(form);
  std::vector<ChatMessage> messages;
  for (const Json& item : list) {
    const auto text_of = [&](std::string_view key) {
      const Json* member = item.is_object() ? find_member(item, key) : nullptr;
      if (member == nullptr || !member->is_string()) throw InputError(form);
      return member->get<std::string>();
    };
    messages.push_back({text_of("role"), text_of("content")});
  }
  return messages;
}

Tokens read_max_tokens(const Json& value) {
  try {
    return to_whole(value.is_string() ? value.get<std::string>() : json_text(value), {1, 1e12});
  } catch (const InputError& error) {
    throw InputError(fmt::format(R"("max_tokens": {:.100})", error.what()));
  }
}

PromptLine read_prompt_line(const Json& object, std::int64_t number) {
  const Json* prompt = given_member(object, "prompt");
  const Json* messages = given_member(object, "messages");
  if ((prompt == nullptr) == (messages == nullptr)) throw InputError(R"(expected either "prompt" or "messages")");
  PromptLine line{.number = number};
  if (messages != nullptr) {
    line.messages = read_messages(*messages);
  } else if (prompt->is_string()) {
    line.text = prompt->get<std::string>();
  } else if (prompt->is_array()) {
    line.ids = token_ids(*prompt, "prompt");
  } else {
    throw InputError(R"("prompt" must be a text or a list of token ids)");
  }
  if (line.text.empty() && line.messages.empty() && line.ids.empty()) throw InputError("the prompt is empty");
  if (const Json* id = given_member(object, "id")) line.id = json_text(*id);
  if (const Json* limit = given_member(object, "max_tokens")) line.max_tokens = read_max_tokens(*limit);
  return line;
}

struct Answer {
  std::vector<TokenId> ids;
  std::optional<Outcome> outcome;
};

std::string answer_line(const PromptLine& line, std::span<const TokenId> ids, const Outcome& outcome,
                        const Tokenizer& tokenizer) {
  const bool stopped = outcome.ending == Ending::stop;
  const std::string text = tokenizer.decode(ids.first(ids.size() - (stopped ? 1 : 0)), SpecialTokens::skip);
  const std::string ending = outcome.completed() ? (stopped ? R"("stop")" : R"("length")")
                                                 : R"("refused","error":)" + json_text(Json(outcome.reason));
  return fmt::format(R"({{{}"text":{},"ids":[{}],"finish_reason":{},"prompt_tokens":{},"cache_bytes":{}}})"
                     "\n",
                     line.id.empty() ? "" : R"("id":)" + line.id + ",", json_text(Json(text)), fmt::join(ids, ","),
                     ending, outcome.prompt_length, outcome.cache_bytes);
}

std::vector<PromptLine> read_prompt_lines(const std::string& path) {
  std::vector<PromptLine> lines;
  read_json_lines(path,
                  [&](const Json& object, std::int64_t number) { lines.push_back(read_prompt_line(object, number)); });
  return lines;
}

/// Serves the workload, which has a request for each line, and prints each answer once those before it are out.
void print_answers(AnyEngine& engine, const Workload& workload, const std::vector<PromptLine>& lines,
                   const Tokenizer& tokenizer, bool limit_was_given, const Progress& progress) {
  const StepObserver show_progress = token_progress(workload, progress);
  std::vector<Answer> answers(lines.size());
  std::size_t printed = 0;
  std::int64_t refused = 0;
  const Result result = engine.run(workload, [&](const StepReport& report) {
    for (const Generated& token : report.tokens) {
      answers[number(token.request)].ids.push_back(token.sample.token);
    }
    for (const Outcome& outcome : report.ended) {
      answers[number(outcome.id)].outcome = outcome;
      refused += outcome.completed() ? 0 : 1;
    }
    for (; printed < answers.size(); ++printed) {
      const auto& [ids, outcome] = answers[printed];
      if (!outcome) break;
      print_at_once(answer_line(lines[printed], ids, *outcome, tokenizer));
    }
    if (show_progress) show_progress(report);
  });
  if (const Tokens positions = result.engine.draft_tokens; positions > 0) {
    print_notice(describe_drafts(result.totals.drafts, positions));
  }
  const auto cut = std::ranges::count_if(result.requests, [&](const RequestRecord& request) {
    return request.ending == Ending::length && !limit_was_given && !lines[number(request.id)].max_tokens;
  });
  if (cut > 0)
    print_notice(fmt::format("{} of {} texts were cut by --max-tokens or the model length", cut, lines.size()));
  if (refused > 0) print_notice(fmt::format("warning: {} of {} prompts were refused", refused, lines.size()));
}

void add_text(Flags& flags, std::string name, std::string& value, std::string help) {
  flags.add(std::move(name), value, "TEXT", std::move(help)).set = [&value](const std::string& text) {
    require_utf8(text);
    value = text;
  };
}

TokenId to_token(const std::string& text) {
  return static_cast<TokenId>(to_whole(text, {0, std::numeric_limits<TokenId>::max()}));
}

class Generate final : public Command {
 public:
  explicit Generate(const Catalogue& policies) : policies_(&policies) {}

  void declare(Flags& flags) override {
    constexpr double most_penalty = 100;
    flags.begin_group("Prompt");
    add_text(flags, "prompt", prompt_, "what to continue, or with --chat the user's message");
    flags.add("input", input_, "FILE", R"(lines of {"prompt": ".."} or {"messages": [..]}; - is standard input)");
    flags.toggle("chat", chat_, "wrap the prompt in the model's chat format");
    add_chat_format(flags, format_name_)
        .only_if({[this] { return chat_ || !input_.empty(); }, "needs --chat or --input"});
    add_text(flags, "system", system_, "a system message, with --chat");
    flags.add({.name = "thinking",
               .help = "with --chat; by default as the model's template has it",
               .kind = Flag::Kind::toggle,
               .set = [this](const std::string& text) { thinking_ = text == "true"; },
               .get = [] { return std::vector<std::string>{}; }});

    Sampling& sampling = request_.sampling;
    flags.begin_group("Sampling");
    flags.add("max-tokens", request_.max_tokens, {1}, "the most tokens to generate").set =
        [this](const std::string& text) {
          request_.max_tokens = to_whole(text, {1});
          limit_was_given_ = true;
        };
    flags.add("temperature", sampling.temperature, {0, 1e6}, "0 is greedy");
    flags.add("top-k", sampling.top_k, {}, "keep the k likeliest tokens; 0 keeps all");
    flags.add("top-p", sampling.top_p, {0, 1}, "keep the likeliest tokens up to this much probability");
    flags.add("min-p", sampling.min_p, {0, 1}, "drop tokens less likely than this share of the likeliest");
    flags.add("presence-penalty", sampling.presence_penalty, {-most_penalty, most_penalty},
              "for tokens already generated");
    flags.add("repetition-penalty", sampling.repetition_penalty, {0.01, most_penalty},
              "for tokens of the prompt and the output");
    flags.add({.name = "stop-token-ids",
               .placeholder = "ID",
               .help = "more tokens that end the text",
               .kind = Flag::Kind::list,
               .set = [this](const std::string& text) { request_.stop_tokens.push_back(to_token(text)); },
               .get = [] { return std::vector<std::string>{}; }});
    flags.toggle("ignore-eos", request_.ignore_eos, "go on past the model's stop tokens");
    add_engine_flags(flags, settings_);
  }

  void run() override {
    if (prompt_.empty() && input_.empty())
      throw InputError("--prompt is required, and may not be empty; or give --input");
    if (!prompt_.empty() && !input_.empty()) throw InputError("give --prompt or --input, not both");
    if (!chat_ && (thinking_ || !system_.empty())) throw InputError("--system and --thinking need --chat");
    require_tensors(settings_, "generate");
    const EngineMaker make_engine = policies_->maker(settings_.policies);
    const std::vector<PromptLine> lines = input_.empty() ? std::vector<PromptLine>{} : read_prompt_lines(input_);
    const Progress progress = terminal_progress();
    folder_ = tokenizer_folder(settings_.model, progress);
    const Tokenizer tokenizer = Tokenizer::load(folder_);
    settings_.options.progress = progress;
    if (input_.empty()) {
      request_.prompt = encode_prompt(tokenizer, {.text = prompt_});
      return stream_answer(*make_engine(model_for(settings_, make_engine, progress), settings_.options), tokenizer,
                           progress);
    }
    const Model model = model_for(settings_, make_engine, progress);
    const Workload workload = workload_of(lines, tokenizer, model.shape);
    print_answers(*make_engine(model, settings_.options), workload, lines, tokenizer, limit_was_given_, progress);
  }

 private:
  std::vector<TokenId> encode_prompt(const Tokenizer& tokenizer, const PromptLine& line) {
    if (!line.ids.empty()) return line.ids;
    std::vector<ChatMessage> messages = line.messages;
    if (messages.empty() && !chat_) {
      std::vector<TokenId> ids = tokenizer.encode(line.text);
      if (const std::optional<TokenId> bos = tokenizer.bos()) ids.insert(ids.begin(), *bos);
      return ids;
    }
    if (messages.empty()) messages.push_back({"user", line.text});
    if (!system_.empty() && messages.front().role != "system") messages.insert(messages.begin(), {"system", system_});
    if (!chat_format_)
      chat_format_ = format_name_.empty() ? ChatFormat::load(folder_) : ChatFormat::named(format_name_);
    return tokenizer.encode(chat_format_->render(messages, {.thinking = thinking_}));
  }

  Workload workload_of(const std::vector<PromptLine>& lines, const Tokenizer& tokenizer, const ModelShape& shape) {
    Submission request = request_;
    request.prompt = {0};
    check_submission(request, shape);  // What is wrong with a flag is no line's fault.
    Workload workload;
    for (const PromptLine& line : lines) {
      try {
        request.prompt = encode_prompt(tokenizer, line);
        request.max_tokens = line.max_tokens.value_or(request_.max_tokens);
        check_submission(request, shape);
      } catch (const InputError& error) {
        throw InputError(fmt::format("{}:{}: {}", input_, line.number, error.what()));
      }
      workload.add(request);
    }
    return workload;
  }

  void stream_answer(AnyEngine& engine, const Tokenizer& tokenizer, const Progress& progress) const {
    const Tokens prompt_length = request_.prompt.size();
    TextStream stream(tokenizer, SpecialTokens::skip);
    std::optional<Tokens> cut_at;
    engine.submit(request_);
    while (engine.busy()) {
      const StepReport& report = engine.step();
      const Outcome* outcome = report.ended.empty() ? nullptr : &report.ended.front();
      for (const Work& work : report.batch) {
        if (work.start < prompt_length) progress("reading the prompt", work.start + work.count, prompt_length);
      }
      for (const Generated& token : report.tokens) {
        const bool stops = outcome != nullptr && outcome->ending == Ending::stop && &token == &report.tokens.back();
        if (!stops) print_at_once(stream.push(token.sample.token));
      }
      if (outcome != nullptr && !outcome->completed()) throw InputError("the request was refused: " + outcome->reason);
      if (outcome != nullptr && outcome->ending == Ending::length) cut_at = outcome->generated;
    }
    print_at_once(stream.finish());
    if (isatty(STDOUT_FILENO) != 0) print_at_once("\n");  // A pipe gets the text and nothing else.
    if (cut_at && (!limit_was_given_ || cut_at < request_.max_tokens)) {
      print_notice(fmt::format("the text was cut at {} tokens, by {}", *cut_at,
                               cut_at < request_.max_tokens ? "the model length" : "--max-tokens"));
    }
  }

  const Catalogue* policies_;
  EngineSettings settings_;
  Submission request_{.max_tokens = 256};
  std::string prompt_;
  std::string input_;
  std::string system_;
  std::string format_name_;
  bool chat_ = false;
  bool limit_was_given_ = false;
  std::optional<bool> thinking_;

  std::filesystem::path folder_;
  std::optional<ChatFormat> chat_format_;  ///< Loaded when it is first needed: a base model has none.
};

}  // namespace

std::unique_ptr<Command> generate_command(const Catalogue& policies) { return std::make_unique<Generate>(policies); }

}  // namespace serve::detail
