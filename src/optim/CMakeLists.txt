sw_add_layer(optim sw_engine)
