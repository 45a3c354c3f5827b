/* Host memory. A NULL result has set the message already, so the caller returns SW_ERR_MEMORY. */
#ifndef SW_BASE_MEMORY_H
#define SW_BASE_MEMORY_H

#include "base/error.h"

/* Zeroed. Not NULL for a count of 0. */
void *sw_calloc(size_t count, size_t size);
/* Leaves `memory` as it was on failure. */
void *sw_realloc(void *memory, size_t count, size_t size);
char *sw_strdup(const char *text);
char *sw_format(const char *format, ...) SW_PRINTF(1, 2);
void sw_free(void *memory);
/* Gives freed memory back to the system, where the C library would keep it. */
void sw_memory_trim(void);

/* Makes room for `needed` items in the array whose address is `array`, zeroing the new ones. */
sw_status sw_reserve(void *array, size_t *capacity, size_t needed, size_t item_size);

/* Zeroed whole pages, which take up memory only once they are touched. */
void *sw_pages_alloc(size_t size_bytes);
void sw_pages_free(void *pages, size_t size_bytes);

/* For tests: allocations asked for so far, those not yet freed, and a switch that fails the nth
 * from now (0 for none). */
int64_t sw_memory_request_count(void);
int64_t sw_memory_live_count(void);
void sw_memory_fail_nth(int64_t nth);

#endif
