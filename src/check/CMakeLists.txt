sw_add_layer(check sw_nn sw_engine)
