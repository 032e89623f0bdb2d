# It leaves out test_support and the catalogue of policies, so that the preset `tsan` has less to build.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(test_server ${sources} ../support/support.cpp)
target_include_directories(test_server PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(test_server PRIVATE BOOST_TEST_DYN_LINK SERVE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_options(test_server PRIVATE ${serve_test_code})
target_link_libraries(test_server PRIVATE serve_server Boost::unit_test_framework fmt::fmt nlohmann_json::nlohmann_json)
serve_add_suites(server ${sources})

# The programs as users run them, with other people's clients. `./dev test` puts those in build/python.
add_test(NAME clients.openai
         COMMAND sh -c [[test -x "$0" || exit 77; exec "$0" "$@"]] ${PROJECT_BINARY_DIR}/python/bin/python
                 ${CMAKE_CURRENT_SOURCE_DIR}/clients.py ${PROJECT_BINARY_DIR})
set_tests_properties(clients.openai PROPERTIES LABELS clients SKIP_RETURN_CODE 77 TIMEOUT 900)
