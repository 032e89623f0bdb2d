serve_add_test_area(cli serve::study)
add_dependencies(test_cli servelab)

add_test(NAME cli.interruptions COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/interruptions.py $<TARGET_FILE:servelab>)
set_tests_properties(cli.interruptions PROPERTIES LABELS cli TIMEOUT 900)
