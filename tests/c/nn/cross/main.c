/* The short run, and the kernel and gradient tests, for a cross-compiler, which has neither cmocka
 * nor oneDNN. */
#include <stdio.h>

#include "models/short_run.h"
#include "nn/cpu/onednn.h"
#include "nn/graphs.h"
#include "nn/subjects.h"

sw_onednn_isa sw_onednn_level(void)
{
    return SW_ONEDNN_FP32;
}

sw_status sw_onednn_create(sw_onednn **out)
{
    *out = NULL;
    return SW_FAIL(SW_ERR_UNSUPPORTED, "this build has no oneDNN");
}

void sw_onednn_destroy(sw_onednn *onednn)
{
    (void)onednn;
}

sw_status sw_onednn_multiply(sw_onednn *onednn, const sw_product_shape *shape, void *a, void *b,
                             float *c)
{
    (void)onednn, (void)shape, (void)a, (void)b, (void)c;
    return SW_FAIL(SW_ERR_UNSUPPORTED, "this build has no oneDNN");
}

static int failure_count;

static void report(const char *name, sw_status status)
{
    failure_count += status != SW_OK;
    printf("%s: %s\n", name, status == SW_OK ? "ok" : sw_last_error());
}

int main(void)
{
    static subjects all;
    setlinebuf(stdout);
    report("starting", subjects_add_builtin(&all));
    if (failure_count) return 1;
    for (short_run_kind kind = SHORT_RUN_F32; kind < SHORT_RUN_KIND_COUNT; kind++)
        report("the short run's digest", short_run_check(kind, 1));
    for (int i = 0; i < sw_kernel_case_count; i++)
        report(sw_kernel_cases[i].name, sw_harness_check(&sw_kernel_cases[i], all.each, all.count));
    for (int i = 0; i < graph_count; i++)
        report(graphs[i].name, graph_check(&graphs[i], &all.each[0].twins[0]));
    subjects_release(&all);
    printf("%d failed\n", failure_count);
    return failure_count != 0;
}
