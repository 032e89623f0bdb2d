#include <cstdio>

#include <fmt/format.h>
#include <unistd.h>

#include <serve/study/catalogue.hpp>
#include <serve/text/chat.hpp>
#include <serve/text/tokenizer.hpp>

#include "src/engine/lifecycle.hpp"
#include "src/results/settings.hpp"
#include "src/text/utf8.hpp"
#include "tools/cli/command.hpp"
#include "tools/cli/prompt_file.hpp"
#include "tools/cli/terminal.hpp"
#include "tools/cli/text_model.hpp"

namespace serve::detail {
namespace {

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
