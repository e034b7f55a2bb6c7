cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES C CXX)

find_package(attnjit 0.1 REQUIRED)
add_compile_options(-Wall -Wextra -Wpedantic -Werror)

add_executable(from_cpp main.cpp)
target_link_libraries(from_cpp PRIVATE attnjit::attnjit)

add_executable(from_c main.c)
target_link_libraries(from_c PRIVATE attnjit::attnjit)
