/* Checks a micro-batch and works out, on the host, the lists that the ops need beside it. */
#ifndef SW_MODELS_STAGED_BATCH_H
#define SW_MODELS_STAGED_BATCH_H

#include "models/family.h"
#include "models/runner.h"

typedef union sw_target {
    int32_t class_id;
    float value;
} sw_target;

/* Start from a zeroed one. It keeps its memory from one micro-batch to the next. One that
 * has only its counts set is enough for a tape that measures. */
typedef struct sw_staged_batch {
    int64_t sample_count, row_count, wanted_count, max_length;
    const int32_t *offsets, *token_ids; /* the batch's */
    const float *features;
    sw_origin *origins, *wanted_origins;
    int32_t *positions, *token_types, *all_rows;
    int32_t *wanted_rows; /* under mean pooling, samples */
    sw_target *wanted_labels;
    bool has_types, has_values;
    sw_row_score *scores; /* room for one a wanted place */
    void *memory;
    size_t capacity; /* in rows */
} sw_staged_batch;

/* Wants the places that have a label. Borrows `batch` for as long as `staged` is used. */
sw_status sw_stage_labelled(sw_staged_batch *staged, const sw_arch_facts *facts,
                            const sw_batch *batch);

/* Wants the given places. */
sw_status sw_stage_places(sw_staged_batch *staged, const sw_arch_facts *facts,
                          const sw_batch *batch, const int32_t *places, int64_t place_count);

/* Places the one staged sample after `count` earlier tokens. */
void sw_staged_batch_follow(sw_staged_batch *staged, int64_t count);

sw_inputs sw_staged_batch_upload(const sw_staged_batch *staged, const sw_arch_facts *facts,
                                 sw_tape *tape);

void sw_staged_batch_free(sw_staged_batch *staged);

#endif
