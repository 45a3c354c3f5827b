/* A few steps of training of every family, whose bits are the same on all processors that have the
 * "portable" arithmetic. It needs no cmocka, so that `make test-arm` runs it too. */
#ifndef SW_TESTS_MODELS_SHORT_RUN_H
#define SW_TESTS_MODELS_SHORT_RUN_H

#include <shardwright/types.h>

typedef enum short_run_kind {
    SHORT_RUN_F32,
    SHORT_RUN_F16,
    SHORT_RUN_BF16, /* those from here on have products in bf16 */
    SHORT_RUN_INT8, /* with the optimizer's state in bf16 */
    SHORT_RUN_KIND_COUNT
} short_run_kind;

/* Fails with SW_ERR_MISMATCH unless the losses and weights have the recorded digest. */
sw_status short_run_check(short_run_kind kind, int thread_count);

#endif
