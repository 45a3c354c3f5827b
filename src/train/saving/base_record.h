/* A LoRA run's checkpoint has no copy of its base, but a record of where that is and of its
 * checksum. Nothing here is collective. */
#ifndef SW_TRAIN_SAVING_BASE_RECORD_H
#define SW_TRAIN_SAVING_BASE_RECORD_H

#include <shardwright/checkpoint.h>

#include "train/source/source.h"

#define SW_BASE_FILE "base.json"

/* Release `*out` with json_decref() whatever the outcome. The model must have been loaded. */
sw_status sw_base_record_make(const sw_source *source, json_t **out);

typedef struct sw_base_record {
    json_t *json; /* owns the rest; NULL if the checkpoint has no adapter */
    const char *name, *folder, *checksum;
} sw_base_record;

/* Release its `json` as above. */
sw_status sw_base_record_read(sw_checkpoint *checkpoint, sw_base_record *out);

/* Refuses the base in `folder` unless its `digest` is that of the record. It is NULL for one that
 * lacks a tensor. */
sw_status sw_base_record_check(const sw_base_record *record, const char *folder,
                               const uint64_t *digest);

#endif
