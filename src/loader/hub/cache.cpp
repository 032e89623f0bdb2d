#include "src/loader/hub/cache.hpp"

#include <algorithm>
#include <fstream>

#include "src/support/files.hpp"
#include "src/support/words.hpp"

namespace serve::detail {

namespace fs = std::filesystem;

bool is_hex(std::string_view text, std::size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool is_plain_path(std::string_view name) {
  constexpr std::string_view allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./";
  if (name.size() > 255 || name.find_first_not_of(allowed) != std::string_view::npos) return false;
  return std::ranges::none_of(split(name, '/'), [](const auto& part) { return part.empty() || part[0] == '.'; });
}

CachedRepository::CachedRepository(const fs::path& cache, std::string repository) {
  const std::string name = "models--" + repository.replace(repository.find('/'), 1, "--");
  folder_ = cache / name;
  locks_ = cache / ".locks" / name;
}

std::optional<std::string> CachedRepository::commit_of(const std::string& revision) const {
  if (is_commit(revision)) return revision;
  const fs::path ref = folder_ / "refs" / revision;
  std::error_code unreadable;
  if (!fs::is_regular_file(ref, unreadable)) return std::nullopt;
  const std::string commit(trim(read_text(ref, 1 << 16)));
  return is_commit(commit) ? std::optional(commit) : std::nullopt;
}

void CachedRepository::set_commit(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) == commit) return;
  const fs::path ref = folder_ / "refs" / revision;
  fs::create_directories(ref.parent_path());
  write_file(ref, commit);
}

bool CachedRepository::has(const std::string& commit, const std::string& name) const {
  std::error_code unreadable;
  return fs::is_regular_file(snapshot(commit) / name, unreadable);
}

void CachedRepository::link(const std::string& commit, const std::string& name, const std::string& hash) const {
  const fs::path link = snapshot(commit) / name;
  const fs::path target = blob(hash).lexically_relative(link.parent_path());
  fs::create_directories(link.parent_path());
  std::error_code error;
  if (fs::is_symlink(link) && fs::read_symlink(link, error) != target) fs::remove(link);
  fs::create_symlink(target, link, error);
  // Another process may have made the same link a moment ago.
  if (!has(commit, name)) throw fs::filesystem_error("cannot make a symbolic link", link, error);
}

bool CachedRepository::is_marked_absent(const std::string& commit, const std::string& name) const {
  std::error_code unreadable;
  return fs::exists(folder_ / ".no_exist" / commit / name, unreadable);
}

void CachedRepository::mark_absent(const std::string& commit, const std::string& name) const {
  const fs::path mark = folder_ / ".no_exist" / commit / name;
  std::error_code read_only;  // the mark only saves a request, and a shared cache may not take it
  fs::create_directories(mark.parent_path(), read_only);
  if (!read_only) std::ofstream(mark).flush();
}

}  // namespace serve::detail
