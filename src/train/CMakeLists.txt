sw_add_layer(train sw_tasks sw_hub sw_safetensors sw_checkpoint sw_check)
sw_offer(train chat_prompt.h classify.h evaluate.h job/agreement.h job/feed.h job/job.h next_token.h
         predict.h reports/estimate.h
         reports/format.h reports/metrics.h reports/scalars.h reports/summary.h saving/description.h
         saving/export.h saving/output.h saving/recipe.h saving/saver.h saving/standing.h settings.h
         source/adapter.h source/carried.h source/locate.h source/peft_config.h
         source/source.h source/stored.h trainer.h)
