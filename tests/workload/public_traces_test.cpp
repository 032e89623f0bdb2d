// The real Azure and Mooncake traces, served under their names by a local stand-in for their publishers.
#include <algorithm>
#include <cstdlib>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "src/support/words.hpp"
#include "tests/hub/mock_server.hpp"
#include "tests/workload/helpers.hpp"

namespace serve::test {
namespace {

std::optional<Workload> load_by_name(const std::string& name, const std::string& file) {
  const std::optional<std::filesystem::path> path = external_data("traces/" + file);
  if (!path) {
    skip(file + " is not in $SERVE_TEST_DATA/traces");
    return std::nullopt;
  }
  MockServer server([&](const MockRequest& request) { return file_reply(request, content_of(*path)); });
  const ScratchFolder cache;
  setenv("SERVE_TRACE_ENDPOINT", server.url().c_str(), 1);
  setenv("SERVE_CACHE", cache.path().c_str(), 1);
  Workload workload = make_workload({.trace = {.source = name}});
  BOOST_TEST(server.take_requests().at(0).path.ends_with(file));
  BOOST_TEST(std::filesystem::exists(cache.path() / "traces" / file));
  BOOST_TEST(trace_digest({.trace = {.source = name}}) == trace_digest({.trace = {.source = *path}}));
  BOOST_TEST(workload.notes.empty());
  return workload;
}

/// The least, median and greatest length of the prompts, and then of the outputs.
std::string spread(const Workload& workload) {
  std::vector<Tokens> inputs;
  std::vector<Tokens> outputs;
  for (const Arrival& arrival : workload.arrivals) {
    inputs.push_back(arrival.request.prompt.size());
    outputs.push_back(arrival.request.output_length.value_or(-1));
  }
  std::ranges::sort(inputs);
  std::ranges::sort(outputs);
  const std::size_t middle = inputs.size() / 2;
  return fmt::format("{} {} {}, {} {} {}", inputs.front(), inputs[middle], inputs.back(), outputs.front(),
                     outputs[middle], outputs.back());
}

}  // namespace

BOOST_AUTO_TEST_SUITE(public_traces)

BOOST_AUTO_TEST_CASE(azure_conversation) {
  const std::optional<Workload> workload = load_by_name("azure-conversation", "AzureLLMInferenceTrace_conv.csv");
  if (!workload) return;
  BOOST_TEST(workload->arrivals.size() == 19'366U);
  BOOST_TEST(std::chrono::round<std::chrono::minutes>(workload->arrivals.back().at).count() == 58);
  BOOST_TEST(spread(*workload) == "2 1020 14050, 7 129 1000");
}

BOOST_AUTO_TEST_CASE(mooncake_conversation) {
  const std::optional<Workload> workload = load_by_name("mooncake-conversation", "conversation_trace.jsonl");
  if (!workload) return;
  BOOST_TEST(workload->arrivals.size() == 12'031U);
  BOOST_TEST(seconds(workload->arrivals.back().at) == 3536.999);
  BOOST_TEST(spread(*workload) == "891 6909 126195, 1 350 2000");
  std::set<Duration> times;
  for (const Arrival& arrival : workload->arrivals) {
    times.insert(arrival.at);
  }
  BOOST_TEST(times.size() == 1180U);
}

BOOST_AUTO_TEST_CASE(the_tail_of_a_trace_begins_at_its_first_request) {
  const std::optional<std::filesystem::path> path = external_data("traces/conversation_trace.jsonl");
  if (!path) return skip("conversation_trace.jsonl is not in $SERVE_TEST_DATA/traces");
  const std::vector<std::string> lines = detail::split(detail::trim(content_of(*path)), '\n');
  const Workload tail = replay(fmt::format("{}", fmt::join(lines.end() - 1000, lines.end(), "\n")));
  BOOST_TEST(seconds(tail.arrivals.back().at) == 3536.999 - 3264,
             boost::test_tools::tolerance(1e-9));  // Its two timestamps.
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
