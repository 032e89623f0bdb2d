#pragma once
// Runs the chosen parts of a study.

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tools/study/run/experiment.hpp"
#include "tools/study/run/runner.hpp"

namespace serve::detail::studies {

/// The folder that a study writes to. Its study.json says which files and parts the last report had.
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

// A study's shards as the tasks of a Slurm job array. The job is named after the study's folder, so the queue itself
// says whether one is under way, and there is no record that could go stale.

inline constexpr double most_shards = 100'000;

struct SlurmOptions {
  int tasks = 16;
  std::vector<std::string> sbatch;  ///< Whole arguments, such as `--partition=gpu`.
  std::string clusters;             ///< Where the job goes, and so where the queue has to be asked.
  std::string throttle;             ///< As in `%2`.
  std::optional<int> array_size;    ///< If the user's `array` has a range.

  /// Takes an option of sbatch without its dashes. Throws InputError for one that would lose the job or its shards.
  void add(const std::string& option);
};

class SlurmArray {
 public:
  SlurmArray(const std::filesystem::path& out, SlurmOptions options);

  /// Whether any task is waiting or running. Throws Error if Slurm does not answer.
  bool is_queued() const;
  /// Each task runs this program with `arguments` and its own `--shard`, in the present working folder.
  /// Returns the job's id.
  std::string submit(const std::vector<std::string>& arguments, const std::set<int>& shards) const;
  /// It outlasts a controller that does not answer for a while, and tells `notice`.
  void wait(const std::function<void(const std::string&)>& notice) const;

  /// Has the tasks' script and their logs.
  const std::filesystem::path& folder() const { return folder_; }

 private:
  std::filesystem::path folder_;
  SlurmOptions options_;
  std::string job_name_;
};

struct StudyOptions {
  std::filesystem::path out;
  /// Names of parts; `cpu` also stands for `cpu-batching`, and `all` for every one. By default those not optional.
  std::vector<std::string> parts;
  bool only_simulated = false;  ///< Leaves out the parts that need a real back end.
  Settings overrides;
  int jobs = 1;
  Progress progress;
  std::function<void(std::string_view)> notice;
};

struct StudyRuns {
  const Manifest* manifest = nullptr;
  Settings overrides;
  /// In the manifest's order: those chosen, and those of the folder's last report whose runs are all still valid.
  std::vector<PartRuns> parts;
  Runner::Counts counts;
  std::unique_ptr<OutFolder> folder;
};

/// One of `count` shares of a study's work, numbered from 1.
struct Shard {
  int number = 1;
  int count = 1;
};

std::set<const Part*> chosen_parts(const Manifest& manifest, const StudyOptions& options);

/// Throws InputError for a mistake, and before any run unless it is in a formula. A run that fails is only counted.
StudyRuns run_study(const Manifest& manifest, const Catalogue& policies, const StudyOptions& options);

// For work that is spread over machines. To these, a run counts whichever kind of machine made it.

/// Makes one shard's runs and no report. Other shards may be at work in the same folder.
Runner::Counts run_shard(const Manifest& manifest, const Catalogue& policies, const StudyOptions& options, Shard shard);
/// The numbers of those among `count` shards that still have a run to make.
std::set<int> unfinished_shards(const Manifest& manifest, const Catalogue& policies, const StudyOptions& options,
                                int count);
/// As run_study, from the runs in the folder and in `others`. One that none of them has counts as failed.
StudyRuns merge_study(const Manifest& manifest, const Catalogue& policies, const StudyOptions& options,
                      const std::vector<std::string>& others);

}  // namespace serve::detail::studies
