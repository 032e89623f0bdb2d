#pragma once
// What a client asks for.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <serve/core/hindsight.hpp>
#include <serve/core/prompt.hpp>
#include <serve/core/sampling.hpp>
#include <serve/core/types.hpp>

namespace serve {

/// Latency targets. One that is not set is `forever`.
struct Slo {
  Duration ttft = forever;  ///< From arrival to the first token.
  Duration tpot = forever;  ///< The mean gap between later tokens.
  Duration e2el = forever;  ///< From arrival to the last token.
};

/// Named values, such as the extra columns of a trace.
class Attributes {
 public:
  /// Text that reads as a number is a number too.
  void set(std::string name, std::string text);
  void set(std::string name, double value);
  /// Marks an attribute as one that only hindsight has, such as a tool call's true length. A policy that reads it, or
  /// asks whether it is there, makes the result an oracle's.
  void mark_as_hindsight(std::string_view name);
  /// For the engine.
  void report_to(const detail::Witness& witness);

  bool has(std::string_view name) const { return find(name) != nullptr; }
  /// `otherwise` if there is no such attribute, or it is empty. Throws InputError if it is not a number.
  double number(std::string_view name, double otherwise = 0) const;
  /// Empty if there is no such attribute.
  std::string_view text(std::string_view name) const;
  /// In the order in which they were set.
  std::vector<std::string_view> names() const;

 private:
  struct Entry {
    std::string name;
    std::string text;
    std::optional<double> number;
    bool is_hindsight = false;
  };

  const Entry* find(std::string_view name) const;

  std::vector<Entry> entries_;
  detail::Witness witness_;
};

/// What a request says about itself. The engine ignores all of it; policies and metrics read it.
struct Labels {
  std::string tenant;
  int priority = 0;  ///< Lower is more urgent, as in vLLM.
  int turn = 0;      ///< Counts from 0 within the conversation.
  Slo slo;
  std::optional<std::int64_t> conversation;  ///< Shared by the turns of one chat or one agent job.
  std::optional<Tokens> length_hint;         ///< A prediction of the output's length.
  Attributes attributes;
  int agent = 0;  ///< Which of a job's agents sends it. Each has a context of its own, and 0 is the main one.
};

struct Submission {
  Prompt prompt;
  Tokens max_tokens = 16;  ///< The limit on the output, which policies see.
  /// Where a replayed request really stops. Only an oracle sees it. A request whose limit comes first is truncated.
  std::optional<Tokens> output_length;
  Sampling sampling;
  bool ignore_eos = false;           ///< Whether to go on past the model's own stop tokens.
  std::vector<TokenId> stop_tokens;  ///< These end the output in any case, and are its last token.
  Prompt forced_output;              ///< Taken in place of the first sampled tokens: for scoring, or to replay a chat.
  std::string cache_salt;            ///< Only requests with the same salt share a prefix.
  Labels labels;
  /// `max_tokens` was set to the true length in hindsight, so a policy that reads it makes the result an oracle's.
  bool limit_is_exact = false;
  /// The tool that its output calls, if any. Policies learn of it as the request finishes.
  std::string tool;
};

}  // namespace serve
