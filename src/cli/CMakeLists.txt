file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(shardwright_command ${sources})
target_link_libraries(shardwright_command PRIVATE sw_train)
set_target_properties(shardwright_command PROPERTIES OUTPUT_NAME shardwright
                                                     RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
install(TARGETS shardwright_command)
