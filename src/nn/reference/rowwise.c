/* Reference kernels that work on each row by itself. */
#include <math.h>

#include "nn/reference/reference.h"

static sw_status activation(void *state, const sw_activation_args *args)
{
    (void)state;
    for (int64_t row = 0; row < args->in.rows; row++)
        for (int64_t col = 0; col < args->in.cols; col++) {
            double x = sw_get(args->in, row, col);
            double value = x < 0 ? 0 : x, slope = x > 0;
            if (args->function == SW_GELU) {
                double cdf = erfc(-x * M_SQRT1_2) / 2;
                value = x * cdf;
                slope = cdf + x * exp(-x * x / 2) / sqrt(2 * M_PI);
            }
            sw_set(args->out, row, col, value);
            sw_set(args->gradient, row, col, sw_get(args->gradient, row, col) * slope);
        }
    return SW_OK;
}

static sw_status dropout(void *state, const sw_dropout_args *args)
{
    (void)state;
    for (int64_t row = 0; row < args->in.rows; row++) {
        sw_dropout_line line = sw_dropout_line_at(&args->dropout, row, 0, 1);
        for (int64_t col = 0; col < args->in.cols; col++)
            sw_set(args->out, row, col, sw_get(args->in, row, col) * sw_dropout_factor(&line, col));
    }
    return SW_OK;
}

static sw_status norm(void *state, const sw_norm_args *args)
{
    (void)state;
    int64_t width = args->in.cols;
    for (int64_t row = 0; row < args->in.rows; row++) {
        sw_dropout_line line = sw_dropout_line_at(&args->dropout, row, 0, 1);
        double mean = 0, variance = 0;
        for (int64_t col = 0; col < width; col++) {
            double kept = sw_get(args->in, row, col) * sw_dropout_factor(&line, col);
            sw_set(args->sum, row, col, kept + sw_get(args->residual, row, col));
            mean += sw_get(args->sum, row, col) / (double)width;
        }
        for (int64_t col = 0; col < width; col++)
            variance += pow(sw_get(args->sum, row, col) - mean, 2) / (double)width;
        double scale = 1 / sqrt(variance + args->epsilon);
        sw_set(args->stats, row, 0, mean);
        sw_set(args->stats, row, 1, scale);
        for (int64_t col = 0; col < width; col++) {
            double unit = (sw_get(args->sum, row, col) - mean) * scale;
            sw_set(args->out, row, col,
                   unit * sw_get(args->weight, 0, col) + sw_get(args->bias, 0, col));
        }
    }
    return SW_OK;
}

static sw_status norm_backward(void *state, const sw_norm_backward_args *args)
{
    (void)state;
    int64_t width = args->sum.cols;
    for (int64_t row = 0; row < args->sum.rows; row++) {
        sw_dropout_line line = sw_dropout_line_at(&args->dropout, row, 0, 1);
        double mean = sw_get(args->stats, row, 0), scale = sw_get(args->stats, row, 1);
        double shift = 0, tilt = 0;
        for (int64_t col = 0; col < width; col++) {
            double d_unit = sw_get(args->d_out, row, col) * sw_get(args->weight, 0, col);
            shift += d_unit / (double)width;
            tilt += d_unit * (sw_get(args->sum, row, col) - mean) * scale / (double)width;
        }
        for (int64_t col = 0; col < width; col++) {
            double unit = (sw_get(args->sum, row, col) - mean) * scale;
            double d_unit = sw_get(args->d_out, row, col) * sw_get(args->weight, 0, col);
            double d_sum = (d_unit - shift - unit * tilt) * scale;
            sw_set(args->d_residual, row, col, d_sum);
            sw_set(args->d_in, row, col, d_sum * sw_dropout_factor(&line, col));
        }
    }
    return SW_OK;
}

static sw_status cross_entropy(void *state, const sw_cross_entropy_args *args)
{
    (void)state;
    sw_matrix logits = args->logits;
    for (int64_t row = 0; row < logits.rows; row++) {
        int64_t best = 0, label = args->labels[row];
        for (int64_t col = 1; col < logits.cols; col++)
            if (sw_get(logits, row, col) > sw_get(logits, row, best)) best = col;
        double largest = sw_get(logits, row, best), sum = 0;
        for (int64_t col = 0; col < logits.cols; col++)
            sum += exp(sw_get(logits, row, col) - largest);
        sw_set(args->scores, row, 0, log(sum) + largest - sw_get(logits, row, label));
        sw_set(args->scores, row, 1, best == label);
        for (int64_t col = 0; col < logits.cols; col++) {
            double probability = exp(sw_get(logits, row, col) - largest) / sum;
            sw_set(args->d_logits, row, col, args->factor * (probability - (col == label)));
        }
    }
    return SW_OK;
}

void sw_reference_add_rowwise(sw_kernels *kernels)
{
    kernels->activation = activation;
    kernels->dropout = dropout;
    kernels->norm = norm;
    kernels->norm_backward = norm_backward;
    kernels->cross_entropy = cross_entropy;
}
