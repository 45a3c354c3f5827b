sw_require(libcurl libcurl4-openssl-dev)
sw_require(libcrypto libssl-dev)
sw_add_layer(hub sw_safetensors PkgConfig::libcurl PkgConfig::libcrypto)
sw_offer(hub companions.h hub.h)
