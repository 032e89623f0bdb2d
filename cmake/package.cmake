# What find_package(serve) finds: the build folder, and an installed copy that can be moved. See docs/tutorial.md.
include(CMakePackageConfigHelpers)

get_property(libraries GLOBAL PROPERTY serve_libraries)

# `scripts` and `policies` are folders, which may be given from that of `output`.
function(_serve_write_config output scripts policies)
  configure_file(cmake/templates/serveConfig.cmake.in ${output} @ONLY)
endfunction()

export(TARGETS ${libraries} NAMESPACE serve:: FILE serveTargets.cmake)
_serve_write_config(serveConfig.cmake ${PROJECT_SOURCE_DIR}/cmake ${PROJECT_SOURCE_DIR}/policies)
write_basic_package_version_file(serveConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
set_property(GLOBAL PROPERTY serve_package ${PROJECT_BINARY_DIR})

if(NOT SERVE_INSTALL)
  return()
endif()

install(TARGETS ${libraries} EXPORT serveTargets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(TARGET servelab)
  # It keeps finding libraries that are not the system's, as those of a conda environment are.
  set_target_properties(servelab PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS servelab)
endif()
install(DIRECTORY include/serve/ policies DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/serve)
install(DIRECTORY docs examples DESTINATION ${CMAKE_INSTALL_DOCDIR} PATTERN site EXCLUDE)
install(DIRECTORY ${PROJECT_BINARY_DIR}/site DESTINATION ${CMAKE_INSTALL_DOCDIR} OPTIONAL)  # From `./dev docs`.
file(GLOB_RECURSE linked_pages RELATIVE ${PROJECT_SOURCE_DIR} bench/*.md bench/*.svg kernels/*.md tests/*.md)
foreach(page IN LISTS linked_pages)
  get_filename_component(folder ${page} DIRECTORY)
  install(FILES ${page} DESTINATION ${CMAKE_INSTALL_DOCDIR}/${folder})
endforeach()
install(FILES README.md CHANGELOG.md CONTRIBUTING.md CITATION.cff LICENSE environment.yml DESTINATION ${CMAKE_INSTALL_DOCDIR})

# These keep the checkout's layout: a user's codec is compiled into the kernels, which the scripts find beside them.
set(data_folder ${CMAKE_INSTALL_DATADIR}/serve)
install(FILES cmake/benchmarks.cmake cmake/cuda.cmake cmake/dependencies.cmake cmake/list_policies.cmake
              cmake/policies.cmake DESTINATION ${data_folder}/cmake)
install(DIRECTORY cmake/device_codecs cmake/templates DESTINATION ${data_folder}/cmake)
if(serve_has_cuda)
  install(DIRECTORY kernels/cuda DESTINATION ${data_folder}/kernels FILES_MATCHING PATTERN *.hpp PATTERN *.cuh)
endif()

file(RELATIVE_PATH scripts ${CMAKE_INSTALL_FULL_LIBDIR}/cmake/serve ${CMAKE_INSTALL_FULL_DATADIR}/serve/cmake)
file(RELATIVE_PATH policies ${CMAKE_INSTALL_FULL_LIBDIR}/cmake/serve ${CMAKE_INSTALL_FULL_INCLUDEDIR}/serve/policies)
_serve_write_config(to_install/serveConfig.cmake ${scripts} ${policies})
install(FILES ${PROJECT_BINARY_DIR}/to_install/serveConfig.cmake ${PROJECT_BINARY_DIR}/serveConfigVersion.cmake
        DESTINATION ${package_folder})
install(EXPORT serveTargets NAMESPACE serve:: DESTINATION ${package_folder})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
  set(CPACK_PACKAGE_FILE_NAME servelab-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_SOURCE_GENERATOR "")  # `git archive` does that.
  include(CPack)
endif()
