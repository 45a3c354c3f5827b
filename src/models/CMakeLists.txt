sw_add_layer(models sw_nn sw_engine)
