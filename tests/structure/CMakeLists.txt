serve_add_test_area(structure)
target_compile_definitions(test_structure PRIVATE SERVE_COMPILER="${CMAKE_CXX_COMPILER}"
                                                  SERVE_BUILD_DIR="${PROJECT_BINARY_DIR}")
