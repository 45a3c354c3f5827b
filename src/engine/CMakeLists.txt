sw_add_layer(engine sw_comm)
