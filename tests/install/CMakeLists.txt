cmake_minimum_required(VERSION 3.16)
project(user C CXX)

find_package(gpucache 99 QUIET)
if(gpucache_FOUND)
  message(FATAL_ERROR "a version that does not exist was found")
endif()

find_package(gpucache 0.1 REQUIRED)
add_executable(user user.c)
target_link_libraries(user PRIVATE gpucache::gpucache)

# The target raises the standard.
set(CMAKE_CXX_STANDARD 14)
add_executable(user-cxx user.cpp)
target_link_libraries(user-cxx PRIVATE gpucache::gpucache)
