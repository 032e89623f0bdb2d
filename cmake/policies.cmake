# Policies are found by folder: FOLDER/KIND/NAME.hpp holds the type that is NAME in CamelCase. The kinds are scheduler,
# cache, quant, drafter, router and autoscaler.

# shortest_prompt.hpp holds ShortestPrompt.
function(_serve_policy_type header out)
  get_filename_component(stem ${header} NAME_WE)
  string(REGEX REPLACE "[-_]" ";" words ${stem})
  set(type "")
  foreach(word IN LISTS words)
    string(SUBSTRING ${word} 0 1 initial)
    string(SUBSTRING ${word} 1 -1 rest)
    string(TOUPPER ${initial} initial)
    string(APPEND type ${initial}${rest})
  endforeach()
  set(${out} ${type} PARENT_SCOPE)
endfunction()

# The same with its namespace, which is `serve` for a shipped policy, and may be the global one for a user's.
function(_serve_qualified_type header out)
  _serve_policy_type(${header} type)
  file(READ ${header} text)
  if(text MATCHES "\nnamespace serve {")
    set(type serve::${type})
  endif()
  set(${out} ${type} PARENT_SCOPE)
endfunction()

# The header of a policy of a kind, which is given by its path or by a shipped one's name.
function(_serve_policy_header kind policy out)
  if(policy MATCHES "\\.hpp$")
    get_filename_component(header "${policy}" ABSOLUTE)
    if(NOT EXISTS "${header}")
      message(FATAL_ERROR "There is no file ${header}")
    endif()
  else()
    string(TOLOWER "${policy}" stem)
    string(REGEX REPLACE "[-.]" "_" stem "${stem}")
    get_property(shipped GLOBAL PROPERTY serve_shipped_policies)
    set(header "${shipped}/${kind}/${stem}.hpp")
    if(NOT EXISTS "${header}")
      file(GLOB names RELATIVE "${shipped}/${kind}" "${shipped}/${kind}/*.hpp")
      list(TRANSFORM names REPLACE "\\.hpp$" "")
      list(TRANSFORM names REPLACE "_" "-")
      list(JOIN names ", " names)
      message(FATAL_ERROR "Unknown ${kind} '${policy}'. Give the path of a header, or one of: ${names}")
    endif()
  endif()
  set(${out} "${header}" PARENT_SCOPE)
endfunction()

# Every policy header below the folders that follow, of the KINDS that follow those or of all.
function(_serve_find_policies out)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" KINDS)
  if(NOT arg_KINDS)
    set(arg_KINDS scheduler cache quant drafter router autoscaler)
  endif()
  set(headers "")
  foreach(folder IN LISTS arg_UNPARSED_ARGUMENTS)
    get_filename_component(folder "${folder}" ABSOLUTE)
    foreach(kind IN LISTS arg_KINDS)
      file(GLOB found CONFIGURE_DEPENDS "${folder}/${kind}/*.hpp")
      list(APPEND headers ${found})
    endforeach()
  endforeach()
  set(${out} "${headers}" PARENT_SCOPE)
endfunction()

# Has the build write `output` from cmake/templates/NAME.in, with the policies below the folders that follow.
# It is written at build time, since it quotes their comments, and an edit to a policy should not run CMake again.
function(_serve_list_policies name output)
  _serve_find_policies(headers ${ARGN})
  set(script ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/list_policies.cmake)
  set(template ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/templates/${name}.in)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} "-DHEADERS=${headers}" -DTEMPLATE=${template} -DOUTPUT=${output} -P ${script}
    DEPENDS ${headers} ${script} ${template}
    COMMENT "Listing the policies for ${name}"
    VERBATIM)
endfunction()

# serve_add_program(NAME FOLDER...)
# A `servelab` of your own, with the shipped policies and those below the folders. One of yours replaces a shipped one
# of the same name.
function(serve_add_program name)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/generated/${name}.cpp)
  _serve_list_policies(servelab.cpp ${source} ${ARGN})
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE serve::program serve::policies)
  _serve_find_policies(headers ${ARGN})
  _serve_device_sparse_reads(sparse_reads ${headers})
  list(FILTER headers INCLUDE REGEX "/quant/[^/]*$")
  serve_add_device_codecs(${name} ${headers} ${sparse_reads})
  # The program's `new` looks beside it for the ServeLab that a starter project is to use.
  get_property(package GLOBAL PROPERTY serve_package)
  file(GENERATE OUTPUT $<TARGET_FILE_DIR:${name}>/serve_package.txt CONTENT "${package}")
endfunction()

# serve_add_conformance(NAME FOLDER...)
# A program that runs the conformance kit on every policy below the folders, and a CTest test of the same name.
function(serve_add_conformance name)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/generated/${name}.cpp)
  _serve_list_policies(conformance.cpp ${source} ${ARGN})
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE serve::testing)
  add_test(NAME ${name} COMMAND ${name})
endfunction()
