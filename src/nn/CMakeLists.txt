# Not through oneDNN's own package file, which on Debian insists on OpenCL's development files.
find_path(DNNL_INCLUDE_DIR dnnl.h)
find_library(DNNL_LIBRARY dnnl)
if(NOT DNNL_INCLUDE_DIR OR NOT DNNL_LIBRARY)
  message(FATAL_ERROR "oneDNN is missing. On Debian and Ubuntu, install libdnnl-dev.")
endif()

sw_add_layer(nn sw_device ${DNNL_LIBRARY} ${CMAKE_DL_LIBS})
sw_offer(nn backend.h cpu/backend.h cpu/int8/loops.h cpu/loops.h cuda/backend.h dropout.h harness/harness.h
         harness/rig.h int8.h kernels.h matrix.h ops.h tape.h)
sw_add_cuda(nn)
target_include_directories(sw_nn SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c)
  set_source_files_properties(cpu/loops/avx2.c cpu/int8/avx2.c PROPERTIES COMPILE_OPTIONS "${avx2}")
  set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c)
  set_source_files_properties(cpu/loops/avx512.c cpu/int8/avx512.c PROPERTIES COMPILE_OPTIONS
                              "${avx512}")
  set_source_files_properties(cpu/loops/avx512_bf16.c PROPERTIES COMPILE_OPTIONS
                              "${avx512};-mavx512bf16")
  set_source_files_properties(cpu/int8/avx512_vnni.c PROPERTIES COMPILE_OPTIONS
                              "${avx512};-mavx512vnni")
  # A compiler that lacks AVX-VNNI makes AVX2's code of this file, which gives the same results.
  include(CheckCCompilerFlag)
  check_c_compiler_flag(-mavxvnni SW_HAVE_AVX_VNNI)
  set_source_files_properties(cpu/int8/avx_vnni.c PROPERTIES COMPILE_OPTIONS
                              "${avx2};$<$<BOOL:${SW_HAVE_AVX_VNNI}>:-mavxvnni>")
  # With an assembler that lacks AMX, its level runs the loops of the one below.
  include(CheckCSourceCompiles)
  check_c_source_compiles("int main(void) { __asm__(\"tilerelease\"); }" SW_HAVE_AMX)
  set_source_files_properties(cpu/loops/avx512_bf16.c PROPERTIES COMPILE_DEFINITIONS
                              $<$<BOOL:${SW_HAVE_AMX}>:SW_HAVE_AMX>)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set_source_files_properties(cpu/int8/arm_dot.c PROPERTIES COMPILE_OPTIONS
                              -march=armv8.2-a+dotprod)
endif()
