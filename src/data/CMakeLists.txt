sw_require(libutf8proc libutf8proc-dev)
sw_require(libpcre2-8 libpcre2-dev)
sw_require(zlib zlib1g-dev)
sw_require(libzstd libzstd-dev)
sw_require(liblzma liblzma-dev)
sw_add_layer(data sw_base PkgConfig::libutf8proc PkgConfig::libpcre2-8 PkgConfig::zlib
             PkgConfig::libzstd PkgConfig::liblzma)
sw_offer(data chat_template.h dataset.h encode.h file_list.h ids.h readers/readers.h readers/text_file.h records.h
         sampling.h stream.h survey.h tokenizer.h utf8.h)

# The command carries the Python helper's source, so that there is no file to install or to find.
set(helper_folder ${CMAKE_CURRENT_SOURCE_DIR}/helper/shardwright_helper)
set(embed ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake)
file(GLOB helper_files CONFIGURE_DEPENDS ${helper_folder}/*.py)
add_custom_command(OUTPUT helper_sources.c DEPENDS ${helper_files} ${embed} VERBATIM
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${helper_folder} -DOUTPUT=helper_sources.c -P ${embed})
target_sources(sw_data PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/helper_sources.c)
