#include "src/loader/weight_cache.hpp"

#include <algorithm>
#include <random>

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <serve/core/error.hpp>

#include "src/loader/hub/settings.hpp"
#include "src/support/format_versions.hpp"
#include "src/support/words.hpp"

namespace serve::detail {
namespace {

namespace fs = std::filesystem;
constexpr std::string_view weights_ending = ".weights";
constexpr std::string_view unfinished_ending = ".part";

bool names_cached_weights(std::string_view name) {
  constexpr std::size_t key_digits = 64;
  if (name.find_first_not_of("0123456789abcdef") != key_digits) return false;
  name.remove_prefix(key_digits);
  return name == weights_ending || (name.starts_with(weights_ending) && name.ends_with(unfinished_ending));
}

void describe(WeightCache::Entry& entry) {
  const int file = open(entry.path.c_str(), O_RDONLY | O_CLOEXEC);
  if (entry.path.extension() == unfinished_ending) {
    // A writer locks its file before it gives it a size.
    entry.abandoned = entry.bytes > 0 && flock(file, LOCK_SH | LOCK_NB) == 0;
    entry.description = entry.abandoned ? "(abandoned)" : "(being written)";
  } else {
    std::string text(weight_header_bytes, '\0');
    text.resize(std::max<Bytes>(0, read(file, text.data(), text.size())));
    const std::optional<WeightFileHeader> header = WeightFileHeader::parse(text);
    entry.description = header ? header->description : "(unreadable, or of another version)";
  }
  if (file >= 0) close(file);
}

std::string first_header_line() { return fmt::format("servelab weights {}", weight_file_version); }

std::string on_one_line(std::string text) {
  std::ranges::replace_if(text, [](unsigned char letter) { return letter < ' ' || letter == 0x7f; }, ' ');
  return text;
}

}  // namespace

std::string WeightFileHeader::text() const {
  const std::string brief = on_one_line(description.substr(0, weight_header_bytes / 2));
  std::string lines = fmt::format("{}\n{}\n{}\n{}\n", first_header_line(), key, checksum, brief);
  lines.resize(weight_header_bytes);
  return lines;
}

std::optional<WeightFileHeader> WeightFileHeader::parse(std::string_view text) {
  const std::vector<std::string> lines = split(text, '\n');
  if (lines.size() != 5 || lines[0] != first_header_line()) return std::nullopt;
  return WeightFileHeader{lines[1], lines[2], on_one_line(lines[3])};
}

WeightCache WeightCache::from_environment() {
  WeightCache cache{.folder = path_variable("SERVE_CACHE", user_cache_folder() / "servelab") / "weights"};
  const std::string size = variable("SERVE_WEIGHT_CACHE_SIZE");
  if (size.empty()) return cache;
  const std::optional<Bytes> limit = parse_truth(size) == false ? 0 : parse_size(size);
  if (!limit) throw InputError(fmt::format("SERVE_WEIGHT_CACHE_SIZE: '{}' is not a size such as 50GiB, or off", size));
  cache.limit = *limit;
  return cache;
}

fs::path WeightCache::file_of(const std::string& key) const { return folder / (key + std::string(weights_ending)); }

fs::path WeightCache::unfinished_file_of(const std::string& key) const {
  std::random_device random;
  return fmt::format("{}.{:08x}{:08x}{}", file_of(key).string(), random(), random(), unfinished_ending);
}

std::vector<WeightCache::Entry> WeightCache::entries() const {
  std::vector<Entry> found;
  std::error_code ended;
  for (fs::directory_iterator file(folder, ended); !ended && file != fs::directory_iterator(); file.increment(ended)) {
    if (!names_cached_weights(file->path().filename().string())) continue;
    std::error_code no_file;  // Another process may remove it at any moment.
    Entry entry{.path = file->path(), .bytes = static_cast<Bytes>(file->file_size(no_file))};
    if (!no_file) entry.last_used = file->last_write_time(no_file);
    if (no_file) continue;
    describe(entry);
    found.push_back(std::move(entry));
  }
  std::ranges::sort(found, std::greater{}, &Entry::last_used);
  return found;
}

void WeightCache::shrink_to(Bytes most) const {
  std::vector<Entry> all = entries();
  std::ranges::stable_partition(all, [](const Entry& entry) { return !entry.abandoned; });
  Bytes total = 0;
  for (const Entry& entry : all) {
    total += entry.bytes;
  }
  for (; !all.empty() && (all.back().abandoned || total > most || most == 0); all.pop_back()) {
    std::error_code kept;
    fs::remove(all.back().path, kept);
    if (!kept) total -= all.back().bytes;
  }
}

}  // namespace serve::detail
