/* A growable run of bytes. Start from {0}. */
#ifndef SW_BASE_BUFFER_H
#define SW_BASE_BUFFER_H

#include "base/error.h"

typedef struct sw_buffer {
    char *data; /* after any call below, a zero byte follows the contents */
    size_t size, capacity;
} sw_buffer;

/* Bytes that it gains have no defined value. */
sw_status sw_buffer_resize(sw_buffer *buffer, size_t size);
sw_status sw_buffer_append(sw_buffer *buffer, const void *bytes, size_t size);
sw_status sw_buffer_append_text(sw_buffer *buffer, const char *text);
/* Leaves it empty and ready for use. */
void sw_buffer_free(sw_buffer *buffer);

#endif
