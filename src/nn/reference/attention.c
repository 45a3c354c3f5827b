/* Reference attention, one pair of a query and a key at a time. */
#include <math.h>

#include "nn/reference/reference.h"

/* One head of one sample. */
typedef struct head_span {
    int64_t head, first_row, end_row, first_col, width;
} head_span;

static head_span span_at(const sw_attention_args *args, int64_t index)
{
    int64_t sample = index / args->head_count, head = index % args->head_count;
    int64_t width = args->q.cols / args->head_count;
    return (head_span){head, args->offsets[sample], args->offsets[sample + 1], head * width, width};
}

static double dot(const head_span *span, sw_matrix a, int64_t a_row, sw_matrix b, int64_t b_row)
{
    double sum = 0;
    for (int64_t col = span->first_col; col < span->first_col + span->width; col++)
        sum += sw_get(a, a_row, col) * sw_get(b, b_row, col);
    return sum;
}

static void add_scaled(const head_span *span, double *sum, double factor, sw_matrix from,
                       int64_t row)
{
    for (int64_t i = 0; i < span->width; i++)
        sum[i] += factor * sw_get(from, row, span->first_col + i);
}

static void store(const head_span *span, sw_matrix to, int64_t row, const double *values)
{
    for (int64_t i = 0; i < span->width; i++) sw_set(to, row, span->first_col + i, values[i]);
}

static double score(const sw_attention_args *args, const head_span *span, int64_t query,
                    int64_t key)
{
    return dot(span, args->q, query, args->k, key) / sqrt((double)span->width);
}

static void attend(const sw_attention_args *args, const head_span *span, int64_t query)
{
    double largest = -INFINITY, sum = 0, out[SW_MAX_HEAD_WIDTH] = {0};
    for (int64_t key = span->first_row; key < span->end_row; key++)
        largest = fmax(largest, score(args, span, query, key));
    for (int64_t key = span->first_row; key < span->end_row; key++)
        sum += exp(score(args, span, query, key) - largest);
    double log_sum = largest + log(sum);
    sw_dropout_line line = sw_dropout_line_at(&args->dropout, query, span->head, args->head_count);
    for (int64_t key = span->first_row; key < span->end_row; key++) {
        double weight = exp(score(args, span, query, key) - log_sum);
        add_scaled(span, out, weight * sw_dropout_factor(&line, key - span->first_row), args->v,
                   key);
    }
    store(span, args->out, query, out);
    sw_set(args->log_sums, query, span->head, log_sum);
}

static sw_status attention(void *state, const sw_attention_args *args)
{
    (void)state;
    for (int64_t index = 0; index < args->sample_count * args->head_count; index++) {
        head_span span = span_at(args, index);
        for (int64_t query = span.first_row; query < span.end_row; query++)
            attend(args, &span, query);
    }
    return SW_OK;
}

typedef struct pair_terms {
    double kept_weight;
    double d_product; /* the gradient of query . key */
} pair_terms;

static pair_terms pair_at(const sw_attention_backward_args *args, const head_span *span,
                          int64_t query, int64_t key)
{
    const sw_attention_args *forward = &args->forward;
    sw_dropout_line line =
        sw_dropout_line_at(&forward->dropout, query, span->head, forward->head_count);
    double factor = sw_dropout_factor(&line, key - span->first_row);
    double weight =
        exp(score(forward, span, query, key) - sw_get(forward->log_sums, query, span->head));
    double d_weight = dot(span, args->d_out, query, forward->v, key) * factor;
    double d_score = weight * (d_weight - dot(span, args->d_out, query, forward->out, query));
    return (pair_terms){weight * factor, d_score / sqrt((double)span->width)};
}

static void differentiate_row(const sw_attention_backward_args *args, const head_span *span,
                              int64_t row)
{
    double d_q[SW_MAX_HEAD_WIDTH] = {0}, d_k[SW_MAX_HEAD_WIDTH] = {0};
    double d_v[SW_MAX_HEAD_WIDTH] = {0};
    for (int64_t other = span->first_row; other < span->end_row; other++) {
        pair_terms as_query = pair_at(args, span, row, other);
        pair_terms as_key = pair_at(args, span, other, row);
        add_scaled(span, d_q, as_query.d_product, args->forward.k, other);
        add_scaled(span, d_k, as_key.d_product, args->forward.q, other);
        add_scaled(span, d_v, as_key.kept_weight, args->d_out, other);
    }
    store(span, args->d_q, row, d_q);
    store(span, args->d_k, row, d_k);
    store(span, args->d_v, row, d_v);
}

static sw_status attention_backward(void *state, const sw_attention_backward_args *args)
{
    (void)state;
    const sw_attention_args *forward = &args->forward;
    for (int64_t index = 0; index < forward->sample_count * forward->head_count; index++) {
        head_span span = span_at(forward, index);
        for (int64_t row = span.first_row; row < span.end_row; row++)
            differentiate_row(args, &span, row);
    }
    return SW_OK;
}

void sw_reference_add_attention(sw_kernels *kernels)
{
    kernels->attention = attention;
    kernels->attention_backward = attention_backward;
}
