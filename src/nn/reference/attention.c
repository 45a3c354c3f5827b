/* Reference attention, one pair of a query and a key at a time. */
#include <math.h>

#include "nn/reference/reference.h"

/* One head of one sample, with each matrix cut down to it. */
typedef struct head_view {
    const sw_attention_args *args;
    int64_t head, first_row, width, group_size;
    sw_matrix q, k, v, out;
} head_view;

static sw_matrix query_side(const head_view *view, sw_matrix matrix)
{
    return sw_matrix_block(matrix, view->first_row, view->head * view->width, view->q.rows,
                           view->width);
}

static sw_matrix key_side(const head_view *view, sw_matrix matrix)
{
    return sw_matrix_block(matrix, view->first_row, view->head / view->group_size * view->width,
                           view->q.rows + view->args->past_count, view->width);
}

static head_view view_of(const sw_attention_args *args, int64_t sample, int64_t head)
{
    head_view view = {.args = args,
                      .head = head,
                      .first_row = args->offsets[sample],
                      .width = args->q.cols / args->head_count,
                      .group_size = args->q.cols / args->k.cols,
                      .q.rows = args->offsets[sample + 1] - args->offsets[sample]};
    view.q = query_side(&view, args->q);
    view.out = query_side(&view, args->out);
    view.k = key_side(&view, args->k);
    view.v = key_side(&view, args->v);
    return view;
}

static double dot(sw_matrix a, int64_t a_row, sw_matrix b, int64_t b_row)
{
    double sum = 0;
    for (int64_t col = 0; col < a.cols; col++) sum += sw_get(a, a_row, col) * sw_get(b, b_row, col);
    return sum;
}

static void add_scaled(double *sum, double factor, sw_matrix from, int64_t row)
{
    for (int64_t col = 0; col < from.cols; col++) sum[col] += factor * sw_get(from, row, col);
}

static void store(sw_matrix to, int64_t row, const double *values)
{
    for (int64_t col = 0; col < to.cols; col++) sw_set(to, row, col, values[col]);
}

static bool sees(const head_view *view, int64_t query, int64_t key)
{
    int64_t behind = query + view->args->past_count - key, window = view->args->window;
    return (!view->args->causal || behind >= 0) &&
           (!window || (behind < window && -behind < window));
}

static double score(const head_view *view, int64_t query, int64_t key)
{
    return dot(view->q, query, view->k, key) * view->args->scale;
}

static sw_dropout_line line_of(const head_view *view, int64_t query)
{
    return sw_dropout_line_at(&view->args->dropout, view->first_row + query, view->head,
                              view->args->head_count);
}

static void attend(const head_view *view, int64_t query)
{
    double largest = -INFINITY, sum = 0, out[SW_MAX_HEAD_WIDTH] = {0};
    for (int64_t key = 0; key < view->k.rows; key++)
        if (sees(view, query, key)) largest = fmax(largest, score(view, query, key));
    for (int64_t key = 0; key < view->k.rows; key++)
        if (sees(view, query, key)) sum += exp(score(view, query, key) - largest);
    double log_sum = largest + log(sum);
    sw_dropout_line line = line_of(view, query);
    for (int64_t key = 0; key < view->k.rows; key++) {
        if (!sees(view, query, key)) continue;
        double weight = exp(score(view, query, key) - log_sum);
        add_scaled(out, weight * sw_dropout_factor(&line, key), view->v, key);
    }
    store(view->out, query, out);
    sw_set(view->args->log_sums, view->first_row + query, view->head, log_sum);
}

static sw_status attention(void *state, const sw_attention_args *args)
{
    (void)state;
    for (int64_t sample = 0; sample < args->sample_count; sample++)
        for (int64_t head = 0; head < args->head_count; head++) {
            head_view view = view_of(args, sample, head);
            for (int64_t query = 0; query < view.q.rows; query++) attend(&view, query);
        }
    return SW_OK;
}

typedef struct pair_terms {
    double kept_weight;
    double d_product; /* the gradient of query . key */
} pair_terms;

static pair_terms pair_at(const head_view *view, sw_matrix d_out, int64_t query, int64_t key)
{
    sw_dropout_line line = line_of(view, query);
    double factor = sw_dropout_factor(&line, key);
    double log_sum = sw_get(view->args->log_sums, view->first_row + query, view->head);
    double weight = exp(score(view, query, key) - log_sum);
    double d_weight = dot(d_out, query, view->v, key) * factor;
    double d_score = weight * (d_weight - dot(d_out, query, view->out, query));
    return (pair_terms){weight * factor, d_score * view->args->scale};
}

/* One token's gradients, for the heads from `head` on that share a key and a value. */
static void differentiate(const sw_attention_backward_args *args, int64_t sample, int64_t head,
                          int64_t token)
{
    head_view first = view_of(&args->forward, sample, head);
    double d_k[SW_MAX_HEAD_WIDTH] = {0}, d_v[SW_MAX_HEAD_WIDTH] = {0};
    for (int64_t i = 0; i < first.group_size; i++) {
        head_view view = view_of(&args->forward, sample, head + i);
        sw_matrix d_out = query_side(&view, args->d_out);
        double d_q[SW_MAX_HEAD_WIDTH] = {0};
        for (int64_t other = 0; other < view.q.rows; other++) {
            if (sees(&view, token, other))
                add_scaled(d_q, pair_at(&view, d_out, token, other).d_product, view.k, other);
            if (!sees(&view, other, token)) continue;
            pair_terms as_key = pair_at(&view, d_out, other, token);
            add_scaled(d_k, as_key.d_product, view.q, other);
            add_scaled(d_v, as_key.kept_weight, d_out, other);
        }
        store(query_side(&view, args->d_q), token, d_q);
    }
    store(key_side(&first, args->d_k), token, d_k);
    store(key_side(&first, args->d_v), token, d_v);
}

static sw_status attention_backward(void *state, const sw_attention_backward_args *args)
{
    (void)state;
    const sw_attention_args *forward = &args->forward;
    for (int64_t sample = 0; sample < forward->sample_count; sample++) {
        head_view view = view_of(forward, sample, 0);
        for (int64_t head = 0; head < forward->head_count; head += view.group_size)
            for (int64_t token = 0; token < view.q.rows; token++)
                differentiate(args, sample, head, token);
    }
    return SW_OK;
}

void sw_reference_add_attention(sw_kernels *kernels)
{
    kernels->attention = attention;
    kernels->attention_backward = attention_backward;
}
