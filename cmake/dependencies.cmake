# Every library that ServeLab links. `./dev` installs them on Debian and Ubuntu, and environment.yml elsewhere.
# Those that are not found are listed in serve_missing, since a user's find_package(serve) may be able to do without us.
set(serve_missing "")

macro(_serve_require package)
  find_package(${package} ${ARGN} QUIET)
  if(NOT ${package}_FOUND)
    list(APPEND serve_missing ${package})
  endif()
endmacro()

macro(_serve_require_module prefix module)
  if(PkgConfig_FOUND)
    pkg_check_modules(${prefix} QUIET IMPORTED_TARGET ${module})
  endif()
  if(NOT TARGET PkgConfig::${prefix})
    list(APPEND serve_missing ${module})
  endif()
endmacro()

_serve_require(Threads)
_serve_require(fmt)
_serve_require(nlohmann_json 3.10)
_serve_require(tomlplusplus)
_serve_require(Eigen3 NO_MODULE)  # 3.4 or later; 5 would refuse a request for 3.4.
_serve_require(CLI11)
_serve_require(Boost 1.74 CONFIG)
_serve_require(date)
_serve_require(ICU COMPONENTS uc)
_serve_require(CURL)
_serve_require(OpenSSL COMPONENTS Crypto)
_serve_require(PkgConfig)
_serve_require_module(pcre2 libpcre2-8)
_serve_require_module(prometheus prometheus-cpp-core)
