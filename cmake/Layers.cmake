find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)

# Finds a library through pkg-config as PkgConfig::<module>, or names the package to install.
macro(sw_require module debian_package)
  pkg_check_modules(${module} QUIET IMPORTED_TARGET GLOBAL ${module})
  if(NOT ${module}_FOUND)
    message(FATAL_ERROR "${module} is missing. On Debian and Ubuntu, install ${debian_package}.")
  endif()
endmacro()

# Makes the static library sw_<name> from the C files in and below the current folder, linked
# with the remaining arguments. Those in cuda/ are left to sw_add_cuda().
function(sw_add_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
  file(GLOB cuda_sources cuda/*.c)
  list(REMOVE_ITEM sources ${cuda_sources} "")
  add_library(sw_${name} STATIC ${sources})
  target_link_libraries(sw_${name} PUBLIC ${ARGN})
endfunction()
