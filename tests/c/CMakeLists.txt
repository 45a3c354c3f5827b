sw_require(cmocka libcmocka-dev)

# The harness of the tests that run on several ranks.
set(layers_on_ranks comm engine optim checkpoint)
add_library(rank_support STATIC support/job.c support/pipes.c support/probe.c support/ranks.c support/toy.c
                                support/worlds.c)
target_include_directories(rank_support PUBLIC .)
target_link_libraries(rank_support PUBLIC sw_optim PkgConfig::cmocka)
target_compile_definitions(rank_support PUBLIC SW_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
if(SW_MPIEXEC)
  target_compile_definitions(rank_support PRIVATE SW_MPIEXEC="${SW_MPIEXEC}")
endif()

# Each <layer>/test_*.c is a program, linked with sw_<layer> and the other C files of its folder.
# The target <layer>_tests builds a layer's programs, and c_tests builds all.
add_custom_target(c_tests)
file(GLOB tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */test_*.c)
foreach(source ${tests})
  get_filename_component(layer ${source} DIRECTORY)
  get_filename_component(name ${source} NAME_WE)
  file(GLOB helpers CONFIGURE_DEPENDS ${layer}/*.c)
  list(FILTER helpers EXCLUDE REGEX "/test_[^/]*$")
  if(helpers AND NOT TARGET ${layer}_helpers)
    add_library(${layer}_helpers STATIC ${helpers})
    target_include_directories(${layer}_helpers PRIVATE .)
    target_link_libraries(${layer}_helpers PUBLIC sw_${layer} PkgConfig::cmocka)
    if(layer IN_LIST layers_on_ranks)
      target_link_libraries(${layer}_helpers PUBLIC rank_support)
    endif()
  endif()

  set(target ${layer}_${name})
  add_executable(${target} ${source})
  target_include_directories(${target} PRIVATE .)
  target_link_libraries(${target} PRIVATE $<TARGET_NAME_IF_EXISTS:${layer}_helpers> sw_${layer}
                                          PkgConfig::cmocka)
  if(layer IN_LIST layers_on_ranks)
    target_link_libraries(${target} PRIVATE rank_support)
  endif()
  if(NOT TARGET ${layer}_tests)
    add_custom_target(${layer}_tests)
    add_dependencies(c_tests ${layer}_tests)
  endif()
  add_dependencies(${layer}_tests ${target})
  add_test(NAME ${target} COMMAND ${target})
  set_tests_properties(${target} PROPERTIES LABELS ${layer} TIMEOUT 600)
endforeach()

add_executable(tokenizer_probe data/probe/main.c) # run by the Python tests
target_link_libraries(tokenizer_probe PRIVATE sw_data)
add_dependencies(data_tests tokenizer_probe)

add_dependencies(optim_test_examples example_programs)
target_compile_definitions(optim_test_examples PRIVATE SW_EXAMPLES_DIR="${PROJECT_BINARY_DIR}/examples")
if(SW_SANITIZE STREQUAL thread) # their own arithmetic is slow there, and has no threads
  set_tests_properties(optim_test_examples PROPERTIES DISABLED TRUE)
endif()

target_link_libraries(models_helpers PUBLIC sw_optim)
target_link_options(models_test_same_bits PRIVATE -Wl,--wrap=sw_cpu_choose)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64") # optimising it would take longer than running it
  set_source_files_properties(models/wide_vectors.c PROPERTIES COMPILE_OPTIONS
                              "-mavx2;-mfma;-O0;-fno-sanitize=all;-Wno-psabi")
endif()

# `make test-arm` builds this itself. The target gives the linter its compile command.
add_library(nn_cross_main OBJECT EXCLUDE_FROM_ALL nn/cross/main.c)
target_include_directories(nn_cross_main PRIVATE .)
target_link_libraries(nn_cross_main PRIVATE sw_nn)
