#pragma once

#include <string>

namespace serve::detail {

/// Differs between any two builds whose code or constants differ, in the program or in a library that it started with.
/// It is made of the linker's build ids, and of the content of any file that has none. Empty if it cannot be told.
const std::string& build_identity();

}  // namespace serve::detail
