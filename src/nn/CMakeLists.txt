# Not through oneDNN's own package file, which on Debian insists on OpenCL's development files.
find_path(DNNL_INCLUDE_DIR dnnl.h)
find_library(DNNL_LIBRARY dnnl)
if(NOT DNNL_INCLUDE_DIR OR NOT DNNL_LIBRARY)
  message(FATAL_ERROR "oneDNN is missing. On Debian and Ubuntu, install libdnnl-dev.")
endif()

sw_add_layer(nn sw_device ${DNNL_LIBRARY} ${CMAKE_DL_LIBS})
sw_offer(nn backend.h cpu/backend.h cpu/loops.h cuda/backend.h dropout.h harness/harness.h
         harness/rig.h kernels.h matrix.h ops.h tape.h)
sw_add_cuda(nn)
target_include_directories(sw_nn SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_source_files_properties(cpu/loops/avx2.c PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
  set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c)
  set_source_files_properties(cpu/loops/avx512.c PROPERTIES COMPILE_OPTIONS "${avx512}")
  set_source_files_properties(cpu/loops/avx512_bf16.c PROPERTIES COMPILE_OPTIONS
                              "${avx512};-mavx512bf16")
endif()
