# The same tests make two programs: test_cuda runs the kernels' source in emulation, and test_gpu, which `./dev gpu-tune`
# runs, is linked with the real back end. Both compare with `reference`.
find_package(Kokkos QUIET)
if(NOT serve_has_cuda OR NOT Kokkos_FOUND)
  message(STATUS "The tests of the back end 'cuda' need the CUDA toolkit and Kokkos, and are left out")
  return()
endif()
find_package(Boost 1.74 CONFIG REQUIRED COMPONENTS context)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(cuda_tests OBJECT ${sources} ../engine/rig.cpp)
serve_compile_as_test(cuda_tests)
target_include_directories(cuda_tests SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(cuda_tests PUBLIC test_support)

add_executable(test_gpu EXCLUDE_FROM_ALL)
target_link_libraries(test_gpu PRIVATE cuda_tests)
set(test_schemes ${CMAKE_CURRENT_SOURCE_DIR}/every_codec.hpp ${CMAKE_CURRENT_SOURCE_DIR}/free_form.hpp)
serve_add_device_codecs(test_gpu ${test_schemes})

# The host's compiler takes each CUDA source through a file that includes it. These objects define all that the library's
# CUDA objects and the CUDA runtime do, so the linker takes neither of those.
_serve_write_codecs_source(${CMAKE_CURRENT_BINARY_DIR}/test_codecs.cu link_test_codecs ${test_schemes})
file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cuda/device/*.cu)
list(APPEND kernels ${PROJECT_SOURCE_DIR}/bench/gpu/read_memory.cu)
set(codecs ${kernels} ${PROJECT_BINARY_DIR}/generated/shipped_codecs.cu ${CMAKE_CURRENT_BINARY_DIR}/test_codecs.cu)
list(FILTER codecs INCLUDE REGEX "_codecs\\.cu$")
list(FILTER kernels EXCLUDE REGEX "_codecs\\.cu$")
foreach(group IN ITEMS kernels codecs)
  list(TRANSFORM ${group} REPLACE "(.+)" "#include \"\\1\"\n")
  string(JOIN "" text "#include \"${CMAKE_CURRENT_SOURCE_DIR}/emulation/prelude.hpp\"\n" ${${group}})
  file(CONFIGURE OUTPUT emulated_${group}.cxx CONTENT "${text}" @ONLY)
endforeach()

function(compile_for_emulation target)
  target_include_directories(${target} BEFORE PRIVATE emulation/include)
  target_include_directories(${target} SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_INCLUDE_DIRS}/cccl)
  target_compile_definitions(${target} PRIVATE THRUST_DEVICE_SYSTEM=THRUST_DEVICE_SYSTEM_CPP)
  # Kernels read memory through wider types, as CUDA allows.
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O2> -fno-strict-aliasing -Wno-unknown-pragmas
                                           $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
endfunction()

file(GLOB emulation_sources CONFIGURE_DEPENDS emulation/*.cpp)
list(FILTER emulation_sources EXCLUDE REGEX "_test\\.cpp$")
set(emulated ${CMAKE_CURRENT_BINARY_DIR}/emulated_kernels.cxx ${CMAKE_CURRENT_BINARY_DIR}/emulated_codecs.cxx)
set_source_files_properties(${emulated} PROPERTIES COMPILE_OPTIONS "${serve_cold_code}")
add_library(cuda_emulation OBJECT ${emulation_sources} ${emulated})
compile_for_emulation(cuda_emulation)
target_include_directories(cuda_emulation PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(cuda_emulation PUBLIC serve::headers Boost::context PRIVATE fmt::fmt)

add_executable(test_cuda emulation/rules_test.cpp)
compile_for_emulation(test_cuda)
target_link_libraries(test_cuda PRIVATE cuda_emulation cuda_tests)
serve_link_optimised_codecs(test_cuda)
serve_add_suites(cuda ${sources} emulation/rules_test.cpp)

add_executable(servelab_emulated ${PROJECT_SOURCE_DIR}/tools/cli/main.cpp)
target_link_libraries(servelab_emulated PRIVATE cuda_emulation serve::policies serve::program)
add_executable(bench_gpu_emulated)
target_link_libraries(bench_gpu_emulated PRIVATE cuda_emulation bench_gpu_host)
add_test(NAME cuda.tuning_rehearsal
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/rehearse_tuning.sh $<TARGET_FILE:servelab_emulated> $<TARGET_FILE:test_cuda>
                 $<TARGET_FILE:bench_gpu_emulated>)

# `./dev test` puts NVIDIA's disassembler in build/python.
add_test(NAME cuda.machine_code
         COMMAND sh -c [[test -x "$0" && exec "$0" "$@" || exit 77]] ${PROJECT_BINARY_DIR}/python/bin/python
                 ${CMAKE_CURRENT_SOURCE_DIR}/machine_code.py $<TARGET_OBJECTS:serve_cuda_kernels>
         COMMAND_EXPAND_LISTS)
set_tests_properties(cuda.tuning_rehearsal cuda.machine_code PROPERTIES LABELS cuda SKIP_RETURN_CODE 77 TIMEOUT 900)
