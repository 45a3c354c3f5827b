#include "nn/suite.h"

#include "nn/graphs.h"
#include "nn/harness.h"
#include "support/check.h"

#define MAX_TESTS 128

static const subjects *tested;

static void check_kernel(void **which)
{
    assert_ok(harness_check(*which, tested));
}

int run_kernel_tests(const subjects *all)
{
    struct CMUnitTest tests[MAX_TESTS];
    tested = all;
    for (int i = 0; i < kernel_case_count; i++)
        tests[i] = (struct CMUnitTest){kernel_cases[i].name, check_kernel,
                                       .initial_state = (void *)&kernel_cases[i]};
    return _cmocka_run_group_tests("kernels", tests, (size_t)kernel_case_count, NULL, NULL);
}

static void check_graph(void **which)
{
    for (const subject *each = tested->each; each < tested->each + tested->count; each++)
        if (graph_check(*which, &each->twins[0]) != SW_OK)
            fail_msg("%s: %s", each->name, sw_last_error());
}

int run_gradient_tests(const subjects *all)
{
    struct CMUnitTest tests[MAX_TESTS];
    tested = all;
    for (int i = 0; i < graph_count; i++)
        tests[i] =
            (struct CMUnitTest){graphs[i].name, check_graph, .initial_state = (void *)&graphs[i]};
    return _cmocka_run_group_tests("gradients", tests, (size_t)graph_count, NULL, NULL);
}
