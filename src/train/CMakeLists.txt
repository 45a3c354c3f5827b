sw_add_layer(train sw_models sw_data sw_hub sw_safetensors sw_checkpoint)
