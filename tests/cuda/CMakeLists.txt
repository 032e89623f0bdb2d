# The same tests make two programs: test_cuda runs the kernels' source in emulation, and test_gpu, which `./dev gpu-check`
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
set(codecs ${kernels} ${PROJECT_BINARY_DIR}/generated/shipped_codecs.cu ${CMAKE_CURRENT_BINARY_DIR}/test_codecs.cu)
list(FILTER codecs INCLUDE REGEX "_codecs\\.cu$")
list(FILTER kernels EXCLUDE REGEX "_codecs\\.cu$")
foreach(group IN ITEMS kernels codecs)
  list(TRANSFORM ${group} REPLACE "(.+)" "#include \"\\1\"\n")
  string(JOIN "" text "#include \"${CMAKE_CURRENT_SOURCE_DIR}/emulation/prelude.hpp\"\n" ${${group}})
  file(CONFIGURE OUTPUT emulated_${group}.cxx CONTENT "${text}" @ONLY)
endforeach()

file(GLOB emulation_sources CONFIGURE_DEPENDS emulation/*.cpp)
add_executable(test_cuda ${emulation_sources} ${CMAKE_CURRENT_BINARY_DIR}/emulated_kernels.cxx
                         ${CMAKE_CURRENT_BINARY_DIR}/emulated_codecs.cxx)
target_include_directories(test_cuda BEFORE PRIVATE emulation/include)
target_include_directories(test_cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS}/cccl)
target_compile_definitions(test_cuda PRIVATE THRUST_DEVICE_SYSTEM=THRUST_DEVICE_SYSTEM_CPP)
# Kernels read memory through wider types, as CUDA allows.
target_compile_options(test_cuda PRIVATE $<$<CONFIG:Release>:-O2> -fno-strict-aliasing -Wno-unknown-pragmas
                                         $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/emulated_kernels.cxx ${CMAKE_CURRENT_BINARY_DIR}/emulated_codecs.cxx
                            PROPERTIES COMPILE_OPTIONS "${serve_cold_code}")
target_link_libraries(test_cuda PRIVATE cuda_tests Boost::context)
serve_link_optimised_codecs(test_cuda)
serve_add_suites(cuda ${sources} ${emulation_sources})
