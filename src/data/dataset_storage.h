/* What the loaders of a dataset fill in. */
#ifndef SW_DATA_DATASET_STORAGE_H
#define SW_DATA_DATASET_STORAGE_H

#include "data/token_store.h"

struct sw_dataset {
    sw_dataset_info info;
    sw_token_store store;
    sw_buffer pixels, classes; /* a byte each */
};

typedef sw_status (*sw_dataset_filler)(sw_dataset *dataset, const sw_data_source *source,
                                       const void *rules);

/* Makes an empty dataset and has it filled. `*out` is NULL on failure. */
sw_status sw_dataset_build(sw_dataset_filler fill, const sw_data_source *source, const void *rules,
                           sw_dataset **out);

/* Folds one sample into the digest. `tag` is whatever tells samples apart beside their bytes. */
void sw_dataset_count_sample(sw_dataset_info *info, const void *bytes, size_t size, uint64_t tag);

#endif
