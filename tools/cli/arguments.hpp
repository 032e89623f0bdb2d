#pragma once
// The only file that CLI11 is behind, since it is slow to compile.

#include <span>
#include <string>

#include "src/support/flags.hpp"

namespace serve::detail {

/// Sets flags from a command's arguments. If they ask for help, prints it and returns false.
/// Throws InputError for a flag that is unknown, has a bad value, or would be read by nothing.
bool parse_arguments(const Flags& flags, const std::string& program, const std::string& summary,
                     std::span<char* const> arguments);

}  // namespace serve::detail
