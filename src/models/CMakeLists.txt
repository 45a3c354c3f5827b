sw_add_layer(models sw_nn sw_engine)
sw_offer(models arch.h lora.h runner.h)
