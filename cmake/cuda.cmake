# The CUDA toolkit is optional. See docs/cuda.md.
option(SERVE_CUDA "Build the back end 'cuda' if nvcc is found" ON)

# A macro, since a language has to be enabled in a directory's own scope. Sets serve_has_cuda.
macro(_serve_find_cuda)
  set(serve_has_cuda FALSE)
  if(SERVE_CUDA)
    include(CheckLanguage)
    check_language(CUDA)
    if(CMAKE_CUDA_COMPILER)
      # Code for sm_80 also runs on sm_86 and sm_89, and the driver compiles the PTX for whatever came after sm_90.
      set(CMAKE_CUDA_ARCHITECTURES "80-real;90" CACHE STRING "The GPUs to compile for")
      enable_language(CUDA)
      find_package(CUDAToolkit 12.3 QUIET)
      set(serve_has_cuda ${CUDAToolkit_FOUND})
    endif()
  endif()
  set_property(GLOBAL PROPERTY serve_has_cuda ${serve_has_cuda})
endmacro()

# Makes an object library of CUDA sources. It is apart from its user, which would otherwise hand its C++ flags to nvcc.
function(_serve_add_cuda_objects name)
  add_library(${name} OBJECT ${ARGN})
  get_filename_component(root ${CMAKE_CURRENT_FUNCTION_LIST_DIR} DIRECTORY)
  set_target_properties(${name} PROPERTIES COMPILE_OPTIONS "" CUDA_RUNTIME_LIBRARY None)
  target_include_directories(${name} PRIVATE ${root} $<TARGET_PROPERTY:serve::headers,INTERFACE_INCLUDE_DIRECTORIES>)
  # Without contraction, a codec rounds on the device as it does on the host.
  target_compile_options(${name} PRIVATE -std=c++20 --expt-relaxed-constexpr --fmad=false)
endfunction()

# Writes `output`, a source that compiles the codecs of the schemes in the headers that follow, and defines `function`.
function(_serve_write_codecs_source output function)
  get_filename_component(folder ${output} DIRECTORY)
  set(includes "")
  set(types "")
  foreach(header IN LISTS ARGN)
    file(RELATIVE_PATH path ${folder} "${header}")
    string(APPEND includes "#include \"${path}\"\n")
    _serve_qualified_type("${header}" type)
    list(APPEND types ::${type})
  endforeach()
  list(JOIN types ", " types)
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/templates/codecs.cu.in ${output} @ONLY)
endfunction()

# serve_add_device_codecs(TARGET HEADER...)
# Lets the program TARGET run the schemes in these headers on `cuda`. Shipped ones need nothing, nor does a build without
# CUDA. Each header is compiled once, however many programs name it.
function(serve_add_device_codecs target)
  get_property(has_cuda GLOBAL PROPERTY serve_has_cuda)
  get_property(shipped GLOBAL PROPERTY serve_shipped_policies)
  foreach(header IN LISTS ARGN)
    get_filename_component(header "${header}" ABSOLUTE)
    cmake_path(IS_PREFIX shipped "${header}" is_shipped)
    if(NOT has_cuda OR is_shipped)
      continue()
    endif()
    get_filename_component(stem "${header}" NAME_WE)
    string(MD5 digest "${header}")
    string(SUBSTRING ${digest} 0 6 digest)
    string(MAKE_C_IDENTIFIER codecs_${stem}_${digest} name)
    if(NOT TARGET ${name})
      add_subdirectory(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/device_codecs ${CMAKE_CURRENT_BINARY_DIR}/generated/${name}
                       EXCLUDE_FROM_ALL)
    endif()
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:${name}>)
  endforeach()
endfunction()
