# The native ops. What is named gpu_* needs a GPU, and is built only on request.
function(add_ops_program name source)
  add_executable(${name} ${ARGN} ${source})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests/c)
  target_link_libraries(${name} PRIVATE nn_helpers)
endfunction()

add_ops_program(gpu_test_ops test_ops.c EXCLUDE_FROM_ALL)
foreach(test ops passes cublas_library)
  add_ops_program(cuda_test_${test} test_${test}.c)
  add_test(NAME cuda_test_${test} COMMAND cuda_test_${test})
  set_tests_properties(cuda_test_${test} PROPERTIES LABELS cuda TIMEOUT 600)
endforeach()
sw_emulate_cuda(cuda_test_ops)
target_compile_definitions(cuda_test_ops PRIVATE SW_EMULATED)
sw_emulate_cuda(cuda_test_passes)
target_link_libraries(cuda_test_passes PRIVATE sw_models)

# Guarding memory is slow over thousands of small calls, so only the backend's own tests have it.
set_tests_properties(cuda_test_ops PROPERTIES ENVIRONMENT SW_EMULATION_UNGUARDED=1)
add_test(NAME cuda_test_backend COMMAND cuda_test_ops test_*)
set_tests_properties(cuda_test_backend PROPERTIES LABELS cuda TIMEOUT 600)

# The harness, which a run's first trial uses, must not refuse a sound GPU.
add_test(NAME cuda_test_rough_products COMMAND cuda_test_ops matmul*)
set_tests_properties(cuda_test_rough_products PROPERTIES LABELS cuda TIMEOUT 600
                     ENVIRONMENT "SW_EMULATION_UNGUARDED=1;SW_EMULATION_ROUGH_PRODUCTS=1")

# The command itself on the doubles, for tests/python/test_cuda_training.py.
get_target_property(sources shardwright_command SOURCES)
add_executable(shardwright_emulated ${sources})
target_link_libraries(shardwright_emulated PRIVATE sw_train sw_check)
set_target_properties(shardwright_emulated PROPERTIES OUTPUT_NAME shardwright-emulated
                                                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
sw_emulate_cuda(shardwright_emulated)

# The launches and bytes of a step: `make bench-launches`, and a test that they don't grow.
add_executable(cuda_count_step count_step.c)
target_link_libraries(cuda_count_step PRIVATE sw_models sw_optim)
sw_emulate_cuda(cuda_count_step)
set(counted attention attention_backward zero_matrix copy_matrix column_sum column_sum_pair gather scatter_add
            activation dropout norm norm_backward cross_entropy)
list(TRANSFORM counted PREPEND sw_cuda_)
foreach(function ${counted} sw_cublas_multiply cudaLaunchHostFunc cudaMemcpyAsync cudaMemsetAsync)
  target_link_options(cuda_count_step PRIVATE LINKER:--wrap=${function})
endforeach()
add_test(NAME cuda_count_step COMMAND cuda_count_step --check)
set_tests_properties(cuda_count_step PROPERTIES LABELS cuda TIMEOUT 600)
