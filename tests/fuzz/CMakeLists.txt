# Each <layer>/fuzz_*.c is a libFuzzer program, linked with sw_<layer>; harness.h says what it holds.
add_custom_target(fuzzers)
add_library(fuzz_harness OBJECT EXCLUDE_FROM_ALL harness.c)
target_link_libraries(fuzz_harness PUBLIC sw_base)

# No target runs a kernel, and instrumenting their unrolled loops takes Clang many minutes.
if(SW_BUILD_FUZZERS)
  target_compile_options(sw_nn PRIVATE $<$<COMPILE_LANGUAGE:C>:-fno-sanitize=all>)
endif()

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */fuzz_*.c)
foreach(source ${sources})
  get_filename_component(layer ${source} DIRECTORY)
  get_filename_component(name ${source} NAME_WE)
  if(NOT SW_BUILD_FUZZERS) # only so that the linter knows its flags
    add_library(${name} OBJECT EXCLUDE_FROM_ALL ${source})
    target_link_libraries(${name} PRIVATE sw_${layer})
    continue()
  endif()
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE fuzz_harness sw_${layer})
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${name})
  add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run.sh $<TARGET_FILE:${name}>)
  set_tests_properties(${name} PROPERTIES TIMEOUT 0)
endforeach()
