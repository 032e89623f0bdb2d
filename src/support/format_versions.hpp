#pragma once
// The version of each format that users store. Within a version keys may be added, and none is removed or changes its
// meaning. A new version needs a reader for the old ones, whose samples are in tests/compatibility. See
// docs/experiments.md.

namespace serve::detail {

inline constexpr int result_format_version = 1;
inline constexpr int eval_format_version = 1;
inline constexpr int plan_format_version = 1;
inline constexpr int step_log_version = 1;
inline constexpr int timeline_version = 1;
inline constexpr int trace_format_version = 1;
inline constexpr int profile_version = 2;
inline constexpr int manifest_version = 1;
inline constexpr int study_folder_version = 1;
inline constexpr int weight_file_version = 1;

}  // namespace serve::detail
