add_executable(product_rate product_rate.c)
target_include_directories(product_rate SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
target_link_libraries(product_rate PRIVATE sw_base ${DNNL_LIBRARY})
set_target_properties(product_rate PROPERTIES EXCLUDE_FROM_ALL TRUE)

add_executable(checkpoint_ranks EXCLUDE_FROM_ALL checkpoint_ranks.c)
target_link_libraries(checkpoint_ranks PRIVATE sw_models sw_checkpoint)

add_executable(engine_step EXCLUDE_FROM_ALL engine_step.c)
target_link_libraries(engine_step PRIVATE shardwright::shardwright)
