#include "models/staged_batch.h"

#include <inttypes.h>

#include "base/memory.h"
#include "base/numbers.h"

#define ROW_BYTES                                                                                  \
    (2 * sizeof(sw_origin) + sizeof(sw_row_score) + sizeof(sw_target) + 4 * sizeof(int32_t))

static sw_status reserve(sw_staged_batch *staged, int64_t row_count)
{
    SW_TRY(sw_reserve(&staged->memory, &staged->capacity, (size_t)row_count + 1, ROW_BYTES));
    size_t capacity = staged->capacity;
    staged->origins = staged->memory;
    staged->wanted_origins = staged->origins + capacity;
    staged->scores = (sw_row_score *)(staged->wanted_origins + capacity);
    staged->positions = (int32_t *)(staged->scores + capacity);
    staged->token_types = staged->positions + capacity;
    staged->all_rows = staged->token_types + capacity;
    staged->wanted_rows = staged->all_rows + capacity;
    staged->wanted_labels = (sw_target *)(staged->wanted_rows + capacity);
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
        if (length == 0 && facts->pooling != SW_POOL_NONE)
            return SW_FAIL(SW_ERR_ARGUMENT, "a text with no tokens can't be classified");
        if (batch->second_starts && batch->second_starts[sample] < length &&
            facts->token_type_count == 1)
            return SW_FAIL(SW_ERR_ARGUMENT, "a pair has two token types, but the model has one");
    }
    for (int64_t row = 0; row < batch->offsets[batch->sample_count]; row++)
        if (batch->token_ids[row] < 0 || batch->token_ids[row] >= facts->vocab_size)
            return SW_FAIL(SW_ERR_ARGUMENT,
                           "token id %" PRId32 " is outside the vocabulary of %" PRId64,
                           batch->token_ids[row], facts->vocab_size);
    return SW_OK;
}

/* As in RoBERTa, padding within a text is not counted. */
static void count_from_pad_id(sw_staged_batch *staged, int32_t pad_id)
{
    int32_t last = pad_id;
    for (int64_t row = 0; row < staged->row_count; row++) {
        if (staged->origins[row].position == 0) last = pad_id;
        staged->positions[row] = staged->token_ids[row] == pad_id ? pad_id : ++last;
    }
}

/* Leaves room for `wanted_count` wanted places, or for all if that is more. */
static sw_status stage(sw_staged_batch *staged, const sw_arch_facts *facts, const sw_batch *batch,
                       int64_t wanted_count)
{
    int64_t sample_count = batch->sample_count;
    if (sample_count < 0 || sample_count > INT32_MAX || wanted_count < 0)
        return SW_FAIL(SW_ERR_ARGUMENT, "a micro-batch's count of samples or rows is out of range");
    bool has_tokens = facts->vocab_size > 0 && sample_count > 0;
    if (has_tokens) SW_TRY(check_tokens(facts, batch));
    if (facts->feature_count > 0 && sample_count > 0 && !batch->features)
        return SW_FAIL(SW_ERR_ARGUMENT, "the model takes features, and the micro-batch has none");

    staged->sample_count = sample_count;
    staged->row_count = has_tokens ? batch->offsets[sample_count] : sample_count;
    staged->wanted_count = staged->max_length = 0;
    staged->offsets = batch->offsets;
    staged->token_ids = batch->token_ids;
    staged->features = batch->features;
    staged->has_types = batch->second_starts && facts->token_type_count > 1;
    staged->has_values = false;
    SW_TRY(reserve(staged, sw_max(staged->row_count, wanted_count)));
    for (int64_t sample = 0, row = 0; sample < sample_count; sample++) {
        int64_t end = has_tokens ? batch->offsets[sample + 1] : sample + 1;
        int64_t id = batch->sample_ids ? batch->sample_ids[sample] : sample;
        int32_t second_start = batch->second_starts ? batch->second_starts[sample] : INT32_MAX;
        staged->max_length = sw_max(staged->max_length, end - row);
        for (int32_t position = 0; row < end; row++, position++) {
            staged->origins[row] = (sw_origin){id, position};
            staged->positions[row] = position;
            staged->token_types[row] = position >= second_start;
            staged->all_rows[row] = (int32_t)row;
        }
    }
    if (facts->counts_from_pad_id) count_from_pad_id(staged, (int32_t)facts->pad_id);
    return SW_OK;
}

static int64_t place_count_of(const sw_staged_batch *staged, const sw_arch_facts *facts)
{
    return facts->pooling == SW_POOL_NONE ? staged->row_count : staged->sample_count;
}

