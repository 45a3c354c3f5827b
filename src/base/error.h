/* Failures: a status that is returned, and a message that is kept for the thread. */
#ifndef SW_BASE_ERROR_H
#define SW_BASE_ERROR_H

#include <shardwright/types.h>

#include <errno.h>

#define SW_ERROR_CAPACITY 1024
#define SW_PRINTF(format_index, first_arg) __attribute__((format(printf, format_index, first_arg)))

void sw_error_format(const char *format, ...) SW_PRINTF(1, 2);
void sw_error_format_errno(int errno_value, const char *format, ...) SW_PRINTF(2, 3);
void sw_error_prefix(const char *format, ...) SW_PRINTF(1, 2);

/* Macros, so that static analysis sees which status comes back. */
#define SW_FAIL(status, ...) (sw_error_format(__VA_ARGS__), (sw_status)(status))
/* Appends ": " and the text of errno. */
#define SW_FAIL_ERRNO(status, ...) (sw_error_format_errno(errno, __VA_ARGS__), (sw_status)(status))
/* Puts "context: " before the message of a call that failed. */
#define SW_FAIL_WITHIN(status, ...) (sw_error_prefix(__VA_ARGS__), (sw_status)(status))

/* Returns a failure to the caller. For use where there is nothing to clean up. */
#define SW_TRY(call)                                                                               \
    do {                                                                                           \
        sw_status sw_try_status = (call);                                                          \
        if (sw_try_status != SW_OK) return sw_try_status;                                          \
    } while (0)

#endif
