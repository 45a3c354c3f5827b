#include "base/memory.h"

#include <malloc.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static _Atomic int64_t request_count, live_count, failing_request;

static bool may_allocate(void)
{
    return ++request_count != failing_request;
}

static void *account(void *memory, double size_bytes, bool is_new)
{
    if (!memory) sw_error_format("out of memory: could not allocate %.0f bytes", size_bytes);
    if (memory && is_new) live_count++;
    return memory;
}

void *sw_calloc(size_t count, size_t size)
{
    void *memory = may_allocate() ? calloc(count ? count : 1, size ? size : 1) : NULL;
    return account(memory, (double)count * (double)size, true);
}

void *sw_realloc(void *memory, size_t count, size_t size)
{
    bool is_new = !memory;
    void *grown = may_allocate() ? reallocarray(memory, count ? count : 1, size ? size : 1) : NULL;
    return account(grown, (double)count * (double)size, is_new);
}

char *sw_strdup(const char *text)
{
    size_t size = strlen(text) + 1;
    char *copy = sw_calloc(size, 1);
    return copy ? memcpy(copy, text, size) : NULL;
}

char *sw_format(const char *format, ...)
{
    va_list args;
    char *text = NULL;
    va_start(args, format);
    if (may_allocate() && vasprintf(&text, format, args) < 0) text = NULL;
    va_end(args);
    return account(text, (double)strlen(format), true);
}

void sw_free(void *memory)
{
    if (memory) live_count--;
    free(memory);
}

void sw_memory_trim(void)
{
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

sw_status sw_reserve(void *array, size_t *capacity, size_t needed, size_t item_size)
{
    if (needed <= *capacity) return SW_OK;
    size_t grown_capacity = *capacity * 2 > needed ? *capacity * 2 : needed;
    char *items;
    memcpy(&items, array, sizeof items);
    items = sw_realloc(items, grown_capacity, item_size);
    if (!items) return SW_ERR_MEMORY;
    memset(items + *capacity * item_size, 0, (grown_capacity - *capacity) * item_size);
    memcpy(array, &items, sizeof items);
    *capacity = grown_capacity;
    return SW_OK;
}

void *sw_pages_alloc(size_t size_bytes)
{
    void *pages = MAP_FAILED;
    if (may_allocate())
        pages = mmap(NULL, size_bytes ? size_bytes : 1, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages != MAP_FAILED) madvise(pages, size_bytes, MADV_HUGEPAGE); /* only a hint */
    return account(pages == MAP_FAILED ? NULL : pages, (double)size_bytes, true);
}

void sw_pages_free(void *pages, size_t size_bytes)
{
    if (!pages) return;
    live_count--;
    munmap(pages, size_bytes ? size_bytes : 1);
}

int64_t sw_memory_request_count(void)
{
    return request_count;
}

int64_t sw_memory_live_count(void)
{
    return live_count;
}

void sw_memory_fail_nth(int64_t nth)
{
    failing_request = nth > 0 ? request_count + nth : 0;
}
