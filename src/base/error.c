#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_error[SW_ERROR_CAPACITY];

/* Goes through a copy, because an argument may be the last message itself. */
static void store(const char *format, va_list args, const char *cause)
{
    char text[SW_ERROR_CAPACITY];
    vsnprintf(text, sizeof text, format, args);
    size_t length = strlen(text);
    if (cause) snprintf(text + length, sizeof text - length, ": %s", cause);
    memcpy(last_error, text, strlen(text) + 1);
}

void sw_error_format(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    store(format, args, NULL);
    va_end(args);
}

void sw_error_format_errno(int errno_value, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    store(format, args, strerror(errno_value));
    va_end(args);
}

void sw_error_prefix(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    store(format, args, last_error);
    va_end(args);
}

const char *sw_last_error(void)
{
    return last_error;
}

sw_status sw_set_error(sw_status status, const char *message)
{
    return SW_FAIL(status, "%s", message ? message : "");
}
