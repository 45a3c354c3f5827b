cmake_minimum_required(VERSION 3.18)
project(shardwright VERSION 0.1.0 LANGUAGES C
        DESCRIPTION "Data-parallel and fully sharded training")

option(SW_WERROR "Treat warnings as errors" OFF)
option(SW_BUILD_TESTS "Build the C tests" OFF)
option(SW_BUILD_FUZZERS "Build the libFuzzer targets; needs Clang" OFF)
set(SW_SANITIZE "" CACHE STRING "Value for -fsanitize, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(GNUInstallDirs)
include(cmake/Compiler.cmake)
include(cmake/Layers.cmake)
include(cmake/Cuda.cmake)

# Lowest first: a layer links only with those before it.
foreach(layer base safetensors device comm engine optim checkpoint hub data nn models tasks check train cli)
  add_subdirectory(src/${layer})
endforeach()
include(cmake/Library.cmake)
if(SKBUILD)
  include(cmake/Wheel.cmake)
  return()
endif()
add_subdirectory(examples)

# Benchmarks and tests may reach into any layer.
include_directories(src)
add_subdirectory(bench)

if(SW_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests/c)
  if(SW_HAVE_CUDA)
    add_subdirectory(tests/cuda)
  endif()
endif()
if(SW_BUILD_TESTS OR SW_BUILD_FUZZERS)
  enable_testing()
  add_subdirectory(tests/fuzz)
endif()
