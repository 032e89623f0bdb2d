cmake_minimum_required(VERSION 3.22)
project(serve VERSION 0.1.0 DESCRIPTION "A framework for research on LLM serving" LANGUAGES CXX)

option(SERVE_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(SERVE_INSTALL "Have `cmake --install` and CPack take ServeLab" ${PROJECT_IS_TOP_LEVEL})
option(SERVE_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)
option(SERVE_UNITY "Compile the sources of a target as one file, which makes a full build far sooner" ON)
set(SERVE_SANITIZE "" CACHE STRING "Sanitizers to build with, as -fsanitize takes them")

include(GNUInstallDirs)
include(cmake/compiler.cmake)
include(cmake/dependencies.cmake)
if(serve_missing)
  list(JOIN serve_missing ", " serve_missing)
  message(FATAL_ERROR "ServeLab cannot find ${serve_missing}. See docs/tutorial.md.")
endif()
include(cmake/embed.cmake)
include(cmake/layers.cmake)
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

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/serve)

# What policies and kernels are written against. It has no code that is not in its headers or a later layer.
_serve_add_layer(headers HEADERS core/ quant/ policy/ model/)
target_compile_features(serve_headers INTERFACE cxx_std_20)
# A codec is compiled with its user's code, and must round there as it does here.
target_compile_options(serve_headers INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off>)
target_include_directories(serve_headers INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                   $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>)
_serve_add_layer(policy_headers FOLDER policies/ LINKS headers)
add_subdirectory(kernels)
add_subdirectory(src)
add_subdirectory(tools)

# A project that takes ServeLab as a subdirectory gets only the libraries, and keeps names like `servelab` for itself.
if(PROJECT_IS_TOP_LEVEL OR SERVE_BUILD_TESTS)
  add_executable(servelab tools/cli/main.cpp)
  # The policies first: the linker keeps the first copy of a codec's loops, and the tools are less optimised.
  target_link_libraries(servelab PRIVATE serve::policies serve::program)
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
