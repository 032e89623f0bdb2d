# Flags for ServeLab's own targets. No -march: one binary serves every processor and picks its kernels at start-up.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
# A project that takes ServeLab as a subdirectory may have no build type, and unoptimised kernels would measure nothing.
add_compile_options("$<$<CONFIG:>:-O3;-DNDEBUG>")
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)  # There are none, and a scan would preprocess every source twice.

# Designated initializers leave members at their defaults on purpose.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  add_compile_options(-Wno-restrict)  # g++ 12 raises it falsely on `"text" + std::string`.
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  add_compile_options(-Wno-deprecated-declarations)  # It finds one inside libstdc++ 12's own stable_sort.
endif()
if(SERVE_WARNINGS_AS_ERRORS)
  add_compile_options(-Werror)
endif()

if(SERVE_SANITIZE)
  # Instrumented code takes far longer to optimise than most of it runs, and the tests under TSan mostly wait.
  add_compile_options(-O0)
  if(NOT SERVE_SANITIZE STREQUAL thread)
    set(serve_warm_code -O1)
    # These checks of every element's address take most of a kernel's time, and ASan still sees each access.
    set(serve_hot_code -O1 -fno-sanitize=null,alignment,pointer-overflow,object-size)
  endif()
  add_compile_options(-g1 -fno-omit-frame-pointer -fsanitize=${SERVE_SANITIZE} -fno-sanitize-recover=all)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  # Instrumented code makes g++ give this warning falsely, as in <regex>. The release build still has it.
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  add_link_options(-fsanitize=${SERVE_SANITIZE})
endif()

# For sources that take longer to optimise than they ever run. Tests are not optimised at all.
set(serve_cold_code $<$<OR:$<CONFIG:Release>,$<CONFIG:>>:-O1>)
set(serve_test_code -O0 $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)  # g++ takes a unity's sources for headers.
