sw_add_layer(engine sw_comm)
sw_offer(engine all_gather.h arena.h gradients/adder.h gradients/all_reduce.h gradients/direct.h
         gradients/microbatch.h gradients/reduce_scatter.h gradients/reduction.h gradients/staging.h
         gradients/sum.h layout.h model.h param_part.h placement.h site.h topology.h
         weights/brackets.h weights/cache.h weights/store.h weights/writes.h)
