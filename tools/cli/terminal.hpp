#pragma once
// What goes to standard error.

#include <string_view>

#include <serve/core/progress.hpp>

namespace serve::detail {

/// A bar on a terminal, and a line every ten seconds elsewhere. Work that ends within a second shows nothing.
Progress terminal_progress();

/// One line, below any progress bar. Control characters, as users' text may bring, become spaces.
void print_notice(std::string_view text);

}  // namespace serve::detail
