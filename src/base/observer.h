/* How a long job tells its caller what is going on. Either function may be NULL. */
#ifndef SW_BASE_OBSERVER_H
#define SW_BASE_OBSERVER_H

#include <stdarg.h>
#include <stdio.h>

#include "base/error.h"

typedef struct sw_observer {
    /* Bytes of the file `name`. May come very often. A finished file ends with done == total. */
    void (*progress)(void *context, const char *name, int64_t done, int64_t total);
    /* One line worth showing, such as the reason for a retry. */
    void (*notice)(void *context, const char *message);
    void *context;
} sw_observer;

static inline void sw_observer_progress(const sw_observer *observer, const char *name, int64_t done,
                                        int64_t total)
{
    if (observer->progress) observer->progress(observer->context, name, done, total);
}

static inline void sw_observer_notice(const sw_observer *observer, const char *message)
{
    if (observer->notice) observer->notice(observer->context, message);
}

SW_PRINTF(2, 3)
static inline void sw_observer_noticef(const sw_observer *observer, const char *format, ...)
{
    char message[SW_ERROR_CAPACITY];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    sw_observer_notice(observer, message);
}

#endif
