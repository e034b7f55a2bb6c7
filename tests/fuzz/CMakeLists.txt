# libFuzzer needs Clang, whichever compiler builds the rest. Without one the test is skipped.
set(ATTNJIT_FUZZ_COMPILER "" CACHE STRING "A Clang, 17 or later, that has libFuzzer")

# For the linter.
add_library(fuzz_readers_source OBJECT EXCLUDE_FROM_ALL readers.cpp)
target_link_libraries(fuzz_readers_source PRIVATE attnjit_harness)

add_pytest("fuzz" test_fuzz.py)
set_tests_properties(fuzz PROPERTIES TIMEOUT 0)  # FUZZ_RUNS decides how long it takes.
if(NOT ATTNJIT_FUZZ_COMPILER)
  return()
endif()

set(root ${PROJECT_SOURCE_DIR})
file(GLOB parts CONFIGURE_DEPENDS ${root}/src/config/*.cpp)
foreach(name cache/entry spec/mod_spec spec/quantize spec/spec spec/target spec/workload support/byte_size support/file support/hash support/json support/names)
  list(APPEND parts ${root}/src/${name}.cpp)
endforeach()
list(APPEND parts ${root}/tools/harness/array.cpp ${root}/tools/harness/npy.cpp ${CMAKE_CURRENT_SOURCE_DIR}/readers.cpp)
list(TRANSFORM parts REPLACE ".+" "#include \"\\0\"\n")
string(JOIN "" whole ${parts})
file(CONFIGURE OUTPUT whole.cpp CONTENT "${whole}")
# RapidJSON 1.1.0 adds to a null pointer to find that its empty stack must grow.
file(CONFIGURE OUTPUT ignored.txt CONTENT "[pointer-overflow]\nsrc:*/rapidjson/internal/stack.h\n")

add_custom_command(
  OUTPUT readers
  COMMAND ${ATTNJIT_FUZZ_COMPILER} -std=c++20 -O0 -g1 -DFMT_HEADER_ONLY -D_GLIBCXX_ASSERTIONS
          -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -fsanitize-ignorelist=ignored.txt
          -MD -MF readers.d
          "-I$<JOIN:$<TARGET_PROPERTY:attnjit_harness,INCLUDE_DIRECTORIES>,;-I>" whole.cpp -o readers
  DEPFILE readers.d
  COMMAND_EXPAND_LISTS VERBATIM)
add_custom_target(fuzz_readers ALL DEPENDS readers)
