#include "tests/workload/helpers.hpp"

#include <algorithm>
#include <cmath>
#include <sstream>

#include <fmt/format.h>

#include "src/workload/flags.hpp"

namespace serve::test {

WorkloadOptions options_from(const std::string& flags) {
  WorkloadOptions options;
  detail::Flags table;
  detail::add_workload_flags(table, options);
  table.add("seed", options.seed, {}, "");
  std::istringstream words(flags);
  std::string name;
  std::string value;
  while (words >> name >> value) {
    table.set(name.substr(2), value);
  }
  return options;
}

Workload workload_from(const std::string& flags) { return make_workload(options_from(flags)); }

Workload replay(const std::string& text, const std::string& flags) {
  const ScratchFolder folder;
  WorkloadOptions options = options_from(flags);
  options.trace.source = folder.write("trace", text);
  return make_workload(options);
}

boost::test_tools::predicate_result refuses_trace(const std::string& text, const std::string& part,
                                                  const std::string& flags) {
  return refuses([&] { replay(text, flags); }, part);
}

std::string outline(const Workload& workload) {
  std::string text;
  for (const Arrival& arrival : workload.arrivals) {
    text += fmt::format("{}{}:{}:{}", text.empty() ? "" : " ", std::round(seconds(arrival.at) * 1e6) / 1e6,
                        arrival.request.prompt.size(), arrival.request.output_length.value_or(-1));
  }
  return text;
}

// So large a vocabulary that unrelated tokens are never equal by chance.
std::vector<TokenId> tokens_of(const Prompt& prompt) { return prompt.spell(1 << 30); }

Tokens shared_prefix(const Arrival& one, const Arrival& other) {
  const std::vector<TokenId> tokens = tokens_of(one.request.prompt);
  const std::vector<TokenId> others = tokens_of(other.request.prompt);
  return std::ranges::mismatch(tokens, others).in1 - tokens.begin();
}

}  // namespace serve::test
