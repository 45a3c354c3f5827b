sw_add_layer(device sw_base)
sw_offer(device bulk.h device.h first_trial.h halves.h hardware.h harness.h reservation.h)
sw_add_cuda(device --fmad=false) # for the CPU's bits
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_source_files_properties(cpu_avx2.c PROPERTIES COMPILE_OPTIONS "-mavx2")
  set_source_files_properties(cpu_avx512.c PROPERTIES COMPILE_OPTIONS
                              "-mavx512f;-mavx512bw;-mavx512dq;-mavx512vl")
endif()
