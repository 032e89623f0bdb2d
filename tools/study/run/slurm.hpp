#pragma once
// A study's shards as the tasks of a Slurm job array. The job is named after the study's folder, so the queue itself
// says whether one is under way, and there is no record that could go stale.

#include <filesystem>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace serve::detail::studies {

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

}  // namespace serve::detail::studies
