# A layer is a folder, its public headers and a library. It may include only from itself and the layers that it links,
# and the build checks that. docs/architecture.md has the layers.

# _serve_add_layer(NAME [FOLDER folder] [HEADERS path...] [LINKS layer...] [LIBRARIES target...] [STAGES subfolder...]
#                  [EXCLUDE regex] [COLD | WARM | HOT])
#
# Makes serve_NAME, also called serve::NAME. HEADERS are files or folders below include/serve. A layer can link only
# those that have been added before it. Each of STAGES may include only from itself and the earlier ones. EXCLUDE leaves
# sources out of this build. COLD is for code that takes longer to optimise than it ever runs. Sanitizers
# leave all unoptimised but WARM code, and HOT, which is arithmetic.
function(_serve_add_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "COLD;WARM;HOT" "FOLDER;EXCLUDE" "HEADERS;LINKS;LIBRARIES;STAGES")
  set(target serve_${name})
  set(own ${arg_HEADERS})
  list(TRANSFORM own PREPEND include/serve/)
  list(APPEND own ${arg_FOLDER})
  set(visible ${own})
  foreach(layer IN LISTS arg_LINKS)
    get_target_property(theirs serve_${layer} SERVE_VISIBLE)
    list(APPEND visible ${theirs})
  endforeach()
  list(REMOVE_DUPLICATES visible)

  set(files "")
  foreach(path IN LISTS own)
    set(path ${PROJECT_SOURCE_DIR}/${path})
    if(path MATCHES "/$")
      file(GLOB_RECURSE found CONFIGURE_DEPENDS ${path}*.?pp ${path}*.cu ${path}*.cuh)
    else()
      file(GLOB found CONFIGURE_DEPENDS ${path})
    endif()
    list(APPEND files ${found})
  endforeach()
  set(sources ${files})
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  if(arg_EXCLUDE)
    list(FILTER sources EXCLUDE REGEX "${arg_EXCLUDE}")
  endif()

  set(stamp ${PROJECT_BINARY_DIR}/layers/${name}.checked)
  set(script ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/check_includes.cmake)
  list(TRANSFORM arg_STAGES PREPEND "${arg_FOLDER}")
  add_custom_command(
    OUTPUT ${stamp}
    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DLAYER=${name} "-DFILES=${files}" "-DVISIBLE=${visible}"
            "-DSTAGES=${arg_STAGES}" -DSTAMP=${stamp} -P ${script}
    DEPENDS ${files} ${script}
    COMMENT "Checking the includes of the layer ${name}"
    VERBATIM)

  list(TRANSFORM arg_LINKS PREPEND serve_)
  if(sources)
    add_library(${target} STATIC ${sources})
    target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
    target_link_libraries(${target} PUBLIC ${arg_LINKS} PRIVATE fmt::fmt ${arg_LIBRARIES})
    target_compile_options(${target} PRIVATE "$<$<BOOL:${arg_COLD}>:${serve_cold_code}>"
                           "$<$<BOOL:${arg_WARM}>:${serve_warm_code}>" "$<$<BOOL:${arg_HOT}>:${serve_hot_code}>")
  else()
    add_library(${target} INTERFACE)
    target_link_libraries(${target} INTERFACE ${arg_LINKS})
  endif()
  # A target of its own, or the check, and so the whole layer, would wait for the libraries below it.
  add_custom_target(${target}_includes DEPENDS ${stamp})
  add_dependencies(${target} ${target}_includes)
  add_library(serve::${name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name} SERVE_VISIBLE "${visible}")
  set_property(GLOBAL APPEND PROPERTY serve_libraries ${target})
endfunction()
