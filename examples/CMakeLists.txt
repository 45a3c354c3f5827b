# The examples see only the public headers and the shared library.
add_library(example_mlp STATIC EXCLUDE_FROM_ALL mlp.c)
target_link_libraries(example_mlp PUBLIC shardwright::shardwright m)

add_custom_target(example_programs)
foreach(name ema evaluate_on_one_rank lost_rank mixed_precision parameters replicas)
  add_executable(${name} EXCLUDE_FROM_ALL ${name}.c)
  target_link_libraries(${name} PRIVATE example_mlp)
  add_dependencies(example_programs ${name})
endforeach()

# standalone/ is a project of its own. This target only gives the linters its compile command.
add_executable(regression EXCLUDE_FROM_ALL standalone/regression.c)
target_link_libraries(regression PRIVATE shardwright::shardwright)
