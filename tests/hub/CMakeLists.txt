serve_add_test_area(hub httplib::httplib)
