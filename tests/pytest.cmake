# Makes each <folder>/test_*.py a CTest test, labelled by its folder. The file itself says the rest:
#   a name that ends in _gpu, or the fixture "hardware"  it needs a GPU, and is labelled gpu
#   the fixture "gpu"                                    the same, and it also runs on the emulator
#   pytestmark = pytest.mark.full                        it is among the slowest

add_library(host_memory SHARED python/host_memory.cpp)
target_include_directories(host_memory PRIVATE . $<TARGET_PROPERTY:attnjit_core,INCLUDE_DIRECTORIES>)
target_link_libraries(host_memory PRIVATE emulated_cuda fmt::fmt-header-only)
set_target_properties(host_memory PROPERTIES LIBRARY_OUTPUT_DIRECTORY emulated)

# add_pytest(name path [LABELS label...] [PYTHON interpreter] [UNDER command...])
function(add_pytest name path)
  cmake_parse_arguments(PARSE_ARGV 2 test "" PYTHON "LABELS;UNDER")
  if(NOT test_LABELS)
    set(test_LABELS ${name})
  endif()
  set(modules ${PROJECT_BINARY_DIR}/python)
  if(NOT test_PYTHON OR test_PYTHON STREQUAL ATTNJIT_PYTHON)  # Others have packages of their own.
    set(test_PYTHON ${ATTNJIT_PYTHON})
    string(APPEND modules :${PROJECT_BINARY_DIR}/test-packages)
  endif()
  set(timeout 6000)
  if(NOT ATTNJIT_FULL_TESTS)
    set(timeout 600)
    set(selection -m "not full")
  endif()
  add_test(NAME ${name} COMMAND ${test_UNDER} ${test_PYTHON} -B -m pytest -q -rs -p no:cacheprovider
                                ${selection} ${CMAKE_CURRENT_SOURCE_DIR}/${path})
  set_tests_properties(${name} PROPERTIES LABELS "${test_LABELS}" SKIP_RETURN_CODE 77 TIMEOUT ${timeout}
                       ENVIRONMENT "ATTNJIT_BUILD=${PROJECT_BINARY_DIR};PYTHONPATH=${modules}")
endfunction()

# Tests run side by side, so torch's own threads would only compete.
set(emulated torch emulated  # More labels.
             UNDER env OMP_NUM_THREADS=1 ${CMAKE_CURRENT_BINARY_DIR}/emulated/emulate sm_90a)

file(GLOB paths RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS */test_*.py)
list(FILTER paths EXCLUDE REGEX "^fuzz/")  # It needs a build of its own, and adds its test there.
if(NOT ATTNJIT_BUILD_CLI)
  list(FILTER paths INCLUDE REGEX "^python/")
endif()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${paths})

foreach(path ${paths})
  string(REGEX REPLACE "/.*" "" folder ${path})
  string(REGEX REPLACE "/test_(.*)\\.py" ": \\1" name ${path})
  file(READ ${path} text)
  if(text MATCHES "\npytestmark = pytest.mark.full" AND NOT ATTNJIT_FULL_TESTS)
    continue()
  elseif(text MATCHES "usefixtures\\(\"gpu\"\\)" AND folder MATCHES "python|engines")
    add_pytest("${name} on the gpu" ${path} LABELS gpu)
    add_pytest("${name} emulated" ${path} LABELS ${folder} ${emulated} PYTHON ${ATTNJIT_TORCH_PYTHON})
    if(ATTNJIT_LEAST_TORCH_PYTHON AND folder STREQUAL python)
      add_pytest("${name} emulated, oldest torch" ${path} LABELS python ${emulated}
                 PYTHON ${ATTNJIT_LEAST_TORCH_PYTHON})
    endif()
  elseif(path MATCHES "_gpu\\.py$" OR text MATCHES "usefixtures\\(\"hardware\"\\)")
    string(REGEX REPLACE "_gpu$" "" name ${name})
    add_pytest("${name} on the gpu" ${path} LABELS gpu)
  else()
    add_pytest(${name} ${path} LABELS ${folder})
  endif()
endforeach()

if(ATTNJIT_BUILD_CLI)  # The longest start first.
  set_tests_properties("deployment: cache_faults" "deployment: story" PROPERTIES COST 100)
endif()
