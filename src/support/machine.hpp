#pragma once
// What this process may use of the machine, as Linux tells it. `root` is the folder that holds proc/ and sys/.

#include <filesystem>
#include <string>

#include <serve/core/types.hpp>

namespace serve::detail {

/// The physical cores in the affinity mask, and no more than the whole cores of a cgroup's quota; at least 1.
/// Hyperthreads are not counted: two threads that spin on one core hold each other up.
int usable_cores(const std::filesystem::path& root = "/");

/// How much more this process can occupy without swapping or being killed: the least of what the machine, each
/// enclosing cgroup and the limit on address space leave. File cache counts as free.
Bytes available_memory(const std::filesystem::path& root = "/");

/// Of that, what weights and a pool may take. The rest is for activations and for everybody else.
inline Bytes usable_memory() { return available_memory() / 10 * 9; }

/// The model's name, or the architecture's where the kernel gives none.
std::string processor_name(const std::filesystem::path& root = "/");

/// The most memory that this process has had resident.
Bytes peak_resident_memory(const std::filesystem::path& root = "/");

}  // namespace serve::detail
