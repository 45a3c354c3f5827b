sw_require(libutf8proc libutf8proc-dev)
sw_require(libpcre2-8 libpcre2-dev)
sw_require(zlib zlib1g-dev)
sw_add_layer(data sw_base PkgConfig::libutf8proc PkgConfig::libpcre2-8 PkgConfig::zlib)
sw_offer(data dataset.h encode.h file_list.h ids.h readers/readers.h readers/text_file.h records.h
         sampling.h stream.h survey.h tokenizer.h)
