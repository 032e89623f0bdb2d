serve_add_test_area(package)
target_compile_definitions(test_package PRIVATE SERVE_CMAKE="${CMAKE_COMMAND}" SERVE_CPACK="${CMAKE_CPACK_COMMAND}"
                                                SERVE_COMPILER="${CMAKE_CXX_COMPILER}"
                                                SERVE_BUILD_DIR="${PROJECT_BINARY_DIR}")
add_dependencies(test_package programs)
set_tests_properties(package.installed PROPERTIES COST 200)  # The longest test, so it starts first.
