/* Reference kernels that copy, add and multiply. */
#include "nn/parts.h"
#include "nn/reference/reference.h"

static sw_status copy(void *state, const sw_copy_args *args)
{
    (void)state;
    double scale = args->scale != 0 ? args->scale : 1;
    for (int64_t row = 0; row < args->out.rows; row++)
        for (int64_t col = 0; col < args->out.cols; col++)
            sw_put(args->out, row, col,
                   scale * sw_get(args->in, row, col) + sw_get(args->bias, 0, col),
                   args->accumulate);
    return SW_OK;
}

static double operand_at(sw_matrix matrix, bool transpose, int64_t i, int64_t j)
{
    return transpose ? sw_get(matrix, j, i) : sw_get(matrix, i, j);
}

static sw_status matmul(void *state, const sw_matmul_args *args)
{
    (void)state;
    int64_t depth = args->transpose_a ? args->a.rows : args->a.cols;
    for (int64_t row = 0; row < args->out.rows; row++)
        for (int64_t col = 0; col < args->out.cols; col++) {
            double sum = sw_get(args->bias, 0, col);
            for (int64_t k = 0; k < depth; k++)
                sum += operand_at(args->a, args->transpose_a, row, k) *
                       operand_at(args->b, args->transpose_b, k, col);
            sw_put(args->out, row, col, sum, args->accumulate);
        }
    return SW_OK;
}

static sw_status fused_matmul(void *state, const sw_fused_matmul_args *args)
{
    sw_backend reference = sw_backend_reference();
    return sw_fused_matmul_in_parts(&reference.kernels, state, args);
}

static sw_status column_sum(void *state, const sw_column_sum_args *args)
{
    (void)state;
    for (int64_t col = 0; col < args->in.cols; col++) {
        double sum = 0;
        for (int64_t row = 0; row < args->in.rows; row++) {
            double centred = sw_get(args->norm_input, row, col) - sw_get(args->stats, row, 0);
            double weight = args->stats.data ? centred * sw_get(args->stats, row, 1) : 1;
            sum += sw_get(args->in, row, col) * weight;
        }
        sw_put(args->out, 0, col, sum, args->accumulate);
    }
    return SW_OK;
}

static sw_status gather(void *state, const sw_lookup_args *args)
{
    (void)state;
    for (int64_t row = 0; row < args->rows.rows; row++)
        for (int64_t col = 0; col < args->rows.cols; col++)
            sw_put(args->rows, row, col, sw_get(args->table, args->ids ? args->ids[row] : 0, col),
                   args->accumulate);
    return SW_OK;
}

static sw_status scatter_add(void *state, const sw_lookup_args *args)
{
    (void)state;
    for (int64_t row = 0; row < args->rows.rows; row++) {
        int64_t id = args->ids ? args->ids[row] : 0;
        for (int64_t col = 0; id != args->skipped_id && col < args->rows.cols; col++)
            sw_put(args->table, id, col, sw_get(args->rows, row, col), true);
    }
    return SW_OK;
}

static sw_status mean_rows(void *state, const sw_mean_rows_args *args)
{
    (void)state;
    for (int64_t sample = 0; sample < args->means.rows; sample++) {
        int64_t first = args->offsets[sample], end = args->offsets[sample + 1];
        double count = (double)(end - first);
        for (int64_t col = 0; col < args->means.cols; col++) {
            double sum = 0;
            for (int64_t row = first; row < end; row++)
                if (args->backward)
                    sw_put(args->rows, row, col, sw_get(args->means, sample, col) / count,
                           args->accumulate);
                else
                    sum += sw_get(args->rows, row, col);
            if (!args->backward) sw_set(args->means, sample, col, sum / count);
        }
    }
    return SW_OK;
}

void sw_reference_add_linear(sw_kernels *kernels)
{
    kernels->copy = copy;
    kernels->matmul = matmul;
    kernels->fused_matmul = fused_matmul;
    kernels->column_sum = column_sum;
    kernels->gather = gather;
    kernels->scatter_add = scatter_add;
    kernels->mean_rows = mean_rows;
}
