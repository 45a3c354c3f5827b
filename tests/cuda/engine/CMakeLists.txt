# The engine's suites on emulated GPUs, and those that need the doubles. The target is
# cuda_engine_tests, and the label is cuda.
add_custom_target(cuda_engine_tests)
add_dependencies(c_tests cuda_engine_tests)
set(environment SW_TEST_DEVICE=cuda CUDA_VISIBLE_DEVICES=0,1,2,3,4,5,6,7)

find_path(SW_NCCL_INCLUDE_DIR nccl.h HINTS ${SW_CUDA_INCLUDE_DIR})
if(NOT SW_NCCL_INCLUDE_DIR)
  message(STATUS "The engine is not tested on emulated GPUs: the double of NCCL needs nccl.h")
  return()
endif()
add_library(nccl_double MODULE ../nccl/nccl.c)
target_include_directories(nccl_double PRIVATE .. ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
target_include_directories(nccl_double SYSTEM PRIVATE ${SW_NCCL_INCLUDE_DIR})
target_link_libraries(nccl_double PRIVATE sw_cuda_headers)
list(APPEND environment SHARDWRIGHT_NCCL=$<TARGET_FILE:nccl_double>)

# The library itself on the doubles, for the tests of the PyTorch binding.
add_library(library_emulated MODULE)
foreach(layer base safetensors device comm engine optim checkpoint)
  target_sources(library_emulated PRIVATE $<TARGET_OBJECTS:sw_${layer}>)
  target_link_libraries(library_emulated PRIVATE sw_${layer})
endforeach()
sw_emulate_cuda(library_emulated)
set_target_properties(library_emulated PROPERTIES OUTPUT_NAME shardwright)
add_dependencies(cuda_engine_tests library_emulated nccl_double)

# Makes the program cuda_<name>, and a test of it for each remaining argument, a pattern of jobs.
function(emulate name source)
  add_executable(cuda_${name} ${source})
  target_link_libraries(cuda_${name} PRIVATE checkpoint_helpers engine_helpers optim_helpers)
  sw_emulate_cuda(cuda_${name})
  set_target_properties(cuda_${name} PROPERTIES ENABLE_EXPORTS ON) # for the double of NCCL
  add_dependencies(cuda_${name} nccl_double)
  add_dependencies(cuda_engine_tests cuda_${name})
  foreach(pattern ${ARGN})
    add_test(NAME cuda_${name}:${pattern} COMMAND cuda_${name} ${pattern})
    set_tests_properties(cuda_${name}:${pattern} PROPERTIES LABELS cuda TIMEOUT 600
                                                            ENVIRONMENT "${environment}")
  endforeach()
endfunction()

set(suites ${PROJECT_SOURCE_DIR}/tests/c)
emulate(kernels ${suites}/device/test_kernels.c *)
emulate(conformance ${suites}/comm/test_conformance.c */2 peer/5* host-pairs-nccl/4)
emulate(transfers ${suites}/comm/test_transfers.c staged/* host-pairs-staged/*)
emulate(property ${suites}/engine/test_property.c nccl/1 staged/2 peer/4* nccl/3* host-pairs-nccl/4*)
emulate(writes ${suites}/engine/test_writes.c staged/2 peer/4* nccl/4*)
emulate(summon ${suites}/engine/test_summon.c peer/4* nccl/4*)
emulate(setup ${suites}/engine/test_setup.c nccl/4*)
emulate(algorithms ${suites}/optim/test_algorithms.c peer/4*)
emulate(step ${suites}/optim/test_step.c nccl/4*)
emulate(meshes ${suites}/checkpoint/test_meshes.c nccl/3)
emulate(backup ${suites}/checkpoint/test_backup.c nccl/3)
emulate(masterless ${suites}/checkpoint/test_masterless.c nccl/4*)
emulate(streams test_streams.c nccl/* peer/4*)
emulate(faults test_faults.c *)
emulate(losses test_losses.c *)

# Where some ranks' streams lag, the others must not read their sums early.
function(lagging name pattern lag)
  add_test(NAME cuda_${name}:lagging COMMAND cuda_${name} ${pattern} ${ARGN})
  set_tests_properties(cuda_${name}:lagging PROPERTIES LABELS cuda TIMEOUT 600
                       ENVIRONMENT "${environment};SW_EMULATION_SLOW=${lag}")
endfunction()
lagging(summon nccl/4* 2:300 gradients_come_whole)
lagging(streams peer/4* 0:100 muon_collects_what_the_owners_have_finished)

# With one stream's events ignored, the suite must fail.
function(fails_without drop pattern)
  add_test(NAME cuda_fails_without:${drop}:${pattern} COMMAND cuda_property ${pattern})
  set_tests_properties(cuda_fails_without:${drop}:${pattern} PROPERTIES LABELS cuda TIMEOUT 600
                       ENVIRONMENT "${environment};SW_EMULATION_DROP=${drop}"
                       PASS_REGULAR_EXPRESSION "has the gradient|is wrong|a test pattern|CUDA emulation: ")
endfunction()
fails_without(wait:0 nccl/1)
fails_without(wait:2 nccl/1)
fails_without(wait:2 nccl/3*)
fails_without(query:0 peer/3*)
fails_without(query:1 staged/2)
fails_without(query:1 peer/2)
fails_without(query:2 peer/3*)
fails_without(query:2 nccl/3*)
