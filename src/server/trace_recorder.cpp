#include "src/server/trace_recorder.hpp"

#include <random>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "src/core/format_versions.hpp"
#include "src/core/json.hpp"
#include "src/hub/checksum.hpp"

namespace serve::detail {

TraceRecorder::TraceRecorder(const std::string& path) : file_(path) {
  std::random_device entropy;
  secret_ = fmt::format("{} {} {} {}", entropy(), entropy(), entropy(), entropy());
  file_.write(fmt::format("{{\"format_version\":{}}}\n", trace_format_version));
}

std::string TraceRecorder::describe(const Submission& request) const {
  constexpr int id_digits = 13;  // Hexadecimal: 52 bits, which a reader that uses doubles keeps exactly.
  const std::span<const TokenId> ids = request.prompt.real_ids();
  std::vector<std::int64_t> hash_ids;
  std::string digest = sha256(secret_ + request.cache_salt);
  for (Tokens start = 0; start < std::ssize(ids); start += hash_block_size) {
    const auto block = ids.subspan(start, std::min(hash_block_size, std::ssize(ids) - start));
    digest = sha256(fmt::format("{} {}", digest, fmt::join(block, " ")));
    hash_ids.push_back(std::stoll(digest.substr(0, id_digits), nullptr, 16));
  }
  const Labels& labels = request.labels;
  const std::string tenant = labels.tenant.empty() ? "" : R"("tenant":)" + json_text(Json(labels.tenant)) + ",";
  return fmt::format(R"("max_tokens":{},"priority":{},{}"hash_block_size":{},"hash_ids":[{}])", request.max_tokens,
                     labels.priority, tenant, hash_block_size, fmt::join(hash_ids, ","));
}

void TraceRecorder::record(const std::string& description, const Outcome& outcome) {
  if (outcome.generated == 0) return;
  file_.write(fmt::format(R"({{"timestamp":{:.3f},"input_length":{},"output_length":{},{}}})"
                          "\n",
                          1e3 * seconds(outcome.arrival - origin_), outcome.prompt_length, outcome.generated,
                          description));
}

}  // namespace serve::detail
