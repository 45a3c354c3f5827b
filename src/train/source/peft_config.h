/* PEFT's adapter_config.json. Nothing here is collective. */
#ifndef SW_TRAIN_SOURCE_PEFT_CONFIG_H
#define SW_TRAIN_SOURCE_PEFT_CONFIG_H

#include "base/file.h"
#include "models/lora.h"

#define SW_MERGE_ADVICE                                                                            \
    "merge the adapter into its base model with PEFT's merge_and_unload(), and give the folder "   \
    "that save_pretrained() then writes"

/* What PEFT puts before a tensor's name, and into that of an adapted layer's own tensors. */
#define SW_PEFT_PREFIX "base_model.model."
#define SW_BASE_LAYER "base_layer."

typedef struct sw_peft_config {
    json_t *json;                /* owns the rest */
    sw_lora lora;                /* without targets */
    const char *base, *revision; /* either may be NULL */
    int head;                    /* sw_head_kind, or SW_HEAD_FROM_CONFIG if it names no task */
    const char *class_name;      /* of the model that it adapts, or NULL */
    json_t *targets;             /* NULL if they are given by a pattern */
    bool spares_some_targets;
    json_t *saved_modules; /* that are trained whole; may be NULL */
} sw_peft_config;

/* Options that aren't implemented are named, as SW_ERR_UNSUPPORTED. Release `config->json` with
 * json_decref() whatever the outcome. */
sw_status sw_peft_config_read(const char *folder, sw_peft_config *config);
/* The same for a file that has been read, which `config` borrows. */
sw_status sw_peft_config_parse(json_t *json, const char *path, sw_peft_config *config);
/* Only refuses. */
sw_status sw_peft_config_check(const char *folder);

/* The file for an architecture with adapters. `base` is a folder's whole path or a hub name.
 * Release `*out` with json_decref() whatever the outcome. */
sw_status sw_peft_config_make(const sw_arch *arch, const char *base, json_t *saved_modules,
                              json_t **out);

/* The shortest endings that select just the adapted layers, or NULL for lack of memory. */
json_t *sw_peft_targets(const sw_arch *arch);

/* Whether a tensor's module has one of the names, whole or after a dot. With `or_outer`, a module
 * around that counts too. */
bool sw_peft_names_module(const json_t *names, const char *tensor, bool or_outer);

#endif
