#pragma once

#include <string>
#include <vector>

#include <serve/study/workloads.hpp>

#include "tests/support/support.hpp"

namespace serve::test {

/// From words such as "--turns 3 --seed 1".
WorkloadOptions options_from(const std::string& flags);
Workload workload_from(const std::string& flags);

/// Replays `text` from a file whose name is `trace`.
Workload replay(const std::string& text, const std::string& flags = "");

/// Passes if replaying `text` is refused with a message that contains `part`.
boost::test_tools::predicate_result refuses_trace(const std::string& text, const std::string& part,
                                                  const std::string& flags = "");

/// "seconds:input:output" for each request, to the microsecond, with spaces between them.
std::string outline(const Workload& workload);

std::vector<TokenId> tokens_of(const Prompt& prompt);

/// How many tokens two requests' prompts have in common at their start.
Tokens shared_prefix(const Arrival& one, const Arrival& other);

}  // namespace serve::test
