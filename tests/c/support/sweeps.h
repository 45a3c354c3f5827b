/* Under a sanitizer each case takes several times as long, so a sweep runs a sample of its cases
 * there, unless SW_TEST_SEEDS is set. */
#ifndef SW_TESTS_SUPPORT_SWEEPS_H
#define SW_TESTS_SUPPORT_SWEEPS_H

#include <stdbool.h>
#include <stdlib.h>

static inline bool sweeps_are_sampled(void)
{
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
    return !getenv("SW_TEST_SEEDS");
#else
    return false;
#endif
}

#endif
