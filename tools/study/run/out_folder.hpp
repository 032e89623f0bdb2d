#pragma once
// The folder that a study writes to. Its study.json says which files and parts the last report had.

#include <filesystem>
#include <set>
#include <string>
#include <vector>

namespace serve::detail::studies {

class OutFolder {
 public:
  /// Shards only add runs, so any number of them may be at work at once.
  enum class Use { report, shard };

  /// Makes the folder, and holds it against other processes. Throws InputError if another study is at work there, or
  /// if it has files of the names that a study writes but is not a study's.
  OutFolder(std::filesystem::path path, Use use);
  ~OutFolder();
  OutFolder(const OutFolder&) = delete;
  OutFolder& operator=(const OutFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }
  const std::vector<std::string>& reported_parts() const { return parts_; }

  /// Copies the runs that another study's folder has and this one lacks.
  void take_runs(const std::filesystem::path& other) const;

  /// An empty folder with a `figures` in it, where a report is made whole while the last one still stands.
  std::filesystem::path begin_draft() const;
  /// Moves its files into place, and then removes what else the last report had but for the `unchanged` figures. Runs,
  /// and files that a user has added, stay.
  void publish_draft(std::vector<std::string> parts, const std::set<std::string>& plots,
                     const std::set<std::string>& unchanged);

 private:
  void claim();
  void read_index();
  void write_index() const;

  std::filesystem::path path_;
  Use use_;
  int lock_ = -1;
  std::vector<std::string> parts_;
  std::set<std::string> plots_;
};

}  // namespace serve::detail::studies
