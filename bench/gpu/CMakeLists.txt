# The tests link the same objects with their emulation.
add_library(bench_gpu_host OBJECT main.cpp limits.cpp steps.cpp tune.cpp ../kernels/workload.cpp)
target_compile_options(bench_gpu_host PRIVATE ${serve_cold_code})
target_include_directories(bench_gpu_host PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(bench_gpu_host PUBLIC serve::policies CUDA::cudart_static CLI11::CLI11 fmt::fmt)

_serve_add_cuda_objects(bench_gpu_kernels read_memory.cu)
add_executable(bench_gpu $<TARGET_OBJECTS:bench_gpu_kernels>)
target_link_libraries(bench_gpu PRIVATE bench_gpu_host)
