#include "tools/server/trace_recorder.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <random>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/file.h>
#include <unistd.h>

#include <serve/core/error.hpp>

#include "src/loader/checksum.hpp"
#include "src/support/files.hpp"
#include "src/support/format_versions.hpp"
#include "src/support/json.hpp"
#include "src/support/words.hpp"

namespace serve::detail {
namespace {

const std::string trace_heading = fmt::format("{{\"format_version\":{}}}\n", trace_format_version);
constexpr std::string_view line_opening = R"({"timestamp":)";

}  // namespace

TraceRecorder::TraceRecorder(std::string path) : path_(std::move(path)) {
  std::random_device entropy;
  secret_ = fmt::format("{} {} {} {}", entropy(), entropy(), entropy(), entropy());
  const std::optional<int> inherited = inherited_output(path_);
  file_.reset(inherited ? fdopen(dup(*inherited), "wb") : std::fopen(path_.c_str(), "abe"));
  if (!file_) throw InputError(fmt::format("{}: cannot write: {}", path_, std::strerror(errno)));
  if (inherited || !std::filesystem::is_regular_file(path_) || !take_up_earlier_trace()) append(trace_heading);
  finish();
}

bool TraceRecorder::take_up_earlier_trace() {
  if (flock(fileno(file_.get()), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw InputError(path_ + ": another server is recording there");
  }
  std::ifstream lines(path_, std::ios::binary);
  std::string line(trace_heading.size(), ' ');
  if (lines.read(line.data(), std::ssize(line)).gcount() == 0 && lines.is_open()) return false;
  const auto require_ours = [&](bool holds) {
    if (!holds) throw InputError(path_ + ": it is no trace that a server recorded; choose another --record-trace");
  };
  require_ours(line == trace_heading);
  auto whole = static_cast<off_t>(line.size());
  while (std::getline(lines, line)) {
    require_ours(line.starts_with(line_opening) || (lines.eof() && line_opening.starts_with(line)));
    if (lines.eof() && !line.ends_with('}')) {  // A crash has cut it.
      std::filesystem::resize_file(path_, whole);
      break;
    }
    if (lines.eof()) append("\n");
    whole += std::ssize(line) + 1;
    earlier_ms_ = std::max(
        earlier_ms_, parse_number(line.substr(line_opening.size(), line.find(',') - line_opening.size())).value_or(0));
  }
  return true;
}

void TraceRecorder::append(std::string_view line) {
  const int descriptor = fileno(file_.get());
  for (std::size_t done = 0; failure_.empty() && done < line.size();) {
    const ssize_t count = write(descriptor, line.data() + done, line.size() - done);
    if (count >= 0) done += count;
    if (count >= 0 || errno == EINTR) continue;
    failure_ = fmt::format("{}: cannot write: {}; the trace ends here", path_, std::strerror(errno));
    if (done > 0 && ftruncate(descriptor, lseek(descriptor, 0, SEEK_END) - static_cast<off_t>(done)) != 0)
      failure_ += ", within a line";
  }
}

void TraceRecorder::finish() const {
  const std::lock_guard lock(mutex_);
  if (!failure_.empty()) throw Error(failure_);
  fsync(fileno(file_.get()));  // A pipe refuses it, and has nothing to lose.
}

TraceRecorder::Line TraceRecorder::describe(const Submission& request) const {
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
  std::string names = labels.tenant.empty() ? "" : R"("tenant":)" + json_text(Json(labels.tenant)) + ",";
  if (labels.conversation) {
    names +=
        fmt::format(R"("conversation":"{:.{}}",)", sha256(secret_ + std::to_string(*labels.conversation)), id_digits);
  }
  return {std::ssize(ids),
          fmt::format(R"("max_tokens":{},"priority":{},{}"hash_block_size":{},"hash_ids":[{}])", request.max_tokens,
                      labels.priority, names, hash_block_size, fmt::join(hash_ids, ","))};
}

void TraceRecorder::arrived(Time time) {
  const std::lock_guard lock(mutex_);
  origin_ = std::min(origin_, time);
}

void TraceRecorder::record(Line& line, Time arrival, Tokens generated) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(line.is_written, true) || generated == 0 || !failure_.empty()) return;
  append(fmt::format("{}{:.3f},\"input_length\":{},\"output_length\":{},{}}}\n", line_opening,
                     earlier_ms_ + 1e3 * seconds(arrival - origin_), line.prompt_length, generated, line.other_keys));
  if (!failure_.empty()) std::fputs((failure_ + "\n").c_str(), stderr);
}

}  // namespace serve::detail
