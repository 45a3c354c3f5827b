sw_require(libutf8proc libutf8proc-dev)
sw_require(libpcre2-8 libpcre2-dev)
sw_require(zlib zlib1g-dev)
sw_add_layer(data sw_base PkgConfig::libutf8proc PkgConfig::libpcre2-8 PkgConfig::zlib)
