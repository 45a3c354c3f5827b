#include "nn/suite.h"

#include "nn/graphs.h"
#include "support/check.h"

#define MAX_TESTS 128

static const subjects *tested;

static void check_kernel(void **which)
{
    assert_ok(sw_harness_check(*which, tested->each, tested->count));
}

int run_kernel_tests(const subjects *all)
{
    struct CMUnitTest tests[MAX_TESTS];
    tested = all;
    for (int i = 0; i < sw_kernel_case_count; i++)
        tests[i] = (struct CMUnitTest){sw_kernel_cases[i].name, check_kernel,
                                       .initial_state = (void *)&sw_kernel_cases[i]};
    return _cmocka_run_group_tests("kernels", tests, (size_t)sw_kernel_case_count, NULL, NULL);
}

static void check_graph(void **which)
{
    for (const sw_subject *each = tested->each; each < tested->each + tested->count; each++)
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
