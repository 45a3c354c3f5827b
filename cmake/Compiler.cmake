set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wvla -Wformat-security
                    "$<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes;-Wmissing-prototypes>")
# Messages are cut to their buffers on purpose.
add_compile_options($<$<C_COMPILER_ID:GNU>:-Wno-format-truncation>)
# A loop's vector body and its scalar tail must round alike, wherever a shard or tile is cut.
add_compile_options(-ffp-contract=off -fno-math-errno -fno-trapping-math)
# As on x86, so that text is compared and hashed alike on Arm.
add_compile_options(-fsigned-char)

if(SW_WERROR)
  add_compile_options(-Werror)
endif()
if(SW_SANITIZE)
  # Reports need only lines and function names, and the rest of -g is slow to compile.
  add_compile_options(-fsanitize=${SW_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
  add_link_options(-fsanitize=${SW_SANITIZE})
endif()
if(SW_BUILD_FUZZERS)
  add_compile_options(-fsanitize=fuzzer-no-link)
  add_compile_definitions(FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)
endif()
