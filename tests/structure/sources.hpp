#pragma once
// Reading the checkout, and running the compiler on a piece of text as a user's build would.

#include <filesystem>
#include <string>
#include <vector>

#include "tests/support/program.hpp"

namespace serve::test {

/// The files below a folder of the checkout whose names end so, relative to the checkout's root.
std::vector<std::string> files_below(const std::string& folder, const std::string& ending);

std::string source_text(const std::string& relative);

/// With only the public include folders. `flags` go after the others.
ProgramRun compile(const std::string& code, const std::vector<std::string>& flags = {"-fsyntax-only", "-"});

}  // namespace serve::test
