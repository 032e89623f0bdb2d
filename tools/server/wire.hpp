#pragma once
// The JSON of replies, as OpenAI's API has it.

#include <span>
#include <string>

#include "src/support/json.hpp"

namespace serve::detail {

struct ApiRequest;
struct Delta;
struct ServedModel;
struct Usage;

/// With all else escaped, no cut between two reads of a client falls within a character.
inline std::string ascii_text(const Json& value) { return value.dump(-1, ' ', true, Json::error_handler_t::replace); }

/// One server-sent event. vLLM's client loses those that end in CRLF.
inline std::string event_text(std::string_view data) { return "data: " + std::string(data) + "\n\n"; }

/// A token by itself. One that is no whole characters reads `bytes:\xe2\x80`, so that no two look alike.
std::string token_text(const std::string& bytes);

/// Seconds since 1970.
std::int64_t unix_time();

/// Writes the reply to one request. Both must outlive it.
class ReplyWriter {
 public:
  ReplyWriter(const ApiRequest& request, const ServedModel& model);

  std::string whole(std::span<const Delta> choices, const Usage& usage) const;
  std::string event(const Delta& delta, const Usage& usage) const;
  /// The usage, if that was asked for, and the mark that ends a stream.
  std::string last_events(const Usage& usage) const;

 private:
  Json choice(const Delta& delta) const;
  Json message(const Delta& delta) const;
  Json completion_logprobs(const Delta& delta) const;
  Json chat_logprobs(const Delta& delta) const;

  const ApiRequest* request_;
  const ServedModel* model_;
  Json envelope_;
};

}  // namespace serve::detail
