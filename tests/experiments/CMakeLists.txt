# The rules of docs/validation.md, a suite for each.
serve_add_test_area(experiments serve::program)
target_sources(test_experiments PRIVATE ../studies/study_folder.cpp)
add_dependencies(test_experiments servelab)
