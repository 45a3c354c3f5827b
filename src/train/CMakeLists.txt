sw_add_layer(train sw_models sw_data sw_hub sw_safetensors sw_checkpoint sw_check)
sw_offer(train evaluate.h job/agreement.h job/feed.h job/job.h predict.h reports/estimate.h
         reports/format.h reports/metrics.h reports/scalars.h reports/summary.h saving/description.h
         saving/export.h saving/output.h saving/recipe.h saving/saver.h settings.h source/carried.h
         source/locate.h source/source.h source/stored.h trainer.h)
