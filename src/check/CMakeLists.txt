sw_add_layer(check sw_nn sw_engine)
sw_offer(check check.h)
