#pragma once
// Which of a model's files hold its weights: one rule, for the hub and for a folder.

#include <set>
#include <string>

namespace serve::detail {

inline constexpr const char* weights_index_file = "model.safetensors.index.json";
inline constexpr const char* single_weights_file = "model.safetensors";

/// `indexed` are the files that the index names, if there is one. Beside the single file it counts only if it names
/// that too, as it does where the MTP head has a file of its own. Otherwise it is left from an earlier save.
inline std::set<std::string> weight_files(bool has_single_file, std::set<std::string> indexed) {
  if (indexed.empty() || (has_single_file && !indexed.contains(single_weights_file))) return {single_weights_file};
  return indexed;
}

}  // namespace serve::detail
