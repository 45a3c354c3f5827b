sw_add_layer(safetensors sw_base)
sw_offer(safetensors header.h safetensors.h writer.h)
