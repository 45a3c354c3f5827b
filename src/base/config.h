/* Public structs that begin with their own size, and so may be shorter in an older caller. */
#ifndef SW_BASE_CONFIG_H
#define SW_BASE_CONFIG_H

#include <string.h>

#include "base/error.h"

/* Lays the caller's struct, which may be NULL, over the defaults already in `ours`. */
static inline sw_status sw_config_read(void *ours, const void *theirs, const char *type)
{
    if (!theirs) return SW_OK;
    size_t our_size = *(size_t *)ours, their_size = *(const size_t *)theirs;
    if (their_size < sizeof(size_t) || their_size > our_size)
        return SW_FAIL(SW_ERR_ARGUMENT,
                       "%s has struct_size %zu, and this library knows %zu; start from its _INIT "
                       "macro, with headers no newer than the library",
                       type, their_size, our_size);
    memcpy((size_t *)ours + 1, (const size_t *)theirs + 1, their_size - sizeof(size_t));
    return SW_OK;
}

/* Copies as much of a result as the caller's struct, which may be NULL, has room for. */
static inline void sw_config_write(void *theirs, const void *ours)
{
    if (!theirs) return;
    size_t our_size = *(const size_t *)ours, their_size = *(size_t *)theirs;
    size_t size = their_size < our_size ? their_size : our_size;
    if (size > sizeof(size_t))
        memcpy((size_t *)theirs + 1, (const size_t *)ours + 1, size - sizeof(size_t));
}

#endif
