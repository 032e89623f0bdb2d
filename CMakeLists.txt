cmake_minimum_required(VERSION 3.22)
project(serve VERSION 0.1.0 DESCRIPTION "A framework for research on LLM serving" LANGUAGES CXX)

option(SERVE_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(SERVE_INSTALL "Have `cmake --install` and CPack take ServeLab" ${PROJECT_IS_TOP_LEVEL})
option(SERVE_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)
option(SERVE_UNITY "Compile the sources of a folder as one file, which makes a full build far sooner" ON)
option(SERVE_ENGINE_ONLY "Leave workloads and result files out of the library; only the engine's and the server's tests then link" OFF)
set(SERVE_SANITIZE "" CACHE STRING "Sanitizers to build with, as -fsanitize takes them")

include(GNUInstallDirs)
include(cmake/compiler.cmake)
include(cmake/dependencies.cmake)
if(serve_missing)
  list(JOIN serve_missing ", " serve_missing)
  message(FATAL_ERROR "ServeLab cannot find ${serve_missing}. See docs/install.md.")
endif()
include(cmake/embed.cmake)
include(cmake/policies.cmake)
include(cmake/benchmarks.cmake)
include(cmake/unity.cmake)
include(cmake/cuda.cmake)
_serve_find_cuda()
find_program(SERVE_GNUPLOT gnuplot NO_CACHE)
if(NOT SERVE_GNUPLOT)
  message(NOTICE "ServeLab: reports will have no figures until gnuplot is installed")
endif()

# Users include a shipped policy as <serve/policies/scheduler/vllm_v1.hpp>, though its folder is at the top.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include/serve)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/policies ${PROJECT_BINARY_DIR}/include/serve/policies SYMBOLIC)
set_property(GLOBAL PROPERTY serve_shipped_policies ${PROJECT_SOURCE_DIR}/policies)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.cpp tools/eval/*.cpp tools/run/*.cpp)
list(FILTER library_sources EXCLUDE REGEX "/src/(testing|backend/cuda)/|/src/backend/reference")
if(SERVE_ENGINE_ONLY)
  list(FILTER library_sources EXCLUDE REGEX "/(src/results|src/workload|tools)/")
  list(APPEND library_sources src/results/distribution.cpp src/results/metrics.cpp)
endif()
add_library(serve STATIC ${library_sources})
add_library(serve::serve ALIAS serve)
target_compile_features(serve PUBLIC cxx_std_20)
# A codec is compiled with its user's code, and must round there as it does here.
target_compile_options(serve PUBLIC $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off>)
target_compile_definitions(serve PRIVATE SERVE_VERSION="${PROJECT_VERSION}")
target_include_directories(serve PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                        $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>
                                 PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(serve PRIVATE fmt::fmt nlohmann_json::nlohmann_json CURL::libcurl OpenSSL::Crypto
                                    PkgConfig::pcre2 PkgConfig::utf8proc Threads::Threads
                                    tomlplusplus::tomlplusplus Eigen3::Eigen Boost::headers date::date)
_serve_embed(serve shipped_profiles BASE profiles FILES profiles/*.toml)

# Every shipped policy by name. It is a library of its own so that an edit to a policy rebuilds none of the others.
_serve_list_policies(shipped_policies.cpp ${PROJECT_BINARY_DIR}/generated/shipped_policies.cpp policies)
add_library(serve_policies STATIC ${PROJECT_BINARY_DIR}/generated/shipped_policies.cpp)
add_library(serve::policies ALIAS serve_policies)
target_link_libraries(serve_policies PUBLIC serve)

# The conformance kit.
file(GLOB testing_sources CONFIGURE_DEPENDS src/testing/*.cpp)
add_library(serve_testing STATIC ${testing_sources})
add_library(serve::testing ALIAS serve_testing)
target_compile_options(serve_testing PRIVATE ${serve_cold_code})
target_include_directories(serve_testing PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(serve_testing PUBLIC serve PRIVATE fmt::fmt)

# The HTTP server, which the command line's `serve` runs.
file(GLOB server_sources CONFIGURE_DEPENDS tools/server/*.cpp)
add_library(serve_server STATIC ${server_sources})
target_compile_options(serve_server PRIVATE ${serve_cold_code})
target_include_directories(serve_server PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(serve_server PUBLIC serve PRIVATE httplib::httplib fmt::fmt nlohmann_json::nlohmann_json
                                                        OpenSSL::Crypto Threads::Threads)

# The command line, apart from the library so that a program of your own need not wait for it to compile.
file(GLOB_RECURSE program_sources CONFIGURE_DEPENDS tools/cli/*.cpp tools/study/*.cpp)
list(FILTER program_sources EXCLUDE REGEX "/main\\.cpp$")
add_library(serve_program STATIC ${program_sources})
add_library(serve::program ALIAS serve_program)
target_compile_options(serve_program PRIVATE ${serve_cold_code})
target_include_directories(serve_program PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(serve_program PUBLIC serve PRIVATE serve_server CLI11::CLI11 fmt::fmt
                                                         nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus)
_serve_embed(serve_program shipped_studies BASE bench/studies FILES bench/studies/*/*.toml bench/studies/*/*.csv)
_serve_embed(serve_program starter_files BASE examples FILES examples/starter/* examples/policies/*/*.hpp)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/serve)
file(RELATIVE_PATH package_from_program ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/cmake/serve)
set_source_files_properties(tools/cli/new.cpp PROPERTIES COMPILE_DEFINITIONS SERVE_PACKAGE_FROM_PROGRAM="${package_from_program}")

add_subdirectory(kernels)

# A project that takes ServeLab as a subdirectory gets only the libraries, and keeps names like `servelab` for itself.
if(PROJECT_IS_TOP_LEVEL OR SERVE_BUILD_TESTS)
  add_executable(servelab tools/cli/main.cpp)
  target_link_libraries(servelab PRIVATE serve::program serve::policies)
  add_subdirectory(bench)
  # What `./dev build` makes: the programs, and all that is installed.
  add_custom_target(programs DEPENDS servelab serve_testing sample_benchmarks)
  # What clang-tidy needs beside the checkout.
  add_custom_target(generated_sources)
endif()
include(cmake/package.cmake)

if(SERVE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

if(SERVE_UNITY)
  _serve_unite_sources(${PROJECT_SOURCE_DIR})
endif()
