# CUDA, where there is a toolkit. Sets SW_HAVE_CUDA, here and as 0 or 1 in C.
#
# nvcc runs in custom commands, not as a CMake language: programs still link as C, without the C++
# runtime, and the one entry of a kernel in compile_commands.json is that of its emulated build,
# which clang-tidy can read.
set(SW_CUDA AUTO CACHE STRING "Build CUDA in: ON, OFF, or AUTO for wherever nvcc is found")
set_property(CACHE SW_CUDA PROPERTY STRINGS AUTO ON OFF)
set(SW_CUDA_ARCHITECTURES "80,90" CACHE STRING
    "Compute capabilities to compile for, lowest first. Later GPUs compile at their first run.")

# Sets `obstacle` to why CUDA can't be built, if it can't.
function(sw_find_cuda)
  find_program(SW_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
               PATH_SUFFIXES bin)
  if(NOT SW_NVCC)
    set(obstacle "nvcc is not on PATH or under CUDA_HOME" PARENT_SCOPE)
    return()
  endif()
  execute_process(COMMAND ${SW_NVCC} --version OUTPUT_VARIABLE banner)
  if(NOT banner MATCHES "release ([0-9]+)" OR CMAKE_MATCH_1 LESS 12 OR CMAKE_VERSION VERSION_LESS 3.20)
    set(obstacle "it needs CUDA 12 and CMake 3.20, or later" PARENT_SCOPE)
    return()
  endif()
  get_filename_component(nvcc ${SW_NVCC} REALPATH)
  get_filename_component(root ${nvcc}/../.. ABSOLUTE)
  set(roots ${root} ${root}/targets/${CMAKE_SYSTEM_PROCESSOR}-linux ${root}/targets/sbsa-linux)
  find_path(SW_CUDA_INCLUDE_DIR cublasLt.h HINTS ${roots} PATH_SUFFIXES include)
  find_library(SW_CUDART_LIBRARY cudart_static HINTS ${roots} PATH_SUFFIXES lib64 lib)
  if(NOT SW_CUDA_INCLUDE_DIR OR NOT SW_CUDART_LIBRARY)
    set(obstacle "the toolkit in ${root} lacks cublasLt.h or libcudart_static.a" PARENT_SCOPE)
  endif()
endfunction()

set(SW_HAVE_CUDA 0)
if(SW_CUDA AND NOT (SW_CUDA STREQUAL AUTO AND SW_SANITIZE))
  set(obstacle "")
  sw_find_cuda()
  if(NOT obstacle)
    set(SW_HAVE_CUDA 1)
  elseif(NOT SW_CUDA STREQUAL AUTO)
    message(FATAL_ERROR "CUDA can't be built in: ${obstacle}.")
  elseif(SW_NVCC)
    message(WARNING "CUDA is left out: ${obstacle}. -DSW_CUDA=OFF silences this.")
  endif()
endif()
add_compile_definitions(SW_HAVE_CUDA=${SW_HAVE_CUDA})

if(SW_HAVE_CUDA)
  # The static runtime looks for the driver at its first call, and cuBLASLt and NCCL are opened
  # when they are needed, so a program starts on a machine that has none of them.
  get_filename_component(library_dir ${SW_CUDART_LIBRARY} DIRECTORY)
  add_library(sw_cuda_headers INTERFACE)
  target_include_directories(sw_cuda_headers SYSTEM INTERFACE ${SW_CUDA_INCLUDE_DIR})
  target_compile_definitions(sw_cuda_headers INTERFACE SW_CUDA_LIBRARY_DIR="${library_dir}")
  add_library(sw_cudart INTERFACE)
  target_link_libraries(sw_cudart INTERFACE sw_cuda_headers ${SW_CUDART_LIBRARY} ${CMAKE_DL_LIBS}
                                            rt Threads::Threads)

  # One PTX, which is the slow part, serves every architecture.
  string(REGEX MATCH "^[0-9]+" lowest "${SW_CUDA_ARCHITECTURES}")
  string(REGEX REPLACE "[,;]" ",sm_" codes "${SW_CUDA_ARCHITECTURES}")
  set(sw_nvcc_flags -std=c++17 -O3 -DSW_HAVE_CUDA=1 -arch=compute_${lowest}
      -code=compute_${lowest},sm_${codes}
      -Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers,-fPIC,-fvisibility=hidden
      -Xcompiler=-fno-exceptions,-fno-rtti,-fno-threadsafe-statics
      # No kernel may spill registers, or keep an array in local memory.
      -Xptxas=--warn-on-spills,--warn-on-local-memory-usage)
  if(SW_WERROR)
    list(APPEND sw_nvcc_flags -Werror=all-warnings -Xptxas=--warning-as-error -Xcompiler=-Werror)
  endif()
  if(POLICY CMP0116)
    cmake_policy(SET CMP0116 NEW)
  endif()
endif()

# Adds the folder cuda/ to the layer sw_<name>, if CUDA is built in. Its C files join the layer. Its
# .cu files make sw_<name>_kernels, compiled with the remaining arguments.
function(sw_add_cuda name)
  if(NOT SW_HAVE_CUDA)
    return()
  endif()
  file(GLOB host_sources CONFIGURE_DEPENDS cuda/*.c)
  target_sources(sw_${name} PRIVATE ${host_sources})
  target_link_libraries(sw_${name} PUBLIC sw_cudart)

  file(GLOB sources CONFIGURE_DEPENDS cuda/*.cu)
  if(NOT sources)
    return()
  endif()
  set_property(GLOBAL APPEND PROPERTY SW_CUDA_SOURCES ${sources})
  # Relative paths let a compiler cache serve every checkout.
  file(RELATIVE_PATH root ${CMAKE_CURRENT_BINARY_DIR} ${PROJECT_SOURCE_DIR})
  # The layers that have kernels stand on these two. See the note on layers.
  set(views -Iown/src -I../device/offered/src -I../base/offered/src)
  foreach(source ${sources})
    get_filename_component(file ${source} NAME)
    file(RELATIVE_PATH path ${CMAKE_CURRENT_BINARY_DIR} ${source})
    add_custom_command(OUTPUT ${file}.o DEPENDS ${source} DEPFILE ${file}.d VERBATIM
                       COMMAND ${CMAKE_C_COMPILER_LAUNCHER} ${SW_NVCC} ${sw_nvcc_flags} ${ARGN}
                               -I${root}/include ${views} -MD -MF ${file}.d -c ${path}
                               -o ${file}.o
                       COMMENT "Building CUDA object ${name}/cuda/${file}.o")
    list(APPEND objects ${CMAKE_CURRENT_BINARY_DIR}/${file}.o)
  endforeach()
  add_library(sw_${name}_kernels STATIC ${objects})
  set_target_properties(sw_${name}_kernels PROPERTIES LINKER_LANGUAGE C)
  target_link_libraries(sw_${name}_kernels PUBLIC sw_${name})
  target_link_libraries(sw_${name} PUBLIC sw_${name}_kernels)
endfunction()
