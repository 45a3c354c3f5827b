# The Python package's share of a wheel: the command, the library, and the libraries that they need.
set(package ${SKBUILD_PLATLIB_DIR}/shardwright)

# Unlike RUNPATH, RPATH also serves the libraries of our libraries.
foreach(target shardwright shardwright_command)
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
endforeach()
# A wheel can't hold symbolic links.
set_property(TARGET shardwright PROPERTY VERSION)
set_property(TARGET shardwright PROPERTY SOVERSION)

install(TARGETS shardwright LIBRARY DESTINATION ${package}/lib COMPONENT wheel)
install(TARGETS shardwright_command RUNTIME DESTINATION ${package}/bin COMPONENT wheel)
install(CODE "set(package \"${package}\")" COMPONENT wheel)
install(CODE [[
  # Every Linux has the C and C++ runtimes, and must use its own.
  file(GET_RUNTIME_DEPENDENCIES
       EXECUTABLES $<TARGET_FILE:shardwright_command> LIBRARIES $<TARGET_FILE:shardwright>
       RESOLVED_DEPENDENCIES_VAR libraries
       PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\\+\\+)\\.so"
                           "^libmpi")
  find_program(dpkg_query dpkg-query)
  foreach(library ${libraries})
    get_filename_component(name ${library} NAME)
    get_filename_component(real_file ${library} REALPATH)
    file(INSTALL ${real_file} DESTINATION ${package}/lib RENAME ${name})
    # Their licences go with them, where the system can say which those are.
    if(dpkg_query)
      get_filename_component(real_name ${real_file} NAME)
      execute_process(COMMAND ${dpkg_query} -S */${real_name} OUTPUT_VARIABLE owner ERROR_QUIET)
      string(REGEX MATCH "^[^:]+" owner "${owner}")
      get_filename_component(notice /usr/share/doc/${owner}/copyright REALPATH)
      if(owner AND EXISTS ${notice})
        file(INSTALL ${notice} DESTINATION ${package}/licenses RENAME ${owner})
      endif()
    endif()
  endforeach()
]] COMPONENT wheel)
