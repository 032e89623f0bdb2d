# The kernels are part of the serve library.
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS *.cpp)
list(FILTER kernel_sources EXCLUDE REGEX "/kernels/(cuda|reference)/")
target_sources(serve PRIVATE ${kernel_sources})
# Each compiles the same headers for another instruction set, so it has to be the first to include them.
file(GLOB isa_sources cpu/isa/*.cpp)
set_source_files_properties(${isa_sources} TARGET_DIRECTORY serve PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Kokkos is optional, and only one source sees it.
find_package(Kokkos QUIET)
if(Kokkos_FOUND)
  target_sources(serve PRIVATE ../src/backend/reference.cpp reference/kernels.cpp)
  if(TARGET trilinos_kokkoscore)
    # Debian ships it as a part of Trilinos, whose targets name an include folder that does not exist.
    get_target_property(kokkos_library trilinos_kokkoscore LOCATION)
    target_include_directories(serve SYSTEM PRIVATE ${Kokkos_INCLUDE_DIRS})
    target_link_libraries(serve PRIVATE ${kokkos_library})
  else()
    target_link_libraries(serve PRIVATE Kokkos::kokkos)
  endif()
else()
  message(NOTICE "ServeLab: building without the back end 'reference', since Kokkos was not found")
  target_sources(serve PRIVATE ../src/backend/reference_absent.cpp)
endif()

if(NOT serve_has_cuda)
  message(NOTICE "ServeLab: building without the back end 'cuda', which needs nvcc 12.3 or later")
  target_sources(serve PRIVATE ../src/backend/cuda/absent.cpp)
  return()
endif()

file(GLOB cuda_host_sources CONFIGURE_DEPENDS cuda/*.cpp ../src/backend/cuda/*.cpp)
list(FILTER cuda_host_sources EXCLUDE REGEX "/absent\\.cpp$")
target_sources(serve PRIVATE ${cuda_host_sources})
set_source_files_properties(cuda/cublas_library.cpp TARGET_DIRECTORY serve PROPERTIES
                            COMPILE_DEFINITIONS SERVE_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")
# The static runtime loads the driver at its first call, so a program starts on a machine without one.
target_link_libraries(serve PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})

file(GLOB cuda_sources CONFIGURE_DEPENDS cuda/device/*.cu)
_serve_add_cuda_objects(serve_cuda_kernels ${cuda_sources})
# All of these kernels are hot, so a spill in any of them is a warning, and in CI an error.
target_compile_options(serve_cuda_kernels PRIVATE -Xptxas=--warn-on-spills
                       $<$<BOOL:${SERVE_WARNINGS_AS_ERRORS}>:--Werror=all-warnings -Xptxas=--warning-as-error>)

file(GLOB shipped_schemes CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/policies/quant/*.hpp)
_serve_write_codecs_source(${PROJECT_BINARY_DIR}/generated/shipped_codecs.cu link_shipped_codecs ${shipped_schemes})
_serve_add_cuda_objects(serve_cuda_codecs ${PROJECT_BINARY_DIR}/generated/shipped_codecs.cu)
target_sources(serve PRIVATE $<TARGET_OBJECTS:serve_cuda_kernels> $<TARGET_OBJECTS:serve_cuda_codecs>)
