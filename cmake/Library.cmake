# libshardwright: the layers behind include/shardwright/, as one shared library, and its package
# files. Symbols are hidden unless they are marked SW_API.
include(CMakePackageConfigHelpers)

add_library(shardwright SHARED)
foreach(layer base safetensors device comm engine optim checkpoint)
  target_sources(shardwright PRIVATE $<TARGET_OBJECTS:sw_${layer}>)
  target_link_libraries(shardwright PRIVATE sw_${layer}) # for the libraries that it needs
endforeach()
target_link_options(shardwright PRIVATE LINKER:--as-needed)
if(NOT SW_SANITIZE)
  target_link_options(shardwright PRIVATE LINKER:--no-undefined)
endif()
target_include_directories(shardwright INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                 $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(shardwright PROPERTIES VERSION ${PROJECT_VERSION}
                                             SOVERSION ${PROJECT_VERSION_MAJOR})
add_library(shardwright::shardwright ALIAS shardwright)
# To Ninja, the name "shardwright" means the command's file.
add_custom_target(shardwright_library)
add_dependencies(shardwright_library shardwright)

install(TARGETS shardwright EXPORT shardwright)
install(DIRECTORY include/shardwright TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/shardwright)
install(EXPORT shardwright NAMESPACE shardwright:: FILE shardwright-config.cmake
        DESTINATION ${package_folder})
write_basic_package_version_file(shardwright-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/shardwright-config-version.cmake DESTINATION ${package_folder})

# Paths start at the .pc file itself, so that the installed tree can be moved.
file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/shardwright.pc.in shardwright.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/shardwright.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
