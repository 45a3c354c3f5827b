sw_add_layer(checkpoint sw_optim sw_safetensors)
sw_offer(checkpoint backup.h manifest.h reader.h save.h series.h)
