#pragma once
// A run's result file, and the rows that a study reads from it.

#include <filesystem>
#include <string>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include <serve/study/catalogue.hpp>

#include "tools/study/plan/formula.hpp"

namespace serve::detail {
struct BenchSettings;
struct EvalSettings;
}  // namespace serve::detail

namespace serve::detail::studies {

inline constexpr Bytes max_run_size = Bytes{4} << 30;
/// Between the notes in the column of that name.
inline constexpr char note_separator = '|';

/// Runs one benchmark, and returns the result file that `servelab bench` would write.
/// Throws if the run fails, or if no request completes: its latencies would all read 0.
std::string make_run(const BenchSettings& settings, const Catalogue& policies, const Progress& progress);

/// The same for `servelab eval`.
std::string make_run(const EvalSettings& settings, const Catalogue& policies, const Progress& progress);

/// Throws InputError, beginning with `place`, unless this program reads the version of a result of ours.
void require_known_version(const nlohmann::json& result, const std::string& place);

/// The metrics, and then the settings, under dotted names; those of a measurement of quality begin with `quality.`.
/// Throws InputError if the file is damaged.
Record read_run(const std::filesystem::path& file);
Record parse_run(const std::string& text, const std::string& place);

/// Whether a column differs between repeats of a simulated run.
bool is_wall_clock(const std::string& column);

Table read_details(const std::filesystem::path& file, const std::string& name);

/// The scope of a run, which reads the tables of details in its `file` when a formula asks for them.
Scope run_scope(const Table& runs, std::size_t row, const std::filesystem::path& file);

}  // namespace serve::detail::studies
