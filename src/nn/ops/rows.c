/* Ops that fetch rows: from the host, from embedding tables, and from another tensor. */
#include "nn/ops.h"
#include "nn/record.h"

sw_tensor sw_op_input(sw_tape *tape, const float *host, int64_t rows, int64_t cols)
{
    sw_tensor x = sw_tensor_make(tape, sw_tape_program(tape)->dtype, rows, cols);
    sw_tensor staged = sw_tensor_make(tape, SW_F32, rows, cols);
    SW_LAUNCH(tape, upload, staged.matrix.data, host, rows * cols * (int64_t)sizeof *host);
    sw_copy_args args = {.in = staged.matrix, .out = x.matrix};
    SW_LAUNCH(tape, copy, &args);
    sw_tensor_drop(tape, staged);
    x.constant = true;
    return x;
}

static void scatter(sw_tape *tape, const sw_lookup_args *args)
{
    if (!args->table.data) return;
    if (!args->accumulate) SW_LAUNCH(tape, zero, &args->table);
    SW_LAUNCH(tape, scatter_add, args);
}

static void scale(sw_tape *tape, sw_tensor x, float factor)
{
    if (factor != 0) SW_LAUNCH(tape, copy, &(sw_copy_args){x.matrix, x.matrix, .scale = factor});
}

static void embed_backward(sw_tape *tape, const void *saved, sw_tensor d_y)
{
    const sw_embedding *embedding = saved;
    scale(tape, d_y, embedding->factor);
    for (int i = 0; i < embedding->lookup_count; i++) {
        const sw_lookup *lookup = &embedding->lookups[i];
        sw_lookup_args args = {
            .rows = d_y.matrix, .ids = lookup->ids, .skipped_id = lookup->pad_id};
        args.table = sw_tape_weight_gradient(tape, lookup->table, &args.accumulate);
        scatter(tape, &args);
    }
}

sw_tensor sw_op_embed(sw_tape *tape, const sw_embedding *embedding)
{
    sw_tensor y = sw_tensor_make(tape, sw_tape_program(tape)->dtype, embedding->row_count,
                                 embedding->lookups[0].table.cols);
    y.origins = embedding->origins;
    y.constant = true;
    for (int i = 0; i < embedding->lookup_count; i++) {
        sw_lookup_args args = {.table = sw_tape_weights(tape, embedding->lookups[i].table),
                               .rows = y.matrix,
                               .ids = embedding->lookups[i].ids,
                               .accumulate = i > 0};
        SW_LAUNCH(tape, gather, &args);
        y.constant &= !sw_tape_trains(tape, embedding->lookups[i].table);
    }
    scale(tape, y, embedding->factor);
    sw_tape_record(tape, &(sw_node){embed_backward, embedding, sizeof *embedding, y, {0}});
    return y;
}

typedef struct select_state {
    sw_tensor x;
    const int32_t *indices;
} select_state;

static void select_backward(sw_tape *tape, const void *saved, sw_tensor d_y)
{
    const select_state *state = saved;
    sw_lookup_args args = {.rows = d_y.matrix, .ids = state->indices, .skipped_id = -1};
    args.table = sw_tape_gradient(tape, state->x, &args.accumulate).matrix;
    scatter(tape, &args);
}

sw_tensor sw_op_select_rows(sw_tape *tape, sw_tensor x, sw_rows rows)
{
    sw_tensor y = sw_tensor_make(tape, x.matrix.dtype, rows.count, x.matrix.cols);
    y.origins = rows.origins;
    y.constant = x.constant;
    sw_lookup_args args = {.table = x.matrix, .rows = y.matrix, .ids = rows.indices};
    SW_LAUNCH(tape, gather, &args);
    select_state state = {x, rows.indices};
    sw_tape_record(tape, &(sw_node){select_backward, &state, sizeof state, y, {0}});
    return y;
}

typedef struct mean_state {
    sw_tensor x;
    const int32_t *offsets;
} mean_state;

static void mean_backward(sw_tape *tape, const void *saved, sw_tensor d_y)
{
    const mean_state *state = saved;
    sw_mean_rows_args args = {.means = d_y.matrix, .offsets = state->offsets, .backward = true};
    args.rows = sw_tape_gradient(tape, state->x, &args.accumulate).matrix;
    SW_LAUNCH(tape, mean_rows, &args);
}

sw_tensor sw_op_mean_rows(sw_tape *tape, sw_tensor x, sw_samples samples, const sw_origin *origins)
{
    sw_tensor y = sw_tensor_make(tape, x.matrix.dtype, samples.count, x.matrix.cols);
    y.origins = origins;
    y.constant = x.constant;
    sw_mean_rows_args args = {.rows = x.matrix, .means = y.matrix, .offsets = samples.offsets};
    SW_LAUNCH(tape, mean_rows, &args);
    mean_state state = {x, samples.offsets};
    sw_tape_record(tape, &(sw_node){mean_backward, &state, sizeof state, y, {0}});
    return y;
}
