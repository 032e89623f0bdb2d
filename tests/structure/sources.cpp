#include "tests/structure/sources.hpp"

#include "src/support/files.hpp"

namespace serve::test {

std::vector<std::string> files_below(const std::string& folder, const std::string& ending) {
  std::vector<std::string> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(source_path(folder))) {
    const std::string name = entry.path().lexically_relative(source_path("")).string();
    if (entry.is_regular_file() && name.ends_with(ending)) files.push_back(name);
  }
  BOOST_TEST_REQUIRE(!files.empty(), "no " << ending << " below " << folder);
  return files;
}

std::string source_text(const std::string& relative) { return detail::read_text(source_path(relative), 1 << 24); }

ProgramRun compile(const std::string& code, const std::vector<std::string>& flags) {
  const std::string shipped_policies = SERVE_BUILD_DIR "/include";
  std::vector<std::string> command{SERVE_COMPILER, "-std=c++20",     "-I", source_path("include"),
                                   "-I",           shipped_policies, "-x", "c++"};
  command.insert(command.end(), flags.begin(), flags.end());
  return run_program(command, {.input = code, .environment = {{"LC_ALL", "C"}}});
}

}  // namespace serve::test
