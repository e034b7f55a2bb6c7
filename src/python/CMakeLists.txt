# Lays the package out in <build>/python, beside a copy of the library that it loads.
file(GLOB_RECURSE modules CONFIGURE_DEPENDS attnjit/*.py attnjit/py.typed)
set(package ${PROJECT_BINARY_DIR}/python/attnjit)
add_custom_command(
  OUTPUT ${package}/libattnjit.so
  COMMAND ${CMAKE_COMMAND} -E copy_directory ${CMAKE_CURRENT_SOURCE_DIR}/attnjit ${package}
  COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:attnjit> ${package}/libattnjit.so
  DEPENDS attnjit ${modules}
  VERBATIM)
add_custom_target(attnjit_python ALL DEPENDS ${package}/libattnjit.so)
