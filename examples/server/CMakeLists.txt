# Builds by itself against an installed attnjit, or as a part of attnjit's own tests.
cmake_minimum_required(VERSION 3.22)
project(example_server LANGUAGES CXX)

if(NOT TARGET attnjit::attnjit)
  find_package(attnjit REQUIRED)
endif()
add_executable(example_server main.cpp)
target_link_libraries(example_server PRIVATE attnjit::attnjit ${CMAKE_DL_LIBS})
