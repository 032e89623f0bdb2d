#pragma once
// From the body of a request to what the engine is asked and how the reply is to look.

#include <optional>
#include <string>
#include <vector>

#include <serve/core/submission.hpp>

#include "src/support/flags.hpp"
#include "src/support/json.hpp"
#include "tools/server/choice_text.hpp"
#include "tools/server/served_model.hpp"

namespace serve::detail {

/// The members of one object of a request's body, which must outlive it. A null member is an absent one. Whatever is
/// of the wrong kind or out of bounds throws an ApiError that names it.
class BodyFields {
 public:
  /// `path` names the object, as in "messages[2]"; it is empty for the body itself.
  explicit BodyFields(const Json& object, std::string path = {});

  const Json* find(const std::string& key) const;
  const Json& require(const std::string& key) const;
  std::string path_of(const std::string& key) const { return path_.empty() ? key : path_ + "." + key; }

  std::optional<bool> truth(const std::string& key) const;
  std::optional<double> real(const std::string& key, Bounds bounds) const;
  std::optional<std::int64_t> whole(const std::string& key, Bounds bounds) const;
  std::optional<std::string> text(const std::string& key, Bytes longest = std::numeric_limits<Bytes>::max()) const;
  /// With no members if it is absent.
  BodyFields object(const std::string& key) const;
  /// `list` is the member, or a part of it.
  std::vector<TokenId> token_ids(const std::string& key, const Json& list, TokenId vocabulary) const;

  const Json& all() const { return *object_; }
  /// `complaint` continues a sentence that begins with the field's name.
  [[noreturn]] void refuse(const std::string& key, std::string_view complaint) const;

 private:
  const Json* object_;
  std::string path_;
};

inline constexpr int most_choices = 128;  ///< Of one prompt.
inline constexpr int most_prompts = 1024;
inline constexpr int most_top_logprobs = 20;
inline constexpr int most_stops = 32;        ///< Strings, and as many token ids.
inline constexpr Bytes longest_label = 256;  ///< Of a stop string, a tenant or a salt.
/// Each choice has a copy of its prompt, so a small body could otherwise ask for gigabytes.
inline constexpr Tokens most_repeated_tokens = 1 << 22;
inline constexpr Bytes most_echoed_bytes = Bytes{64} << 20;
inline constexpr std::int64_t most_echoed_logprobs = 1 << 21;
inline constexpr Tokens made_up_answer_length = 256;  ///< Of a chat that sets no limit.

enum class Endpoint { completions, chat };

struct ApiPrompt {
  std::vector<TokenId> ids;
  std::string text;  ///< As the client wrote it; empty if it sent ids.
  int added = 0;     ///< How many of the first ids the text does not spell, as a BOS.
};

struct ApiRequest {
  Endpoint endpoint = Endpoint::completions;
  std::vector<ApiPrompt> prompts;
  int choices = 1;  ///< For each prompt.
  /// All but the prompt. `max_tokens` is 0 if the prompt is only to be echoed.
  Submission settings;
  TextRules text;
  bool echo = false;
  bool stream = false;
  int stream_interval = 1;  ///< Tokens in an event, but for a choice's first and last.
  std::string id;           ///< The client's, if it gave one.
  bool usage_at_end = false;
  bool usage_throughout = false;
};

/// Throws ApiError or InputError for whatever is wrong, unsupported, or longer than the model.
ApiRequest read_request(Endpoint endpoint, const BodyFields& body, const ServedModel& model);

/// The temperature, the filters and the penalties that `fields` states, over `defaults`.
Sampling read_draw_settings(const BodyFields& fields, Sampling defaults);

/// The tokens of `prompt` or of `messages`, for /tokenize.
std::vector<TokenId> read_tokens(const BodyFields& body, const ServedModel& model);

/// Throws a 404 if the body names another model.
void check_model_name(const BodyFields& body, const ServedModel& model);

}  // namespace serve::detail
