sw_add_layer(safetensors sw_base)
