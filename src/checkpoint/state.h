/* The inside of a state, and the tensors that it comes to. */
#ifndef SW_CHECKPOINT_STATE_H
#define SW_CHECKPOINT_STATE_H

#include <shardwright/checkpoint.h>

#include "base/json.h"
#include "engine/model.h"
#include "safetensors/safetensors.h"

typedef enum sw_item_kind {
    SW_ITEM_MODEL,
    SW_ITEM_OPTIMIZER,
    SW_ITEM_SHARD,
    SW_ITEM_TENSOR
} sw_item_kind;

/* One call of sw_state_add_*. It owns its strings. */
typedef struct sw_item {
    sw_item_kind kind;
    char *part;
    sw_model *model; /* NULL for a whole tensor */
    sw_optimizer *optimizer;
    const bool *is_listed; /* by parameter of a model; NULL for all */
    int param;
    void *data;
    sw_stored_tensor whole;
} sw_item;

struct sw_state {
    sw_comm *comm;
    sw_item *items;
    size_t item_count, item_capacity;
    json_t *files;         /* names, and strings of any bytes */
    const json_t *records; /* borrowed: those of optimizers that are gone; or NULL */
};

/* A tensor, and the bytes of it that this rank holds. */
typedef struct sw_entry {
    const sw_item *item;
    int param;
    char *part;
    sw_stored_tensor whole;
    char *data;
    sw_range held;
    sw_dtype dtype; /* of `data` if that is masterless or a slot, and else SW_F32 */
    bool is_loaded; /* during a load: the checkpoint has it */
    int writer;     /* the rank that saves it, if it is of no model */
} sw_entry;

typedef struct sw_entries {
    sw_entry *list; /* the sharded ones come first, so that all ranks number them alike */
    size_t count, capacity;
    json_t *parts; /* a manifest's "tensors", with no pieces yet */
} sw_entries;

/* Borrows from `state`. Free `entries` whatever the outcome. Fails on all ranks if `status` is a
 * failure on any, or if their sharded tensors differ. Collective. */
sw_status sw_entries_list(const sw_state *state, sw_call call, sw_status status,
                          sw_entries *entries);
/* The same for this rank alone. Not collective. */
sw_status sw_entries_list_own(const sw_state *state, sw_entries *entries);
/* Takes `entry.part`, which is NULL if it could not be made. */
sw_status sw_entries_add(sw_entries *self, sw_entry entry);
sw_status sw_entries_add_whole(sw_entries *entries, const sw_item *item);
void sw_entries_free(sw_entries *entries);

/* The part of `held` that a rank saves and loads: replicas share the work. */
sw_range sw_entry_saved_range(const sw_entry *entry, int rank);
/* Where its memory is; NULL for the host. */
const sw_device *sw_entry_device(const sw_entry *entry);
/* The memory behind a byte that this rank holds. */
char *sw_entry_at(const sw_entry *entry, int64_t byte);

#endif
