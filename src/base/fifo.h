/* A queue of items of one size. An item's address lasts until the next push. */
#ifndef SW_BASE_FIFO_H
#define SW_BASE_FIFO_H

#include "base/error.h"

typedef struct sw_fifo {
    char *items;
    size_t item_bytes, first, count, capacity;
} sw_fifo;

/* It allocates again only when it holds more than `capacity`. Free it after a failure too. */
sw_status sw_fifo_init(sw_fifo *self, size_t item_bytes, size_t capacity);
/* Accepts a zeroed one. */
void sw_fifo_free(sw_fifo *self);

/* A zeroed item at the end, or NULL. */
void *sw_fifo_push(sw_fifo *self);
void sw_fifo_pop(sw_fifo *self);

/* From 0, the oldest. */
static inline void *sw_fifo_at(const sw_fifo *self, size_t index)
{
    return self->items + (self->first + index) % self->capacity * self->item_bytes;
}

/* The oldest, or NULL. */
static inline void *sw_fifo_front(const sw_fifo *self)
{
    return self->count > 0 ? sw_fifo_at(self, 0) : NULL;
}

#endif
