/* Checks a micro-batch and works out, on the host, the lists that the ops need beside it. */
#ifndef SW_MODELS_STAGED_BATCH_H
#define SW_MODELS_STAGED_BATCH_H

#include "models/family.h"
#include "models/runner.h"

/* Start from a zeroed one. It keeps its memory from one micro-batch to the next. One that
 * has only its counts set is enough for a tape that measures. */
typedef struct sw_staged_batch {
    int64_t sample_count, row_count, wanted_count, max_length;
    const int32_t *offsets, *token_ids; /* the batch's */
    const float *features;
    sw_origin *origins, *wanted_origins;
    int32_t *positions, *wanted_rows, *wanted_labels;
    sw_row_score *scores; /* room for one a wanted row */
    void *memory;
    size_t capacity; /* in rows */
} sw_staged_batch;

/* Wants the rows that have a label. Borrows `batch` for as long as `staged` is used.
 */
sw_status sw_stage_labelled(sw_staged_batch *staged, const sw_arch_facts *facts,
                            const sw_batch *batch);

/* Wants the given rows. */
sw_status sw_stage_rows(sw_staged_batch *staged, const sw_arch_facts *facts, const sw_batch *batch,
                        const int32_t *rows, int64_t row_count);

/* Places the one staged sample after `count` earlier tokens. */
void sw_staged_batch_follow(sw_staged_batch *staged, int64_t count);

sw_inputs sw_staged_batch_upload(const sw_staged_batch *staged, const sw_arch_facts *facts,
                                 sw_tape *tape);

void sw_staged_batch_free(sw_staged_batch *staged);

#endif
