# The types of every shipped policy and every example, so that a new header is tested with no edit here.
set(types ${CMAKE_CURRENT_BINARY_DIR}/generated/policy_types.hpp)
_serve_list_policies(policy_types.hpp ${types} ${PROJECT_SOURCE_DIR}/policies ${PROJECT_SOURCE_DIR}/examples/policies)
add_custom_target(policy_types DEPENDS ${types})
add_dependencies(generated_sources policy_types)

serve_add_test_area(policies serve::testing)
target_include_directories(test_policies PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
add_dependencies(test_policies policy_types)
