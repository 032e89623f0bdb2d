# test_fuzz gives the corpus to the parsers in every build. The program `fuzz`, for `./dev fuzz`, needs clang's libFuzzer.
add_library(fuzzed_parsers OBJECT parsers.cpp)
target_include_directories(fuzzed_parsers PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(fuzzed_parsers PRIVATE SERVE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_options(fuzzed_parsers PRIVATE ${serve_test_code})
target_link_libraries(fuzzed_parsers PUBLIC serve::program fmt::fmt nlohmann_json::nlohmann_json)

add_executable(test_fuzz corpus_test.cpp)
serve_compile_as_test(test_fuzz)
target_link_libraries(test_fuzz PRIVATE fuzzed_parsers test_support)
serve_add_suites(fuzz corpus_test.cpp)

add_library(fuzz_entry OBJECT entry.cpp)
target_link_libraries(fuzz_entry PRIVATE fuzzed_parsers)
if(SERVE_SANITIZE MATCHES fuzzer)
  add_executable(fuzz)
  target_link_libraries(fuzz PRIVATE fuzz_entry fuzzed_parsers)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
endif()
