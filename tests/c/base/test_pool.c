#include "support/check.h"

#include "base/pool.h"

static void count_visit(void *context, int64_t task, int worker)
{
    ((int *)context)[task] += worker < 8;
}

static void every_task_runs_once(void **state)
{
    (void)state;
    for (int threads = 1; threads <= 8; threads *= 2) {
        sw_pool *pool;
        int visits[200] = {0};
        assert_ok(sw_pool_create(threads, &pool));
        for (int count = 0; count <= 200; count++) sw_pool_run(pool, count, count_visit, visits);
        for (int task = 0; task < 200; task++) assert_int_equal(visits[task], 200 - task);
        sw_pool_destroy(pool);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_task_runs_once)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
