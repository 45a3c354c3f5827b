sw_require(cmocka libcmocka-dev)

# Each <layer>/test_*.c is a program, linked with sw_<layer> and the other C files of its folder.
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
  endif()

  set(target ${layer}_${name})
  add_executable(${target} ${source})
  target_include_directories(${target} PRIVATE .)
  target_link_libraries(${target} PRIVATE $<TARGET_NAME_IF_EXISTS:${layer}_helpers> sw_${layer}
                                          PkgConfig::cmocka)
  add_test(NAME ${target} COMMAND ${target})
  set_tests_properties(${target} PROPERTIES LABELS ${layer} TIMEOUT 600)
endforeach()
