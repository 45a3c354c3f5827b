/* Rows for the tokens that a tokenizer has beyond its model's embedding. A model gets them only
 * when it is trained on data that has such a token, since they change its loss, and under LoRA make
 * all of the embedding a part of the adapter. Nothing here is collective. */
#ifndef SW_TRAIN_SOURCE_ADDED_TOKENS_H
#define SW_TRAIN_SOURCE_ADDED_TOKENS_H

#include "train/source/source.h"

/* What the ids in the job's data must be below. */
int64_t sw_source_id_limit(const sw_source *source, const sw_settings *settings);

/* Whether `stored` is what `param` was before the vocabulary grew. */
bool sw_source_outgrows(const sw_source *source, int param, const sw_stored_tensor *stored);

/* Fills a shard from a tensor. Each row past the tensor's end is the mean of its rows. */
sw_status sw_read_with_added_rows(const sw_safetensors *files, const sw_stored_tensor *tensor,
                                  const sw_shard *shard);

#endif
