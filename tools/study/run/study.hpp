#pragma once
// Runs the chosen parts of a study.

#include <memory>
#include <string>
#include <vector>

#include "tools/study/run/experiment.hpp"
#include "tools/study/run/out_folder.hpp"
#include "tools/study/run/runner.hpp"

namespace serve::detail::studies {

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
