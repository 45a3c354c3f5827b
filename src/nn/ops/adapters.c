/* Products with an A are thin, so their time goes into reading the other operand. Adapters that see
 * the same input therefore share them, through a copy of their A's, which also takes the scale. */
#include "nn/ops/adapters.h"

#include "nn/record.h"

/* Neighbouring layers whose adapters see the same input. Start from a zeroed one. */
typedef struct group {
    int first, end;
    int64_t col, rank; /* its columns of the low-rank tensor */
    int64_t inputs;
    sw_dropout dropout;
} group;

static bool next_group(const sw_tape *tape, sw_layers layers, const sw_origin *origins, group *at)
{
    *at = (group){.first = at->end, .end = at->end, .col = at->col + at->rank};
    for (; at->end < layers.count && !at->dropout.threshold; at->end++) {
        sw_low_rank adapter = layers.each[at->end].adapter;
        if (!adapter.a.rows) continue;
        sw_dropout dropout = sw_tape_dropout_before(tape, adapter.a, adapter.dropout, origins);
        if (dropout.threshold && at->rank) break;
        at->rank += adapter.a.rows;
        at->inputs = adapter.a.cols;
        at->dropout = dropout;
    }
    return at->rank > 0;
}

/* The group's A's, scaled and one below the other. */
static sw_tensor stack(sw_tape *tape, sw_layers layers, const group *at)
{
    sw_tensor all = sw_tensor_make(tape, sw_tape_program(tape)->dtype, at->rank, at->inputs);
    int64_t row = 0;
    for (int i = at->first; i < at->end; row += layers.each[i++].adapter.a.rows) {
        sw_low_rank adapter = layers.each[i].adapter;
        sw_copy_args args = {.in = sw_tape_weights(tape, adapter.a),
                             .out = sw_matrix_rows(all.matrix, row, adapter.a.rows),
                             .scale = adapter.scale};
        if (adapter.a.rows) SW_LAUNCH(tape, copy, &args);
    }
    return all;
}

/* What the group sees of `x`. It is a tensor to drop only if it differs. */
static sw_tensor input_of(sw_tape *tape, const group *at, sw_matrix x)
{
    sw_tensor seen = {.matrix = x};
    if (!at->dropout.threshold) return seen;
    seen = sw_tensor_like(tape, seen, x.cols);
    sw_dropout_args args = {.in = x, .out = seen.matrix, .dropout = at->dropout};
    SW_LAUNCH(tape, dropout, &args);
    return seen;
}

sw_tensor sw_adapters_forward(sw_tape *tape, sw_layers layers, sw_tensor x, sw_matrix y)
{
    int64_t rank = 0;
    for (int i = 0; i < layers.count; i++) rank += layers.each[i].adapter.a.rows;
    if (rank == 0) return (sw_tensor){0};
    sw_tensor low = sw_tensor_like(tape, x, rank);
    for (group at = {0}; next_group(tape, layers, x.origins, &at);) {
        sw_tensor all = stack(tape, layers, &at), seen = input_of(tape, &at, x.matrix);
        sw_matmul_args down = {seen.matrix, all.matrix, .transpose_b = true,
                               .out = sw_matrix_cols(low.matrix, at.col, at.rank)};
        SW_LAUNCH(tape, matmul, &down);
        sw_tensor_drop(tape, seen);
        sw_tensor_drop(tape, all);
    }
    int64_t low_col = 0, y_col = 0;
    for (const sw_linear *layer = layers.each; layer < layers.each + layers.count; layer++) {
        sw_weight b = layer->adapter.b;
        sw_matmul_args up = {sw_matrix_cols(low.matrix, low_col, b.cols), sw_tape_weights(tape, b),
                             .transpose_b = true, .out = sw_matrix_cols(y, y_col, b.rows),
                             .accumulate = true};
        if (b.rows) SW_LAUNCH(tape, matmul, &up);
        low_col += b.cols;
        y_col += sw_linear_outputs(*layer);
    }
    return low;
}

sw_tensor sw_adapters_backward(sw_tape *tape, sw_layers layers, sw_tensor low, sw_matrix d_y)
{
    if (!low.id) return low;
    sw_tensor d_low = sw_tensor_like(tape, low, low.matrix.cols);
    int64_t low_col = 0, y_col = 0;
    for (const sw_linear *layer = layers.each; layer < layers.each + layers.count; layer++) {
        sw_weight b = layer->adapter.b;
        sw_matrix part = sw_matrix_cols(d_y, y_col, b.rows);
        sw_matmul_args to_low = {part, sw_tape_weights(tape, b),
                                 .out = sw_matrix_cols(d_low.matrix, low_col, b.cols)};
        if (b.rows) SW_LAUNCH(tape, matmul, &to_low);
        sw_matmul_args to_b = {part, sw_matrix_cols(low.matrix, low_col, b.cols),
                               .transpose_a = true};
        to_b.out = sw_tape_weight_gradient(tape, b, &to_b.accumulate);
        if (to_b.out.data) SW_LAUNCH(tape, matmul, &to_b);
        low_col += b.cols;
        y_col += sw_linear_outputs(*layer);
    }
    return d_low;
}

void sw_adapters_input_gradient(sw_tape *tape, sw_layers layers, sw_tensor d_low, sw_matrix d_x)
{
    for (group at = {0}; next_group(tape, layers, d_low.origins, &at);) {
        bool drops = at.dropout.threshold != 0;
        sw_tensor all = stack(tape, layers, &at), d_seen = {.matrix = d_x};
        if (drops) d_seen = sw_tensor_like(tape, d_seen, d_x.cols);
        sw_matmul_args product = {sw_matrix_cols(d_low.matrix, at.col, at.rank), all.matrix,
                                  .out = d_seen.matrix, .accumulate = !drops};
        SW_LAUNCH(tape, matmul, &product);
        sw_dropout_args added = {d_seen.matrix, d_x, at.dropout, .residual = d_x};
        if (drops) SW_LAUNCH(tape, dropout, &added);
        sw_tensor_drop(tape, d_seen);
        sw_tensor_drop(tape, all);
    }
}

static bool trains_an_a(const sw_tape *tape, sw_layers layers, const group *at)
{
    for (int i = at->first; i < at->end; i++)
        if (sw_tape_trains(tape, layers.each[i].adapter.a)) return true;
    return false;
}

void sw_adapters_weight_gradients(sw_tape *tape, sw_layers layers, sw_matrix x, sw_tensor d_low)
{
    for (group at = {0}; next_group(tape, layers, d_low.origins, &at);) {
        if (!trains_an_a(tape, layers, &at)) continue;
        sw_tensor d_all = sw_tensor_make(tape, SW_F32, at.rank, at.inputs);
        sw_tensor seen = input_of(tape, &at, x);
        sw_matmul_args product = {sw_matrix_cols(d_low.matrix, at.col, at.rank), seen.matrix,
                                  .transpose_a = true, .out = d_all.matrix};
        SW_LAUNCH(tape, matmul, &product);
        int64_t row = 0;
        for (int i = at.first; i < at.end; row += layers.each[i++].adapter.a.rows) {
            sw_low_rank adapter = layers.each[i].adapter;
            sw_copy_args args = {.in = sw_matrix_rows(d_all.matrix, row, adapter.a.rows),
                                 .scale = adapter.scale};
            args.out = sw_tape_weight_gradient(tape, adapter.a, &args.accumulate);
            if (args.out.data) SW_LAUNCH(tape, copy, &args);
        }
        sw_tensor_drop(tape, seen);
        sw_tensor_drop(tape, d_all);
    }
}
