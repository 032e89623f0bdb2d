#include <array>
#include <cerrno>
#include <cstring>

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <serve/core/error.hpp>

#include "src/support/files.hpp"
#include "src/support/format_versions.hpp"
#include "src/support/json.hpp"
#include "tools/study/run/run_file.hpp"
#include "tools/study/run/study.hpp"

namespace serve::detail::studies {
namespace {

constexpr const char* index_file = "study.json";
constexpr const char* draft_folder = "report.tmp";
constexpr std::array report_files{"report.html", "results.csv", "comparison.csv", "claims.csv"};
constexpr std::array subfolders{"runs", "figures"};

bool is_whole_run(const std::filesystem::path& file) {
  try {
    return !read_run(file).empty();
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

OutFolder::OutFolder(std::filesystem::path path, Use use) : path_(std::move(path)), use_(use) {
  std::error_code error;
  create_directories(path_, error);
  if (error) throw InputError(fmt::format("{}: cannot make the folder: {}", path_.string(), error.message()));
  lock_ = open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (lock_ < 0) throw InputError(fmt::format("{}: {}", path_.string(), std::strerror(errno)));
  try {
    claim();
  } catch (...) {
    close(lock_);
    throw;
  }
}

OutFolder::~OutFolder() {
  std::error_code ignored;
  if (use_ == Use::report) remove_all(path_ / draft_folder, ignored);
  close(lock_);
}

void OutFolder::claim() {
  // The children of a study that was just killed hold its lock until they too are gone. Where the file system has no
  // locks, two studies at worst make the same run twice.
  constexpr int tries = 40;
  constexpr int pause_us = 50'000;
  for (int i = 1; flock(lock_, (use_ == Use::shard ? LOCK_SH : LOCK_EX) | LOCK_NB) != 0 && errno == EWOULDBLOCK; ++i) {
    if (i == tries) throw InputError(path_.string() + ": another study is running there");
    usleep(pause_us);
  }
  if (exists(path_ / index_file)) {
    read_index();
  } else {
    const auto require_absent = [&](const char* name) {
      if (!exists(path_ / name) || exists(path_ / index_file)) return;  // Another shard may just have begun.
      throw InputError(fmt::format("{}: no study wrote this; choose another --out", (path_ / name).string()));
    };
    std::ranges::for_each(report_files, require_absent);
    std::ranges::for_each(subfolders, require_absent);
    write_index();
  }
  for (const char* name : subfolders) {
    create_directories(path_ / name);
  }
  for (const auto& entry : std::filesystem::directory_iterator(path_ / "runs")) {
    if (use_ == Use::report && entry.path().extension() == ".tmp") remove(entry.path());
  }
}

void OutFolder::take_runs(const std::filesystem::path& other) const {
  if (!exists(other / index_file) || !is_directory(other / "runs")) {
    throw InputError(other.string() + ": no study wrote this folder, so it has no runs to merge");
  }
  for (const auto& entry : std::filesystem::directory_iterator(other / "runs")) {
    const std::filesystem::path copy = path_ / "runs" / entry.path().filename();
    if (entry.path().extension() == ".json" && !is_whole_run(copy))
      write_file(copy, read_text(entry.path(), max_run_size));
  }
}

void OutFolder::read_index() {
  const std::string file = path_ / index_file;
  const Json index = read_json(file, Bytes{16} << 20);
  try {
    if (index.at("format_version") != study_folder_version) {
      throw InputError(fmt::format("{}: this ServeLab reads only version {}", file, study_folder_version));
    }
    index.at("parts").get_to(parts_);
    index.at("figures").get_to(plots_);
  } catch (const Json::exception&) {
    throw InputError(file + ": no study wrote this; choose another --out");
  }
}

void OutFolder::write_index() const {
  const Json index{{"format_version", study_folder_version}, {"parts", parts_}, {"figures", plots_}};
  write_file(path_ / index_file, json_text(index) + "\n");
}

std::filesystem::path OutFolder::begin_draft() const {
  std::filesystem::path draft = path_ / draft_folder;
  remove_all(draft);  // An interrupted study leaves it behind.
  create_directories(draft / "figures");
  return draft;
}

void OutFolder::publish_draft(std::vector<std::string> parts, const std::set<std::string>& plots,
                              const std::set<std::string>& unchanged) {
  parts_ = std::move(parts);
  plots_.insert(plots.begin(), plots.end());  // Until the end, the figures of either report may be there.
  write_index();
  const auto replace = [&](const std::filesystem::path& name) {
    const std::filesystem::path fresh = path_ / draft_folder / name;
    if (!exists(fresh)) return static_cast<void>(remove(path_ / name));
    copy_access(path_ / name, fresh);
    rename(fresh, path_ / name);
  };
  // Pictures before their data, which would otherwise vouch for the old ones.
  for (const char* extension : {".svg", ".pdf", ".csv", ".gp"}) {
    for (const std::string& plot : plots_) {
      if (!unchanged.contains(plot + extension)) replace("figures/" + plot + extension);
    }
  }
  std::ranges::for_each(report_files, replace);
  plots_ = plots;
  write_index();
}

}  // namespace serve::detail::studies
