/* Items of one size that are used again and again, so that a steady step allocates nothing. They
 * are made a batch at a time, and never move. */
#ifndef SW_COMM_SPARES_H
#define SW_COMM_SPARES_H

#include "base/memory.h"

typedef struct sw_spare {
    struct sw_spare *next;
} sw_spare;

typedef struct sw_spares {
    size_t item_bytes, batch_count; /* items are aligned as pointers are */
    sw_spare *unused, *batches;
} sw_spares;

static inline void sw_spares_give(sw_spares *spares, void *item)
{
    *(sw_spare *)item = (sw_spare){spares->unused};
    spares->unused = item;
}

static inline sw_status sw_spares_add_batch(sw_spares *spares)
{
    sw_spare *batch = sw_calloc(1, sizeof *batch + spares->batch_count * spares->item_bytes);
    if (!batch) return SW_ERR_MEMORY;
    batch->next = spares->batches;
    spares->batches = batch;
    for (size_t i = 0; i < spares->batch_count; i++)
        sw_spares_give(spares, (char *)(batch + 1) + i * spares->item_bytes);
    return SW_OK;
}

/* Not zeroed. NULL if there is no memory. */
static inline void *sw_spares_take(sw_spares *spares)
{
    if (!spares->unused && sw_spares_add_batch(spares) != SW_OK) return NULL;
    sw_spare *item = spares->unused;
    if (item) spares->unused = item->next;
    return item;
}

/* Those that were taken too. */
static inline void sw_spares_free(sw_spares *spares)
{
    while (spares->batches) {
        sw_spare *batch = spares->batches;
        spares->batches = batch->next;
        sw_free(batch);
    }
    spares->unused = NULL;
}

#endif
