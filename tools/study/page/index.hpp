#pragma once
// The page that leads to the reports of several studies, each in a folder of its name.

#include <filesystem>
#include <string>

#include "tools/study/table/results.hpp"

namespace serve::detail::studies {

class IndexPage {
 public:
  /// Throws InputError if the folder has an index.html that is not a study's.
  explicit IndexPage(const std::filesystem::path& folder);

  void add(const StudyResults& study);
  void add_failure(const Manifest& manifest, const std::string& cause);
  /// Returns the file's path.
  std::filesystem::path write() const;

 private:
  std::filesystem::path file_;
  std::string sections_;
};

}  // namespace serve::detail::studies
