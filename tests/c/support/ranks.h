/* Suites whose tests run on real processes. The test program starts itself as the ranks of each
 * world in support/worlds.h, and they go through the tests on one communicator. cmocka's assertions
 * work there too: one that fails ends its rank, and so the job.
 *
 *     PROGRAM [PATTERN [TEST]]    such as: engine_test_property 'mpi-pairs/4*' gradients_are_exact
 *
 * SW_TEST_SEEDS=N multiplies the number of random cases, for long runs. */
#ifndef SW_TESTS_SUPPORT_RANKS_H
#define SW_TESTS_SUPPORT_RANKS_H

#include <shardwright/shardwright.h>

#include "base/error.h"
#include "base/numbers.h"
#include "support/check.h"
#include "support/probe.h"
#include "support/worlds.h"

typedef struct rank_test {
    const char *name;
    void (*run)(sw_comm *comm);
} rank_test;
/* clang-format off */
#define RANK_TEST(function) {#function, function}
/* clang-format on */

enum {
    WITH_DELAYS = 1, /* SHARDWRIGHT_TEST_DELAYS: random delays, and little staging and cache */
    SHM_ONLY = 2,    /* for the sake of time */
    EVERY_WORLD = 4  /* also those that are meant for other counts of ranks */
};

/* One job in each world that is meant for so many ranks. */
typedef struct rank_setting {
    int rank_count;
    unsigned flags;
} rank_setting;

typedef struct rank_suite {
    const rank_test *tests;
    size_t test_count;
    const rank_setting *settings;
    size_t setting_count;
} rank_suite;
#define RANK_SUITE(tests, settings)                                                                \
    ((rank_suite){tests, SW_COUNT_OF(tests), settings, SW_COUNT_OF(settings)})

/* All of main(). Each rank also checks that the library has freed all its memory in the end. */
int ranks_main(int argc, char **argv, rank_suite suite);

/* Makes assertions work outside cmocka's runner. ranks_main() calls it. */
void rank_enable_assertions(void);

/* Says what a rank is at, such as a seed. It is shown if an assertion fails. */
void rank_note(const char *format, ...) SW_PRINTF(1, 2);

/* `count` times SW_TEST_SEEDS. */
int rank_case_count(int count);

/* A world of this process alone on the CPU, for the result that the ranks must match. */
sw_comm *rank_alone(int thread_count);

#endif
