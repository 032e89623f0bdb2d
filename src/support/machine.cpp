#include "src/support/machine.hpp"

#include <algorithm>
#include <fstream>
#include <optional>
#include <set>
#include <sstream>
#include <thread>
#include <vector>

#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "src/support/words.hpp"

namespace serve::detail {
namespace {

namespace fs = std::filesystem;
constexpr double kibibyte = 1024;

/// Empty if there is no such file: which ones exist depends on the kernel and the container.
std::string contents(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

/// The rest of the first line that starts with `key`, less the colon and the spaces.
std::string field(std::string_view text, std::string_view key) {
  for (const std::string& line : split(text, '\n')) {
    if (!line.starts_with(key) || line.find_first_of(": \t", key.size()) != key.size()) continue;
    std::string_view rest = trim(std::string_view(line).substr(key.size()));
    if (rest.starts_with(':')) rest.remove_prefix(1);
    return std::string(trim(rest));
  }
  return {};
}

/// Empty for "max" and "unlimited".
std::optional<double> first_number(std::string_view text) {
  return parse_number(text.substr(0, text.find_first_of(" \t\n")));
}

/// Reads "0-3,8".
std::set<int> processor_list(std::string_view text) {
  std::set<int> processors;
  for (const std::string& range : split(trim(text), ',')) {
    const std::optional<double> first = parse_number(range.substr(0, range.find('-')));
    const std::optional<double> last = parse_number(range.substr(range.find('-') + 1));
    if (!first || !last) continue;
    for (int processor = static_cast<int>(*first); processor <= *last; ++processor) {
      processors.insert(processor);
    }
  }
  return processors;
}

/// The process's cgroup for `controller` and all above it, in both versions: a limit on any of them binds.
/// In a container the lower ones may not exist, since its own group is mounted as the top.
std::vector<fs::path> control_groups(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> groups;
  for (const std::string& line : split(contents(root / "proc/self/cgroup"), '\n')) {
    const std::vector<std::string> parts = split(line, ':');  // number:controllers:path
    if (parts.size() < 3) continue;
    const std::vector<std::string> controllers = split(parts[1], ',');
    if (!parts[1].empty() && std::count(controllers.begin(), controllers.end(), controller) == 0) continue;
    groups.push_back(root / "sys/fs/cgroup" / parts[1]);
    for (const fs::path& step : fs::path(line.substr(parts[0].size() + parts[1].size() + 2)).relative_path()) {
      groups.push_back(groups.back() / step);
    }
  }
  return groups;
}

int physical_cores(const fs::path& root) {
  const fs::path folder = root / "sys/devices/system/cpu";
  const std::set<int> online = processor_list(contents(folder / "online"));
  std::set<int> allowed = processor_list(field(contents(root / "proc/self/status"), "Cpus_allowed_list"));
  if (allowed.empty()) allowed = online;

  std::set<int> cores;  // each by its first hyperthread
  for (const int processor : allowed) {
    if (!online.empty() && !online.contains(processor)) continue;
    const fs::path topology = folder / ("cpu" + std::to_string(processor)) / "topology";
    const std::set<int> siblings = processor_list(contents(topology / "thread_siblings_list"));
    cores.insert(siblings.empty() ? processor : *siblings.begin());
  }
  return static_cast<int>(cores.empty() ? std::thread::hardware_concurrency() : cores.size());
}

/// In cores.
std::optional<double> quota(const fs::path& group) {
  std::string text = contents(group / "cpu.max");  // "quota period"
  if (text.empty()) text = contents(group / "cpu.cfs_quota_us") + " " + contents(group / "cpu.cfs_period_us");
  const std::optional<double> time = first_number(text);
  const std::optional<double> period = first_number(text.substr(text.find(' ') + 1));
  if (!time || !period || *time <= 0 || *period <= 0) return std::nullopt;
  return *time / *period;
}

/// In bytes, under the limit in the file `limit_name`.
std::optional<double> room(const fs::path& group, const char* limit_name, const char* usage_name,
                           const std::string& statistic_prefix) {
  const std::optional<double> limit = first_number(contents(group / limit_name));
  if (!limit) return std::nullopt;
  const std::string statistics = contents(group / "memory.stat");
  const double cache = first_number(field(statistics, statistic_prefix + "active_file")).value_or(0) +
                       first_number(field(statistics, statistic_prefix + "inactive_file")).value_or(0);
  return *limit - std::max(0.0, first_number(contents(group / usage_name)).value_or(0) - cache);
}

std::optional<double> status_bytes(const fs::path& file, std::string_view key) {
  const std::optional<double> kibibytes = first_number(field(contents(file), key));
  if (!kibibytes) return std::nullopt;
  return *kibibytes * kibibyte;
}

}  // namespace

int usable_cores(const fs::path& root) {
  double cores = physical_cores(root);
  for (const fs::path& group : control_groups(root, "cpu")) {
    cores = std::min(cores, quota(group).value_or(cores));
  }
  return std::max(1, static_cast<int>(cores));
}

Bytes available_memory(const fs::path& root) {
  const auto installed = static_cast<double>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  double bytes = status_bytes(root / "proc/meminfo", "MemAvailable").value_or(installed);
  for (const fs::path& group : control_groups(root, "memory")) {
    bytes = std::min({bytes, room(group, "memory.max", "memory.current", "").value_or(bytes),
                      room(group, "memory.high", "memory.current", "").value_or(bytes),
                      room(group, "memory.limit_in_bytes", "memory.usage_in_bytes", "total_").value_or(bytes)});
  }
  if (const auto limit = first_number(field(contents(root / "proc/self/limits"), "Max address space"))) {
    bytes = std::min(bytes, *limit - status_bytes(root / "proc/self/status", "VmSize").value_or(0));
  }
  return static_cast<Bytes>(std::max(0.0, bytes));
}

std::string processor_name(const fs::path& root) {
  std::string name = field(contents(root / "proc/cpuinfo"), "model name");
  utsname system{};
  if (name.empty() && uname(&system) == 0) name = system.machine;
  return name;
}

Bytes peak_resident_memory(const fs::path& root) {
  // The second choice, because it starts from the size of the process that launched this one.
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  const double inherited = static_cast<double>(usage.ru_maxrss) * kibibyte;
  return static_cast<Bytes>(status_bytes(root / "proc/self/status", "VmHWM").value_or(inherited));
}

}  // namespace serve::detail
