file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(shardwright_command ${sources})
sw_see_own_headers(shardwright_command cli)
target_link_libraries(shardwright_command PRIVATE sw_train sw_check)
set_target_properties(shardwright_command PROPERTIES OUTPUT_NAME shardwright
                                                     RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
install(TARGETS shardwright_command)

if(NOT CMAKE_CROSSCOMPILING)
  set(manual ${PROJECT_BINARY_DIR}/shardwright.1)
  add_custom_command(TARGET shardwright_command POST_BUILD BYPRODUCTS ${manual}
                     COMMAND shardwright_command --man > ${manual})
  install(FILES ${manual} DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()
