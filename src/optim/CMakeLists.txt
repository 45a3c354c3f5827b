sw_add_layer(optim sw_engine)
sw_offer(optim optimizer.h)
