# Arithmetic alone: whatever a kernel works on, and the threads that it runs on, come from src/backend.
_serve_add_layer(kernels FOLDER kernels/*.?pp LINKS headers HOT)
_serve_add_layer(kernels_cpu FOLDER kernels/cpu/ LINKS kernels HOT LIBRARIES Eigen3::Eigen)
# Each compiles the same headers for another instruction set, so it has to be the first to include them.
file(GLOB isa_sources cpu/isa/*.cpp)
set_source_files_properties(${isa_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Kokkos is optional, and only one source sees it.
find_package(Kokkos QUIET)
set(serve_has_kokkos ${Kokkos_FOUND} PARENT_SCOPE)
if(NOT Kokkos_FOUND)
  message(NOTICE "ServeLab: building without the back end 'reference', since Kokkos was not found")
  _serve_add_layer(kernels_reference FOLDER kernels/reference/ LINKS kernels EXCLUDE ".")
elseif(TARGET trilinos_kokkoscore)
  # Debian ships it as a part of Trilinos, whose targets name an include folder that does not exist.
  get_target_property(kokkos_library trilinos_kokkoscore LOCATION)
  _serve_add_layer(kernels_reference FOLDER kernels/reference/ LINKS kernels HOT LIBRARIES ${kokkos_library})
  target_include_directories(serve_kernels_reference SYSTEM PRIVATE ${Kokkos_INCLUDE_DIRS})
else()
  _serve_add_layer(kernels_reference FOLDER kernels/reference/ LINKS kernels HOT LIBRARIES Kokkos::kokkos)
  set(needs_kokkos_package TRUE PARENT_SCOPE)
endif()

if(NOT serve_has_cuda)
  message(NOTICE "ServeLab: building without the back end 'cuda', which needs nvcc 12.3 or later")
  _serve_add_layer(kernels_cuda FOLDER kernels/cuda/ LINKS kernels EXCLUDE ".")
  return()
endif()

# The static runtime loads the driver at its first call, so a program starts on a machine without one.
_serve_add_layer(kernels_cuda FOLDER kernels/cuda/ LINKS kernels LIBRARIES CUDA::cudart_static ${CMAKE_DL_LIBS})
set_source_files_properties(cuda/cublas_library.cpp PROPERTIES
                            COMPILE_DEFINITIONS SERVE_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")

file(GLOB cuda_sources CONFIGURE_DEPENDS cuda/device/*.cu)
_serve_add_cuda_objects(serve_cuda_kernels ${cuda_sources})
# All of these kernels are hot, so a spill in any of them is a warning, and in CI an error.
target_compile_options(serve_cuda_kernels PRIVATE -Xptxas=--warn-on-spills
                       $<$<BOOL:${SERVE_WARNINGS_AS_ERRORS}>:--Werror=all-warnings -Xptxas=--warning-as-error>)

file(GLOB shipped_schemes CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/policies/quant/*.hpp)
file(GLOB shipped_caches CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/policies/cache/*.hpp)
_serve_device_sparse_reads(shipped_sparse_reads ${shipped_caches})
_serve_write_codecs_source(${PROJECT_BINARY_DIR}/generated/shipped_codecs.cu link_shipped_codecs ${shipped_schemes}
                           ${shipped_sparse_reads})
_serve_add_cuda_objects(serve_cuda_codecs ${PROJECT_BINARY_DIR}/generated/shipped_codecs.cu)
target_sources(serve_kernels_cuda PRIVATE $<TARGET_OBJECTS:serve_cuda_kernels> $<TARGET_OBJECTS:serve_cuda_codecs>)
