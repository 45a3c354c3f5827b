/* A growable list of token ids. Start from {0}. */
#ifndef SW_DATA_IDS_H
#define SW_DATA_IDS_H

#include <string.h>

#include "base/memory.h"

#define SW_NO_TOKEN (-1)
#define SW_NO_LABEL (-100)

typedef struct sw_ids {
    int32_t *items;
    size_t count, capacity;
} sw_ids;

static inline sw_status sw_ids_append(sw_ids *ids, const int32_t *items, size_t count)
{
    if (count == 0) return SW_OK;
    if (ids->count + count > ids->capacity) {
        /* Not sw_reserve(): room that nobody has zeroed takes up no memory. */
        size_t capacity = 2 * (ids->count + count);
        int32_t *grown = sw_realloc(ids->items, capacity, sizeof *grown);
        if (!grown) return SW_ERR_MEMORY;
        ids->items = grown;
        ids->capacity = capacity;
    }
    memcpy(ids->items + ids->count, items, count * sizeof *items);
    ids->count += count;
    return SW_OK;
}

static inline sw_status sw_ids_push(sw_ids *ids, int32_t id)
{
    if (ids->count == ids->capacity) return sw_ids_append(ids, &id, 1);
    ids->items[ids->count++] = id;
    return SW_OK;
}

static inline bool sw_ids_contain(const int32_t *items, size_t count, int32_t id)
{
    for (size_t i = 0; i < count; i++)
        if (items[i] == id) return true;
    return false;
}

static inline void sw_ids_free(sw_ids *ids)
{
    sw_free(ids->items);
    *ids = (sw_ids){0};
}

#endif
