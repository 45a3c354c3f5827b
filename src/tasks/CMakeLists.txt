sw_add_layer(tasks sw_models sw_data)
sw_offer(tasks labels.h tally.h task.h)
