serve_add_test_area(workload httplib::httplib)
target_sources(test_workload PRIVATE ../hub/mock_server.cpp)
add_dependencies(test_workload servelab)
