sw_add_layer(checkpoint sw_optim sw_safetensors)
sw_offer(checkpoint manifest.h reader.h save.h series.h)
