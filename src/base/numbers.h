/* Integer helpers. */
#ifndef SW_BASE_NUMBERS_H
#define SW_BASE_NUMBERS_H

#include <stdint.h>

#define SW_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

static inline int64_t sw_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t sw_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline int64_t sw_ceil_div(int64_t value, int64_t divisor)
{
    return (value + divisor - 1) / divisor;
}

static inline int64_t sw_round_up(int64_t value, int64_t multiple)
{
    return sw_ceil_div(value, multiple) * multiple;
}

static inline const char *sw_plural(int64_t count)
{
    return count == 1 ? "" : "s";
}

#endif