/* The row that stands for a place. */
static int32_t row_of(const sw_staged_batch *staged, const sw_arch_facts *facts, int32_t place)
{
    if (facts->pooling == SW_POOL_NONE) return place;
    int32_t first = staged->offsets[place], last = staged->offsets[place + 1] - 1;
    if (facts->pooling != SW_POOL_LAST) return first;
    while (last > first && staged->token_ids[last] == facts->pad_id) last--;
    return last;
}

static void want(sw_staged_batch *staged, const sw_arch_facts *facts, int32_t place,
                 sw_target label)
{
    int64_t index = staged->wanted_count++;
    int32_t row = row_of(staged, facts, place);
    staged->wanted_rows[index] = facts->pooling == SW_POOL_MEAN ? place : row;
    staged->wanted_labels[index] = label;
    staged->wanted_origins[index] = staged->origins[row];
}

static sw_status want_values(sw_staged_batch *staged, const sw_arch_facts *facts,
                             const float *values)
{
    if (facts->class_count != 1)
        return SW_FAIL(SW_ERR_ARGUMENT, "values need a head with one output");
    staged->has_values = true;
    for (int32_t place = 0; place < place_count_of(staged, facts); place++)
        want(staged, facts, place, (sw_target){.value = values[place]});
    return SW_OK;
}

sw_status sw_stage_labelled(sw_staged_batch *staged, const sw_arch_facts *facts,
                            const sw_batch *batch)
{
    SW_TRY(stage(staged, facts, batch, 0));
    if (batch->values) return want_values(staged, facts, batch->values);
    for (int32_t place = 0; batch->labels && place < place_count_of(staged, facts); place++) {
        int32_t label = batch->labels[place];
        if (label == SW_NO_LABEL) continue;
        if (label < 0 || label >= facts->class_count)
            return SW_FAIL(SW_ERR_ARGUMENT,
                           "label %" PRId32 " is neither %d nor one of the model's %" PRId64
                           " classes",
                           label, SW_NO_LABEL, facts->class_count);
        want(staged, facts, place, (sw_target){label});
    }
    return SW_OK;
}

sw_status sw_stage_places(sw_staged_batch *staged, const sw_arch_facts *facts,
                          const sw_batch *batch, const int32_t *places, int64_t place_count)
{
    SW_TRY(stage(staged, facts, batch, place_count));
    int64_t limit = place_count_of(staged, facts);
    for (int64_t i = 0; i < place_count; i++) {
        if (places[i] < 0 || places[i] >= limit)
            return SW_FAIL(SW_ERR_ARGUMENT, "place %" PRId32 " is not among the batch's %" PRId64,
                           places[i], limit);
        want(staged, facts, places[i], (sw_target){SW_NO_LABEL});
    }
    return SW_OK;
}

void sw_staged_batch_follow(sw_staged_batch *staged, int64_t count)
{
    for (int64_t row = 0; row < staged->row_count; row++) staged->positions[row] += (int32_t)count;
}

#define UPLOAD(tape, array, count) sw_tape_upload(tape, array, (count) * (int64_t)sizeof *(array))

sw_inputs sw_staged_batch_upload(const sw_staged_batch *staged, const sw_arch_facts *facts,
                                 sw_tape *tape)
{
    int64_t row_count = staged->row_count;
    sw_inputs inputs = {.row_count = row_count,
                        .samples.count = staged->sample_count,
                        .samples.max_length = staged->max_length,
                        .places.count = staged->wanted_count};
    inputs.origins = UPLOAD(tape, staged->origins, row_count);
    inputs.places.indices = UPLOAD(tape, staged->wanted_rows, staged->wanted_count);
    inputs.places.origins = UPLOAD(tape, staged->wanted_origins, staged->wanted_count);
    inputs.wanted = inputs.places;
    if (facts->pooling == SW_POOL_MEAN)
        inputs.wanted =
            (sw_rows){row_count, UPLOAD(tape, staged->all_rows, row_count), inputs.origins};
    if (facts->feature_count > 0) {
        inputs.features = sw_op_input(tape, staged->features, row_count, facts->feature_count);
        return inputs;
    }
    inputs.samples.offsets = UPLOAD(tape, staged->offsets, staged->sample_count + 1);
    inputs.token_ids = UPLOAD(tape, staged->token_ids, row_count);
    if (staged->has_types) inputs.token_types = UPLOAD(tape, staged->token_types, row_count);
    inputs.positions = UPLOAD(tape, staged->positions, row_count);
    return inputs;
}

void sw_staged_batch_free(sw_staged_batch *staged)
{
    sw_free(staged->memory);
    *staged = (sw_staged_batch){0};
}
