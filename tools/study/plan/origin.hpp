#pragma once

#include <string>
#include <string_view>

#include <serve/core/error.hpp>

namespace serve::detail::studies {

/// Where something was written, kept so that a mistake which shows later can still be named by file and line.
struct Origin {
  std::string file;
  int line = 0;  ///< 0 for the command line.

  [[noreturn]] void refuse(std::string_view cause) const {
    throw InputError(file + (line > 0 ? ":" + std::to_string(line) : "") + ": " + std::string(cause));
  }

  /// Calls `action`, and puts this place before the cause of an InputError.
  template <class Action>
  auto blame(const Action& action) const {
    try {
      return action();
    } catch (const InputError& error) {
      refuse(error.what());
    }
  }
};

}  // namespace serve::detail::studies
