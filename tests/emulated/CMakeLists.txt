# The GPU tests once more, on a driver and a compiler that run the kernels on the CPU.
function(add_emulator_library name)
  add_library(${name} SHARED ${ARGN})
  target_include_directories(${name} PRIVATE .. $<TARGET_PROPERTY:attnjit_core,INCLUDE_DIRECTORIES>)
  target_link_libraries(${name} PRIVATE fmt::fmt-header-only ${CMAKE_DL_LIBS})
endfunction()

add_emulator_library(emulated_driver driver.cpp grid.cpp ../stand_ins/contexts.cpp)
set_target_properties(emulated_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
# A fortified longjmp refuses to change stacks.
target_compile_options(emulated_driver PRIVATE -O2 -U_FORTIFY_SOURCE)

# Undefined behaviour traps. The folders come after CPATH, by which a test swaps a header.
string(JOIN " " command "'${CMAKE_CXX_COMPILER}'" -std=c++20 -O2 -g1 -march=native -w
  -shared -fPIC -fvisibility=hidden -fno-exceptions -fno-strict-aliasing
  -fsanitize=alignment,bounds,integer-divide-by-zero,shift,signed-integer-overflow
  -fsanitize-undefined-trap-on-error
  "-isystem '${CMAKE_CURRENT_SOURCE_DIR}/device'" "-isystem '${PROJECT_SOURCE_DIR}/templates'"
  -include entry.hpp)
file(GLOB_RECURSE headers CONFIGURE_DEPENDS device/*.hpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
foreach(header ${headers})
  file(READ ${header} text)
  string(MD5 digest "${digest}${text}")
endforeach()

foreach(lanes 32 64)
  add_emulator_library(emulated_nvrtc_${lanes} compiler.cpp ../stand_ins/nvrtc_functions.cpp)
  target_compile_definitions(emulated_nvrtc_${lanes} PRIVATE EMULATED_DIGEST="${digest}"
    EMULATED_COMMAND="${command} -DEMULATED_WARP_LANES=${lanes}"
    EMULATED_DRIVER="'$<TARGET_FILE:emulated_driver>'")
endforeach()

configure_file(emulate.in emulate @ONLY)
function(add_emulated name lanes)
  add_test(NAME "emulated: ${name}" COMMAND ${CMAKE_CURRENT_BINARY_DIR}/emulate ${lanes} ${ARGN})
  set_tests_properties("emulated: ${name}" PROPERTIES LABELS emulated TIMEOUT 10000 COST 50
                       FAIL_REGULAR_EXPRESSION "No test")
endfunction()

add_emulated("32 lanes" 32 $<TARGET_FILE:gpu_tests> "~[hardware]~[large]")
add_emulated("64 lanes" 64 $<TARGET_FILE:gpu_tests> "[lanes]")
if(ATTNJIT_FULL_TESTS)
  add_emulated("large cases" 32 $<TARGET_FILE:gpu_tests> "[large]")
endif()
