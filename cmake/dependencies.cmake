# The libraries are all headers. Each comes from the system, or else from its makers' repository, so
# that `pip install` needs only a compiler.
include(FetchContent)

macro(need_package name least_version repository tag)
  find_package(${name} ${least_version} QUIET)
  if(NOT ${name}_FOUND)
    message(NOTICE "attnjit: ${name} ${least_version} or later is not installed, so ${tag} is fetched")
    FetchContent_Declare(${name} GIT_REPOSITORY https://github.com/${repository}.git GIT_TAG ${tag} GIT_SHALLOW ON)
    FetchContent_MakeAvailable(${name})
  endif()
endmacro()

find_package(Threads REQUIRED)
set(FMT_INSTALL OFF)
need_package(fmt 9 fmtlib/fmt 9.1.0)
need_package(nlohmann_json 3.11 nlohmann/json v3.11.2)
if(ATTNJIT_BUILD_CLI)
  need_package(CLI11 2.1 CLIUtils/CLI11 v2.1.2)
endif()
