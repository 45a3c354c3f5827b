#include "base/buffer.h"

#include <string.h>

#include "base/memory.h"

sw_status sw_buffer_resize(sw_buffer *buffer, size_t size)
{
    if (size >= buffer->capacity) {
        if (size > SIZE_MAX / 4) return SW_FAIL(SW_ERR_MEMORY, "out of memory for %zu bytes", size);
        size_t capacity = 2 * buffer->capacity > size ? 2 * buffer->capacity : size + 64;
        char *grown = sw_realloc(buffer->data, capacity, 1);
        if (!grown) return SW_ERR_MEMORY;
        buffer->data = grown;
        buffer->capacity = capacity;
    }
    buffer->size = size;
    buffer->data[size] = '\0';
    return SW_OK;
}

sw_status sw_buffer_append(sw_buffer *buffer, const void *bytes, size_t size)
{
    size_t start = buffer->size;
    SW_TRY(sw_buffer_resize(buffer, start + size));
    if (size > 0) memcpy(buffer->data + start, bytes, size);
    return SW_OK;
}

sw_status sw_buffer_append_text(sw_buffer *buffer, const char *text)
{
    return sw_buffer_append(buffer, text, strlen(text));
}

void sw_buffer_free(sw_buffer *buffer)
{
    sw_free(buffer->data);
    *buffer = (sw_buffer){0};
}
