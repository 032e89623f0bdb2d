#include "tools/cli/prompt_file.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "src/results/draft_report.hpp"
#include "src/support/json.hpp"
#include "tools/cli/terminal.hpp"
#include "tools/cli/text_model.hpp"
#include "tools/run/bench.hpp"

namespace serve::detail {
namespace {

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

}  // namespace

std::vector<PromptLine> read_prompt_lines(const std::string& path) {
  std::vector<PromptLine> lines;
  read_json_lines(path,
                  [&](const Json& object, std::int64_t number) { lines.push_back(read_prompt_line(object, number)); });
  return lines;
}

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

}  // namespace serve::detail
