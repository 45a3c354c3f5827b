/* Models by name from the Hugging Face hub, kept in the cache that huggingface_hub uses. */
#ifndef SW_HUB_HUB_H
#define SW_HUB_HUB_H

#include "base/error.h"
#include "base/observer.h"

typedef struct sw_hub_options {
    bool skip_weights;  /* fetch the config and the tokenizer alone */
    bool prefers_cache; /* ask the hub only for a model that the cache lacks */
    /* May be NULL. Sees the folder with all but the weights before those are downloaded, and may
     * refuse the model. Its observer shows nothing. */
    sw_status (*check)(const void *context, const char *folder, const sw_observer *observer);
    const void *check_context;
    sw_observer observer;
} sw_hub_options;

/* Whether the text has the form [ORG/]NAME[@REVISION]. A relative path can have it too, so look
 * for a folder first. */
bool sw_hub_is_name(const char *text);

/* Gives the folder that holds the model's config.json, tokenizer, companions and safetensors
 * weights, and downloads what the cache lacks. Of a PEFT adapter it always gets the weights, and
 * never the base. What `check` refuses is SW_ERR_UNSUPPORTED. A model that is missing, gated,
 * without safetensors weights, or not cached when offline is SW_ERR_INPUT; a hub out of reach is
 * SW_ERR_SYSTEM. Several processes may call it at once. Release `*folder` with sw_free(); it is
 * NULL on failure. Not collective. */
sw_status sw_hub_resolve(const char *name, const sw_hub_options *options, char **folder);

#endif
