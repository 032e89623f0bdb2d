#pragma once

#include <string>
#include <vector>

namespace serve::detail {

/// Throws InputError if one of a command's outputs is another of them, or one of its inputs, however the two are
/// spelled. An empty path is a flag that was not given, and an input that is no file is a name or standard input.
void require_separate_files(const std::vector<std::string>& outputs, const std::vector<std::string>& inputs);

}  // namespace serve::detail
