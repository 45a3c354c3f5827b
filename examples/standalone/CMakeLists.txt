# Builds against an installed shardwright, wherever this folder is copied to:
#   cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.18)
project(regression LANGUAGES C)

option(ADOPT_MPI "Start MPI here, and hand the library a communicator" OFF)

find_package(shardwright REQUIRED)
add_executable(regression regression.c)
target_link_libraries(regression PRIVATE shardwright::shardwright)

if(ADOPT_MPI)
  find_package(MPI REQUIRED COMPONENTS C)
  target_compile_definitions(regression PRIVATE ADOPT_MPI)
  target_link_libraries(regression PRIVATE MPI::MPI_C)
endif()
