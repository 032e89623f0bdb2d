serve_add_test_area(structure)
target_compile_definitions(test_structure PRIVATE SERVE_COMPILER="${CMAKE_CXX_COMPILER}"
                                                  SERVE_CMAKE="${CMAKE_COMMAND}" SERVE_BUILD_DIR="${PROJECT_BINARY_DIR}")

# A simulation needs no hub, tokenizer or back end: it links only if the layers that it names are whole.
add_executable(simulator_alone alone/main.cpp)
target_compile_options(simulator_alone PRIVATE ${serve_test_code})
target_link_libraries(simulator_alone PRIVATE serve::engine serve::sim serve::policy_headers)
target_link_options(simulator_alone PRIVATE LINKER:--no-as-needed)
add_test(NAME structure.simulator_alone COMMAND sh -c [["$0" && ! ldd "$0" | grep -E 'curl|ssl|crypto']]
                                                $<TARGET_FILE:simulator_alone>)
set_tests_properties(structure.simulator_alone PROPERTIES LABELS structure)

add_executable(run_engine ${PROJECT_SOURCE_DIR}/examples/programs/run_engine.cpp)
target_compile_options(run_engine PRIVATE ${serve_test_code})
target_link_libraries(run_engine PRIVATE serve::serve serve::policy_headers)
add_test(NAME structure.manuals_program COMMAND run_engine)
set_tests_properties(structure.manuals_program PROPERTIES LABELS structure PASS_REGULAR_EXPRESSION "200")
