/* A source's LoRA adapter: a new one that the flags ask for, or one of PEFT's that --model names.
 * Nothing here is collective. */
#ifndef SW_TRAIN_SOURCE_ADAPTER_H
#define SW_TRAIN_SOURCE_ADAPTER_H

#include "train/settings.h"
#include "train/source/peft_config.h"
#include "train/source/stored.h"

struct sw_source;

/* Start from {0}, and release it with sw_adapter_close() whatever the outcome. */
typedef struct sw_source_adapter {
    sw_lora lora;      /* its rank is 0 if there is no adapter */
    sw_path base_name; /* a folder's whole path, or a hub name */
    /* By parameter: whether it is saved with the adapter, and so is not left to the base's files.
     * NULL if there is no adapter. */
    bool *holds;
    json_t *saved_modules; /* PEFT's modules_to_save */
    uint64_t base_digest;  /* of the other parameters, once they are loaded */

    /* Those of PEFT's files, or zeros. */
    sw_path folder;
    sw_peft_config config;
    sw_stored weights;
    json_t *modules; /* the names behind the targets */
} sw_source_adapter;

/* Whether a model's folder holds any of PEFT's files. */
bool sw_adapter_in_folder(const char *folder);

/* If the source's folder holds an adapter, reads that, and points the source to its base. */
sw_status sw_adapter_open(struct sw_source *source, const sw_settings *settings,
                          const sw_observer *observer);

/* Changes the base's config.json to that of the model which the adapter was trained on. */
sw_status sw_adapter_adjust_config(struct sw_source *source, json_t *config);

/* For each new architecture of the source: checks that the files fit it, and settles what is
 * trained and what the adapter `holds`. */
sw_status sw_adapter_fit(struct sw_source *source, const sw_settings *settings);

void sw_adapter_close(sw_source_adapter *adapter);

/* What some values of a parameter add to `base_digest`. `first` is a multiple of SW_BLOCK_ELEMS,
 * and so is `count` unless the tensor ends there. */
uint64_t sw_base_digest(const char *name, int64_t first, int64_t count, const float *values);

/* The keys of a classifier's config.json that its adapter keeps beside it. Ends with NULL. */
extern const char *const sw_adapter_head_keys[];

#endif
