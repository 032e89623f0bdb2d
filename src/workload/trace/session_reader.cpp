#include <algorithm>
#include <cmath>
#include <utility>

#include <fmt/format.h>

#include <serve/core/error.hpp>

#include "src/support/words.hpp"
#include "src/workload/trace/sessions.hpp"

namespace serve::detail::traces {
namespace {

constexpr double most_seconds = 1e12;
constexpr double largest_id = 0x1p36;
constexpr double largest_block = 1 << 20;

double number_in(const Json& value, std::string_view key, double least, double most, bool is_whole) {
  const std::optional<double> number = value.is_number()   ? value.get<double>()
                                       : value.is_string() ? parse_number(value.get<std::string>())
                                                           : std::nullopt;
  if (number && *number >= least && *number <= most && (!is_whole || *number == std::floor(*number))) return *number;
  throw InputError(fmt::format("{} must be a {}number from {:.0f} to {:.0f}, not {:.40}", key, is_whole ? "whole " : "",
                               least, most, json_text(value)));
}

const Json& required(const Json& object, std::string_view key) {
  const Json* value = find_member(object, key);
  if (value == nullptr) throw InputError(fmt::format("{} is missing", key));
  return *value;
}

Tokens whole_in(const Json& object, std::string_view key, double least, double most) {
  return static_cast<Tokens>(number_in(required(object, key), key, least, most, true));
}

std::optional<double> seconds_in(const Json& object, std::string_view key) {
  const Json* value = find_member(object, key);
  if (value == nullptr || value->is_null()) return std::nullopt;
  return number_in(*value, key, 0, most_seconds, false);
}

bool has_word(const Json& object, std::string_view key, std::string_view word) {
  const Json* value = find_member(object, key);
  return value != nullptr && value->is_string() && lower_case(trim(value->get<std::string>())) == word;
}

const Json& list_in(const Json& object, std::string_view key) {
  const Json& list = required(object, key);
  if (!list.is_array()) throw InputError(fmt::format("{} must be a list", key));
  return list;
}

class SessionReader {
 public:
  explicit SessionReader(const Json& object) : block_size_(whole_in(object, "block_size", 1, largest_block)) {
    if (find_member(object, "hash_id_scope") != nullptr && !has_word(object, "hash_id_scope", "local")) {
      throw InputError("hash_id_scope must be \"local\": ids that sessions share are not read");
    }
    read_agent(object, {}, 0);
    if (session_.requests.empty()) throw InputError("the session has no request");
  }

  Session session() && { return std::move(session_); }

 private:
  /// What an agent's next request waits for, and when that ended by the trace's clock.
  struct Progress {
    std::vector<std::int64_t> after;
    double ended = 0;
  };

  /// `origin` is when its times count from.
  Progress read_agent(const Json& agent, Progress own, double origin) {
    const int number = agents_++;
    Progress joined = own;  // With the sub-agents that have started since its last request.
    bool has_sub_agents = false;
    for (int index = 0; const Json& entry : list_in(agent, "requests")) {
      try {
        if (!entry.is_object()) throw InputError("it must be an object");
        const double time = origin + number_in(required(entry, "t"), "t", 0, most_seconds, false);
        if (find_member(entry, "requests") != nullptr || has_word(entry, "type", "subagent")) {
          const Progress sub_agent = read_agent(entry, own, time);
          joined.after.insert(joined.after.end(), sub_agent.after.begin(), sub_agent.after.end());
          joined.ended = std::max(joined.ended, sub_agent.ended);
          has_sub_agents = true;
        } else {
          // A recorded pause is that since the agent's own last request, and so includes its sub-agents' time.
          const bool states_pause = index > 0 && !std::exchange(has_sub_agents, false);
          const std::optional<double> pause = states_pause ? seconds_in(entry, "think_time") : std::nullopt;
          add_request(entry, number, joined.after, pause.value_or(std::max(0.0, time - joined.ended)));
          own = joined = {{std::ssize(session_.requests) - 1}, time + seconds_in(entry, "api_time").value_or(0)};
        }
      } catch (const InputError& error) {
        throw InputError(fmt::format("requests[{}]: {}", index, error.what()));
      }
      ++index;
    }
    return joined;
  }

  void add_request(const Json& entry, int agent, std::vector<std::int64_t> after, double pause) {
    std::ranges::sort(after);
    after.erase(std::unique(after.begin(), after.end()), after.end());
    SessionRequest request{.input = whole_in(entry, "in", 1, max_workload_tokens),
                           .output = whole_in(entry, "out", 0, max_workload_tokens),
                           .agent = agent,
                           .tool = has_word(entry, "stop", "tool_use") ? "tool_use" : "",
                           .after = std::move(after),
                           .pause = pause};
    session_.without_output += request.output == 0 ? 1 : 0;
    request.output = std::max<Tokens>(request.output, 1);

    const Json& ids = list_in(entry, "hash_ids");
    if (std::ssize(ids) < request.input / block_size_ || std::ssize(ids) > ceil_div(request.input, block_size_)) {
      throw InputError(fmt::format("hash_ids has {} ids, but {} tokens are {} whole blocks of {}", ids.size(),
                                   request.input, request.input / block_size_, block_size_));
    }
    for (Tokens left = request.input; const Json& id : ids) {
      const Tokens first = static_cast<Tokens>(number_in(id, "an id in hash_ids", 0, largest_id, true)) * block_size_;
      auto& stretches = request.stretches;
      if (stretches.empty() || stretches.back().first + stretches.back().second != first)
        stretches.emplace_back(first, 0);
      stretches.back().second += std::min(block_size_, std::exchange(left, left - block_size_));
    }
    session_.requests.push_back(std::move(request));
  }

  Tokens block_size_;
  int agents_ = 0;
  Session session_;
};

}  // namespace

Session read_session(const Json& object) { return SessionReader(object).session(); }

}  // namespace serve::detail::traces
