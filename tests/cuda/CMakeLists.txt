# CUDA without a GPU. sw_emulate_cuda(target) gives a program or library the kernels, compiled for
# the CPU over shim/, and the doubles of the CUDA libraries. They are object files, so the linker
# takes nothing from nvcc's archives or the real runtime.
enable_language(CXX)

get_property(kernels GLOBAL PROPERTY SW_CUDA_SOURCES)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS
                            "-xc++;-include;${CMAKE_CURRENT_SOURCE_DIR}/shim/cuda_runtime.h")
file(GLOB shim CONFIGURE_DEPENDS shim/*.c shim/*.cc)
file(GLOB doubles CONFIGURE_DEPENDS doubles/*.c)

add_library(cuda_emulation OBJECT ${kernels} ${shim} ${doubles})
target_include_directories(cuda_emulation BEFORE PRIVATE shim .)
target_link_libraries(cuda_emulation PRIVATE sw_base sw_cuda_headers)
set_target_properties(cuda_emulation PROPERTIES CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden
                                                CXX_COMPILER_LAUNCHER "${CMAKE_C_COMPILER_LAUNCHER}")
# A GPU faults on a misaligned access too. The C headers are GNU C++, not standard C++.
set(kernel_options -O1 -fno-strict-aliasing -fsanitize=alignment -fsanitize-undefined-trap-on-error
                   -Wno-pedantic -Wno-missing-field-initializers -Wno-unknown-pragmas)
target_compile_options(cuda_emulation PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${kernel_options}>")

function(sw_emulate_cuda target)
  target_sources(${target} PRIVATE $<TARGET_OBJECTS:cuda_emulation>)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/tests/cuda)
  target_link_libraries(${target} PRIVATE sw_base sw_cuda_headers)
  set_target_properties(${target} PROPERTIES LINKER_LANGUAGE CXX)
endfunction()

add_subdirectory(nn)
add_subdirectory(engine)
