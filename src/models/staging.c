#include "models/staging.h"

#include <inttypes.h>

#include "base/memory.h"
#include "base/numbers.h"

#define ROW_BYTES (2 * sizeof(sw_origin) + sizeof(sw_row_score) + 3 * sizeof(int32_t))

static sw_status reserve(sw_staging *staging, int64_t row_count)
{
    SW_TRY(sw_reserve(&staging->memory, &staging->capacity, (size_t)row_count + 1, ROW_BYTES));
    size_t capacity = staging->capacity;
    staging->origins = staging->memory;
    staging->wanted_origins = staging->origins + capacity;
    staging->scores = (sw_row_score *)(staging->wanted_origins + capacity);
    staging->positions = (int32_t *)(staging->scores + capacity);
    staging->wanted_rows = staging->positions + capacity;
    staging->wanted_labels = staging->wanted_rows + capacity;
    return SW_OK;
}

static sw_status check_tokens(const sw_arch_facts *facts, const sw_batch *batch)
{
    if (!batch->offsets || batch->offsets[0] != 0)
        return SW_FAIL(SW_ERR_ARGUMENT, "a micro-batch of tokens needs offsets that start at 0");
    for (int64_t sample = 0; sample < batch->sample_count; sample++) {
        int64_t length = (int64_t)batch->offsets[sample + 1] - batch->offsets[sample];
        if (length < 0 || length > facts->max_positions)
            return SW_FAIL(SW_ERR_ARGUMENT,
                           "a sample has %" PRId64 " tokens, but the model has %" PRId64
                           " positions",
                           length, facts->max_positions);
    }
    for (int64_t row = 0; row < batch->offsets[batch->sample_count]; row++)
        if (batch->token_ids[row] < 0 || batch->token_ids[row] >= facts->vocab_size)
            return SW_FAIL(SW_ERR_ARGUMENT,
                           "token id %" PRId32 " is outside the vocabulary of %" PRId64,
                           batch->token_ids[row], facts->vocab_size);
    return SW_OK;
}

/* Leaves room for `wanted_count` wanted rows, or for all if that is more. */
static sw_status stage(sw_staging *staging, const sw_arch_facts *facts, const sw_batch *batch,
                       int64_t wanted_count)
{
    int64_t sample_count = batch->sample_count;
    if (sample_count < 0 || sample_count > INT32_MAX || wanted_count < 0)
        return SW_FAIL(SW_ERR_ARGUMENT, "a micro-batch's count of samples or rows is out of range");
    bool has_tokens = facts->vocab_size > 0 && sample_count > 0;
    if (has_tokens) SW_TRY(check_tokens(facts, batch));
    if (facts->feature_count > 0 && sample_count > 0 && !batch->features)
        return SW_FAIL(SW_ERR_ARGUMENT, "the model takes features, and the micro-batch has none");

    staging->sample_count = sample_count;
    staging->row_count = has_tokens ? batch->offsets[sample_count] : sample_count;
    staging->wanted_count = staging->max_length = 0;
    staging->offsets = batch->offsets;
    staging->token_ids = batch->token_ids;
    staging->features = batch->features;
    SW_TRY(reserve(staging, sw_max(staging->row_count, wanted_count)));
    for (int64_t sample = 0, row = 0; sample < sample_count; sample++) {
        int64_t end = has_tokens ? batch->offsets[sample + 1] : sample + 1;
        int64_t id = batch->sample_ids ? batch->sample_ids[sample] : sample;
        staging->max_length = sw_max(staging->max_length, end - row);
        for (int32_t position = 0; row < end; row++, position++) {
            staging->origins[row] = (sw_origin){id, position};
            staging->positions[row] = position;
        }
    }
    return SW_OK;
}

static void want(sw_staging *staging, int32_t row, int32_t label)
{
    int64_t index = staging->wanted_count++;
    staging->wanted_rows[index] = row;
    staging->wanted_labels[index] = label;
    staging->wanted_origins[index] = staging->origins[row];
}

sw_status sw_stage_labelled(sw_staging *staging, const sw_arch_facts *facts, const sw_batch *batch)
{
    SW_TRY(stage(staging, facts, batch, 0));
    for (int32_t row = 0; batch->labels && row < staging->row_count; row++) {
        int32_t label = batch->labels[row];
        if (label == SW_NO_LABEL) continue;
        if (label < 0 || label >= facts->class_count)
            return SW_FAIL(SW_ERR_ARGUMENT,
                           "label %" PRId32 " is neither %d nor one of the model's %" PRId64
                           " classes",
                           label, SW_NO_LABEL, facts->class_count);
        want(staging, row, label);
    }
    return SW_OK;
}

sw_status sw_stage_rows(sw_staging *staging, const sw_arch_facts *facts, const sw_batch *batch,
                        const int32_t *rows, int64_t row_count)
{
    SW_TRY(stage(staging, facts, batch, row_count));
    for (int64_t i = 0; i < row_count; i++) {
        if (rows[i] < 0 || rows[i] >= staging->row_count)
            return SW_FAIL(SW_ERR_ARGUMENT, "row %" PRId32 " is not among the batch's %" PRId64,
                           rows[i], staging->row_count);
        want(staging, rows[i], SW_NO_LABEL);
    }
    return SW_OK;
}

void sw_staging_follow(sw_staging *staging, int64_t count)
{
    for (int64_t row = 0; row < staging->row_count; row++)
        staging->positions[row] += (int32_t)count;
}

#define UPLOAD(tape, array, count) sw_tape_upload(tape, array, (count) * (int64_t)sizeof *(array))

sw_inputs sw_staging_upload(const sw_staging *staging, const sw_arch_facts *facts, sw_tape *tape)
{
    int64_t row_count = staging->row_count;
    sw_inputs inputs = {.row_count = row_count,
                        .samples.count = staging->sample_count,
                        .samples.max_length = staging->max_length,
                        .wanted.count = staging->wanted_count};
    inputs.origins = UPLOAD(tape, staging->origins, row_count);
    inputs.wanted.indices = UPLOAD(tape, staging->wanted_rows, staging->wanted_count);
    inputs.wanted.origins = UPLOAD(tape, staging->wanted_origins, staging->wanted_count);
    if (facts->feature_count > 0) {
        inputs.features = sw_op_input(tape, staging->features, row_count, facts->feature_count);
        return inputs;
    }
    inputs.samples.offsets = UPLOAD(tape, staging->offsets, staging->sample_count + 1);
    inputs.token_ids = UPLOAD(tape, staging->token_ids, row_count);
    inputs.positions = UPLOAD(tape, staging->positions, row_count);
    return inputs;
}

void sw_staging_free(sw_staging *staging)
{
    sw_free(staging->memory);
    *staging = (sw_staging){0};
}
