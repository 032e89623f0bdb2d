# Builds text files into a target, so that the program needs no folder of data beside it.
#
#   _serve_embed(serve shipped_profiles BASE profiles FILES profiles/*.toml)
#
# defines `std::span<const serve::detail::EmbeddedFile> serve::detail::shipped_profiles()`, which its user declares
# (see src/support/files.hpp). FILES are patterns; a file is named by its path below BASE, and they come sorted by it.
# Editing, adding or removing one takes effect at the next build.
function(_serve_embed target function)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "BASE" "FILES")
  get_filename_component(base ${arg_BASE} ABSOLUTE)
  file(GLOB files CONFIGURE_DEPENDS ${arg_FILES})
  list(SORT files)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})

  set(entries "")
  foreach(path IN LISTS files)
    file(RELATIVE_PATH name ${base} ${path})
    file(READ ${path} digits HEX)
    string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${digits}")
    string(APPEND entries "      {\"${name}\", \"${escaped}\"sv},\n")
  endforeach()

  set(source ${CMAKE_CURRENT_BINARY_DIR}/embedded/${function}.cpp)
  file(CONFIGURE OUTPUT ${source} @ONLY CONTENT [[
// Made by cmake/embed.cmake.
#include "src/support/files.hpp"

namespace serve::detail {

std::span<const EmbeddedFile> @function@() {
  using namespace std::string_view_literals;
  static constexpr EmbeddedFile files[] = {
@entries@  };
  return files;
}

}  // namespace serve::detail
]])
  target_sources(${target} PRIVATE ${source})
endfunction()
