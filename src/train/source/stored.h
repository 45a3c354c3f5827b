/* The tensors in a model's folder, found by the names that the model has for them. Nothing here is
 * collective. */
#ifndef SW_TRAIN_SOURCE_STORED_H
#define SW_TRAIN_SOURCE_STORED_H

#include "models/arch.h"
#include "safetensors/safetensors.h"

typedef struct sw_stored {
    sw_safetensors *files;
    json_t *places; /* from a name without wrappers' parts to its index in `files` */
} sw_stored;

/* `headers` is as for sw_safetensors_open_knowing(). Release `stored` with sw_stored_close()
 * whatever the outcome. That accepts a zeroed one. */
sw_status sw_stored_open(const char *folder, const sw_buffer *headers, sw_stored *stored);
/* The same for the file of a PEFT adapter, whose names have more parts to pass over. */
sw_status sw_stored_open_adapter(const char *path, sw_stored *stored);
void sw_stored_close(sw_stored *stored);

/* The tensor with the best of the spellings, or NULL. */
const sw_stored_tensor *sw_stored_find(const sw_stored *stored, const sw_spellings *spellings);

/* Looks for a tensor that the architecture ties to a parameter, but that is stored with other
 * values than that. Sets both names, which `stored` owns, or leaves them as they were. */
sw_status sw_stored_find_untied(const sw_stored *stored, const sw_arch *arch, const char **name,
                                const char **param_name);

/* Names for a message: it counts all and lists the first few. Start from {0}. */
typedef struct sw_names {
    int64_t count;
    char text[640];
} sw_names;

void sw_names_add(sw_names *names, const char *name);

/* Adds the tensors that are neither parameters nor constants, nor, if the caller `carries` them
 * over, those of sw_arch_carried_spellings(). */
sw_status sw_stored_find_unused(const sw_stored *stored, const sw_arch *arch, bool carries,
                                sw_names *unused);

#endif
