#pragma once
// What a scheduler can know of an agent's program: its requests so far, from a prompt to an answer that calls no tool.

#include <map>
#include <optional>
#include <string>
#include <utility>

#include <serve/policy/scheduler.hpp>

namespace serve {

/// A conversation and one of its agents.
using AgentKey = std::pair<std::int64_t, int>;

/// None for a request that stands alone.
inline std::optional<AgentKey> agent_of(const Request& request) {
  return request.conversation ? std::optional(AgentKey{*request.conversation, request.agent}) : std::nullopt;
}

/// The programs that are waiting for a tool or for the engine. The policy tells it of each arrival and ending.
class Programs {
 public:
  struct Program {
    Time arrival;   ///< Of its first request.
    int turns = 0;  ///< That have finished.
    // Of its last tool call.
    std::string tool;
    Time called;
    Hold hold;
  };

  /// Null if the request stands alone.
  Program* find(const Request& request) {
    const std::optional<AgentKey> agent = agent_of(request);
    return agent ? &programs_.try_emplace(*agent, Program{.arrival = request.arrival}).first->second : nullptr;
  }

  Time arrival_of(const Request& request) {
    const Program* program = find(request);
    return program != nullptr ? program->arrival : request.arrival;
  }

  /// The program that now waits for its tool; null if it has ended, with so many `turns`.
  Program* finish(const Finishing& event, int& turns) {
    Program* program = find(event.request);
    turns = program != nullptr ? ++program->turns : 1;
    if (program == nullptr) return nullptr;
    program->hold.release();
    program->tool = event.tool;
    program->called = event.now;
    if (!event.tool.empty()) return program;
    programs_.erase(agent_of(event.request).value_or(AgentKey{}));
    return nullptr;
  }

 private:
  std::map<AgentKey, Program> programs_;
};

}  // namespace serve
