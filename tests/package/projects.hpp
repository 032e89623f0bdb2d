#pragma once
// Users' CMake projects, built outside the checkout.

#include "src/support/files.hpp"
#include "tests/support/program.hpp"

namespace serve::test {

inline std::string text_of(const std::filesystem::path& file) { return detail::read_text(file, 1 << 26); }

/// Runs CMake in `project`, with this build's compiler. With an nvcc, PTX shows that codecs compile for a GPU, in a
/// fraction of the time.
inline ProgramRun configure(const std::filesystem::path& project, std::vector<std::string> flags = {}) {
  flags.insert(flags.begin(),
               {SERVE_CMAKE, "-B", "build", "-DCMAKE_CUDA_ARCHITECTURES=80-virtual", "-DCMAKE_CXX_FLAGS_RELEASE=-O1"});
  return run_program(flags, {.environment = {{"CXX", SERVE_COMPILER}}, .folder = project});
}

inline ProgramRun build(const std::filesystem::path& project, const std::string& target) {
  return run_program({SERVE_CMAKE, "--build", "build", "--target", target}, {.folder = project});
}

}  // namespace serve::test
