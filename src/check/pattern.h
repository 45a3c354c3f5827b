/* Known values to send. Each depends on its place and its source, so bytes that are misplaced,
 * stale or from another rank show up as well as damaged ones. */
#ifndef SW_CHECK_PATTERN_H
#define SW_CHECK_PATTERN_H

#include <inttypes.h>

#include "base/error.h"

/* A whole number below 2^24, which fp32 holds exactly. */
static inline uint32_t sw_pattern_at(int source, int64_t index)
{
    uint64_t mixed = ((uint64_t)source << 32 | (uint64_t)index) * 0x9E3779B97F4A7C15U;
    return (uint32_t)((mixed ^ mixed >> 29) * 0xD6E8FEB86659FD93U >> 40);
}

/* With random signs and scales, so that no bit of a word is always the same. */
static inline float sw_pattern_value(int source, int64_t index)
{
    uint32_t whole = sw_pattern_at(source, index);
    return (float)whole * (whole % 2 ? -1 : 1) * (whole % 3 ? 1 : 0x1p-40F);
}

static inline void sw_pattern_fill(float *values, int source, int64_t first, int64_t count)
{
    for (int64_t i = 0; i < count; i++) values[i] = sw_pattern_value(source, first + i);
}

static inline sw_status sw_pattern_expect(int64_t index, float got, float wanted)
{
    if (got == wanted) return SW_OK;
    return SW_FAIL(SW_ERR_MISMATCH, "element %" PRId64 " is %.9g and not %.9g", index, got, wanted);
}

static inline sw_status sw_pattern_check(const float *values, int source, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        SW_TRY(sw_pattern_expect(i, values[i], sw_pattern_value(source, i)));
    return SW_OK;
}

#endif
