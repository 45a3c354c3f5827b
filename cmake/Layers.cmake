find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)

# Finds a library through pkg-config as PkgConfig::<module>, or names the package to install.
macro(sw_require module debian_package)
  pkg_check_modules(${module} QUIET IMPORTED_TARGET GLOBAL ${module})
  if(NOT ${module}_FOUND)
    message(FATAL_ERROR "${module} is missing. On Debian and Ubuntu, install ${debian_package}.")
  endif()
endmacro()

# Note on layers. No layer has src/ on its include path. It has a folder of links to its own headers,
# and from each layer that it links, one to the headers that this offers. So an include of a private
# header, or against the arrows, fails to compile. The links lie in folders named src, which is how
# the linter knows our headers.
function(sw_see_own_headers target name)
  set(view ${CMAKE_CURRENT_BINARY_DIR}/own/src)
  file(MAKE_DIRECTORY ${view})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${view}/${name} SYMBOLIC)
  target_include_directories(${target} PRIVATE ${view})
endfunction()

# Lets the layers above sw_<name> include the headers that the remaining arguments name or match.
# What one of them includes must be offered too.
function(sw_offer name)
  set(view ${CMAKE_CURRENT_BINARY_DIR}/offered/src)
  file(REMOVE_RECURSE ${view})
  foreach(pattern ${ARGN})
    file(GLOB headers CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${pattern})
    if(NOT headers)
      message(FATAL_ERROR "src/${name} offers ${pattern}, which is not there.")
    endif()
    foreach(header ${headers})
      get_filename_component(folder ${view}/${name}/${header} DIRECTORY)
      file(MAKE_DIRECTORY ${folder})
      file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${header} ${view}/${name}/${header} SYMBOLIC)
    endforeach()
  endforeach()
  target_include_directories(sw_${name} INTERFACE ${view})
endfunction()

# Makes the static library sw_<name> from the C files in and below the current folder, linked
# with the remaining arguments. Those in cuda/ are left to sw_add_cuda().
function(sw_add_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
  file(GLOB cuda_sources cuda/*.c)
  list(REMOVE_ITEM sources ${cuda_sources} "")
  add_library(sw_${name} STATIC ${sources})
  sw_see_own_headers(sw_${name} ${name})
  target_link_libraries(sw_${name} PUBLIC ${ARGN})
endfunction()
