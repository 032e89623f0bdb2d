# The published runs that the profile a10g-vllm answers to. The tests hold it to them too.
add_library(published_runs STATIC EXCLUDE_FROM_ALL published.cpp wall_fit.cpp)
target_include_directories(published_runs PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(published_runs
                           PRIVATE SERVE_PUBLISHED_TABLES="${PROJECT_SOURCE_DIR}/bench/studies/inference-wall")
target_link_libraries(published_runs PUBLIC serve fmt::fmt)

add_executable(fit_profiles main.cpp gpus.cpp)
target_link_libraries(fit_profiles PRIVATE published_runs serve::calibrate serve::policies)
set_target_properties(fit_profiles PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
