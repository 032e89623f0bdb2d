#pragma once

#include <map>
#include <string>
#include <tuple>

#include "tools/eval/settings.hpp"

namespace serve::detail::studies {

/// Names a run by a hash of all that its result depends on: its settings, the program, and the content of its trace,
/// profile and parameter files. A model's files count by name, size and date, since they take long to hash. A run on a
/// real back end also depends on the processor and the GPU, whose hash follows after a hyphen.
class RunKeys {
 public:
  /// `progress` is for a model that has to be downloaded.
  explicit RunKeys(Progress progress = {}) : progress_(std::move(progress)) {}

  /// Throws InputError if a file cannot be read.
  std::string key(const BenchSettings& settings);
  std::string key(const EvalSettings& settings);

  /// What identifies the files that a setting names, if it names any. They are read only once.
  /// A `simulated` run needs only the shape of its model.
  const std::string& content(const std::string& setting, const std::string& value, bool simulated);

 private:
  std::string key(const Flags& flags, const EngineOptions& options);

  Progress progress_;
  std::map<std::tuple<std::string, std::string, bool>, std::string> contents_;
};

/// The part of a key that is the same on every machine, and the rest, which is empty for a simulated run.
std::string work_of(const std::string& key);
std::string machine_of(const std::string& key);

}  // namespace serve::detail::studies
