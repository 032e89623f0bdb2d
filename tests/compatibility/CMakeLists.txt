# It sees only what an installed package offers.
add_executable(user_program user_program.cpp)
target_compile_options(user_program PRIVATE ${serve_test_code})
target_link_libraries(user_program PRIVATE serve::serve serve::policies serve::program serve::testing)
add_test(NAME compatibility.user_program COMMAND user_program ${PROJECT_SOURCE_DIR}/tests/data/tiny-qwen3.5)
set_tests_properties(compatibility.user_program PROPERTIES LABELS compatibility TIMEOUT 300)

add_executable(test_compatibility formats_test.cpp)
serve_compile_as_test(test_compatibility)
target_link_libraries(test_compatibility PRIVATE test_support)
add_dependencies(test_compatibility servelab)
serve_add_suites(compatibility formats_test.cpp)
