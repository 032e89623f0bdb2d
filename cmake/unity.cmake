# With SERVE_UNITY, a target's sources are compiled as one file. Most of a source's time goes into the headers that it
# shares with its neighbours, so this builds and lints several times sooner. The price is that file-local names must
# differ within a target. A source with options of its own, or SKIP_UNITY_BUILD_INCLUSION, stays apart.
function(_serve_unite_sources directory)
  get_directory_property(targets DIRECTORY ${directory} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(sources ${target} SOURCES)
    get_target_property(type ${target} TYPE)
    list(FILTER sources INCLUDE REGEX "\\.cpp$")
    list(LENGTH sources count)
    if(type STREQUAL UTILITY OR count LESS 2)
      continue()
    endif()
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  endforeach()

  get_directory_property(subdirectories DIRECTORY ${directory} SUBDIRECTORIES)
  foreach(subdirectory IN LISTS subdirectories)
    _serve_unite_sources(${subdirectory})
  endforeach()
endfunction()
