option(ATTNJIT_FULL_TESTS "Also run the slowest tests" OFF)
set(ATTNJIT_PYTHON python3 CACHE STRING "An interpreter with pytest and numpy")
set(ATTNJIT_TORCH_PYTHON "" CACHE STRING "One with torch and transformers too; by default the same")
set(ATTNJIT_LEAST_TORCH_PYTHON "" CACHE STRING "One with the oldest of those two that are supported")

find_package(Catch2 REQUIRED)
include(Catch)

# Tests spend their time in the library, and build twice as fast this way.
add_compile_options(-O0)

add_library(test_main STATIC support/main.cpp)
target_include_directories(test_main PUBLIC .)
target_link_libraries(test_main PUBLIC Catch2::Catch2)

# Makes each case of the executable <name>_tests a CTest test with a process of its own.
# CMake cuts a name at a semicolon, and the halves would pass with no case run.
function(add_suite name)
  add_executable(${name}_tests ${ARGN})
  target_link_libraries(${name}_tests PRIVATE test_main)
  catch_discover_tests(${name}_tests TEST_PREFIX "${name}: "
                       PROPERTIES LABELS ${name} SKIP_RETURN_CODE 77 TIMEOUT 600
                                  FAIL_REGULAR_EXPRESSION "No.tests.ran")
endfunction()

foreach(name unit compile runtime gpu)
  file(GLOB suite_sources CONFIGURE_DEPENDS ${name}/*.cpp)
  add_suite(${name} ${suite_sources})
  target_link_libraries(${name}_tests PRIVATE attnjit_harness attnjit_core)
endforeach()

find_path(CUDA_HEADERS nvrtc.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(CUDA_HEADERS)
  target_include_directories(compile_tests SYSTEM PRIVATE ${CUDA_HEADERS})
endif()
find_path(HIP_HEADERS hip/hip_runtime_api.h HINTS ENV ROCM_PATH /opt/rocm PATH_SUFFIXES include)
if(HIP_HEADERS)
  set_source_files_properties(compile/hip_prototypes_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_include_directories(compile_tests SYSTEM PRIVATE ${HIP_HEADERS})
endif()
find_program(CLANG_22 clang++-22)
find_program(LLVM_OBJDUMP NAMES llvm-objdump-22 llvm-objdump HINTS ENV ROCM_PATH /opt/rocm PATH_SUFFIXES llvm/bin)
target_compile_definitions(compile_tests PRIVATE
  ATTNJIT_TEMPLATES="${PROJECT_SOURCE_DIR}/templates"
  ATTNJIT_TEST_HIPRTC="${PROJECT_BINARY_DIR}/rocm/lib"
  ATTNJIT_TEST_NVRTC_12="${PROJECT_BINARY_DIR}/nvrtc-12/nvidia/cuda_nvrtc/lib"
  ATTNJIT_TEST_CLANG="${CLANG_22}" ATTNJIT_TEST_OBJDUMP="${LLVM_OBJDUMP}")
if(ATTNJIT_FULL_TESTS)
  add_test(NAME "compile: the slowest sets" COMMAND compile_tests [full])
endif()

# Once linked, the stand-in driver is what dlopen("libcuda.so.1") finds.
foreach(name driver nvrtc file_system)
  add_library(stand_in_${name} SHARED stand_ins/${name}.cpp)
  target_include_directories(stand_in_${name} PUBLIC . $<TARGET_PROPERTY:attnjit_core,INCLUDE_DIRECTORIES>)
  target_link_libraries(stand_in_${name} PUBLIC fmt::fmt-header-only)
  set_target_properties(stand_in_${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY stand_ins)
endforeach()
target_sources(stand_in_driver PRIVATE stand_ins/contexts.cpp)
target_sources(stand_in_nvrtc PRIVATE stand_ins/nvrtc_functions.cpp)
set_target_properties(stand_in_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_compile_definitions(stand_in_nvrtc INTERFACE ATTNJIT_STAND_IN_NVRTC="$<TARGET_FILE:stand_in_nvrtc>")
# An RPATH, unlike a RUNPATH, comes before an LD_LIBRARY_PATH that leads to the real driver.
target_link_options(stand_in_driver INTERFACE LINKER:--disable-new-dtags)
target_link_libraries(runtime_tests PRIVATE stand_in_driver stand_in_nvrtc)
target_link_libraries(stand_in_file_system PRIVATE ${CMAKE_DL_LIBS})

# It takes the functions that it lacks from the stand-in NVRTC.
add_library(instant_compiler SHARED docs/instant_compiler.cpp)
target_link_libraries(instant_compiler PRIVATE stand_in_nvrtc)
target_link_options(instant_compiler PRIVATE LINKER:--no-as-needed)
set_target_properties(instant_compiler PROPERTIES OUTPUT_NAME amd_comgr LIBRARY_OUTPUT_DIRECTORY docs)

add_executable(rank deployment/rank.cpp)
target_link_libraries(rank PRIVATE attnjit::attnjit stand_in_driver nlohmann_json::nlohmann_json)

# The library once more under ThreadSanitizer, as one translation unit to save time. The sanitizer
# cannot start under the address randomisation of recent kernels.
add_executable(tsan_tests runtime/threads_test.cpp ${sources} ${generated})
set_source_files_properties(${generated} PROPERTIES GENERATED ON)
add_dependencies(tsan_tests attnjit_core)
set_target_properties(tsan_tests PROPERTIES UNITY_BUILD_BATCH_SIZE 0 EXPORT_COMPILE_COMMANDS OFF)
target_compile_definitions(tsan_tests PRIVATE $<TARGET_PROPERTY:attnjit_core,COMPILE_DEFINITIONS>)
target_include_directories(tsan_tests PRIVATE ${PROJECT_SOURCE_DIR}/tools)
target_compile_options(tsan_tests PRIVATE -fsanitize=thread -g1)
target_link_options(tsan_tests PRIVATE -fsanitize=thread)
target_link_libraries(tsan_tests PRIVATE test_main stand_in_driver stand_in_nvrtc $<TARGET_PROPERTY:attnjit_core,LINK_LIBRARIES>)
execute_process(COMMAND setarch -R true RESULT_VARIABLE setarch_fails OUTPUT_QUIET ERROR_QUIET)
if(NOT setarch_fails)  # Containers may forbid it.
  set(fixed_addresses setarch -R)
endif()
foreach(case "16 threads" "hits in memory" "runtimes prepare")
  add_test(NAME "tsan: ${case}" COMMAND ${fixed_addresses} $<TARGET_FILE:tsan_tests> "${case}*")
  set_tests_properties("tsan: ${case}" PROPERTIES LABELS tsan TIMEOUT 600 FAIL_REGULAR_EXPRESSION "No test")
endforeach()

include(pytest.cmake)
add_subdirectory(emulated)
add_subdirectory(fuzz)
add_subdirectory(../examples/server example_server)

# Built here so that the linter sees them; their tests build them as a user would.
add_executable(install_consumer EXCLUDE_FROM_ALL install/consumer/main.cpp)
add_executable(released_program EXCLUDE_FROM_ALL compatibility/program.cpp)
foreach(name install_consumer released_program)
  target_link_libraries(${name} PRIVATE attnjit::attnjit)
endforeach()
