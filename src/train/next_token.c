#include "train/next_token.h"

#include <math.h>
#include <stdlib.h>

#include "base/maths.h"
#include "base/memory.h"
#include "base/random.h"

typedef struct choice {
    float logit;
    int32_t id;
    double weight;
} choice;

static int likeliest_first(const void *left, const void *right)
{
    const choice *a = left, *b = right;
    if (a->logit != b->logit) return a->logit > b->logit ? -1 : 1;
    return a->id < b->id ? -1 : 1;
}

static double total_weight(const choice *choices, int64_t count)
{
    double total = 0;
    for (int64_t i = 0; i < count; i++) total += choices[i].weight;
    return total;
}

/* Moves those that stay to the front, and counts them. */
static int64_t filter(const sw_drawing *drawing, choice *choices, int64_t count)
{
    bool has_top_k = drawing->top_k > 0 && drawing->top_k < count;
    bool has_top_p = drawing->top_p > 0 && drawing->top_p < 1;
    if (!has_top_k && !has_top_p) return count;
    qsort(choices, (size_t)count, sizeof *choices, likeliest_first);
    while (has_top_k && choices[count - 1].logit < choices[drawing->top_k - 1].logit) count--;
    if (!has_top_p) return count;

    double wanted = drawing->top_p * total_weight(choices, count), sum = choices[0].weight;
    int64_t kept = 1;
    while (kept < count && sum < wanted) sum += choices[kept++].weight;
    return kept;
}

static int32_t draw(const sw_drawing *drawing, int64_t place, const choice *choices, int64_t count)
{
    sw_random random = sw_random_make(drawing->seed, SW_RANDOM_NEXT_TOKEN, 0, (uint64_t)place, 0);
    double target = sw_random_u32(random, 0) * 0x1p-32 * total_weight(choices, count);
    int64_t i = 0;
    for (double sum = choices[0].weight; i + 1 < count && sum <= target;)
        sum += choices[++i].weight;
    return choices[i].id;
}

sw_status sw_next_token_draw(const sw_drawing *drawing, int64_t place, const float *logits,
                             int64_t count, int32_t *id)
{
    choice *choices = sw_calloc((size_t)count, sizeof *choices);
    if (!choices) return SW_ERR_MEMORY;
    double largest = -INFINITY;
    for (int32_t i = 0; i < count; i++)
        if (logits[i] > largest) largest = logits[i];
    for (int32_t i = 0; i < count; i++)
        choices[i] = (choice){logits[i], i, sw_exp((logits[i] - largest) / drawing->temperature)};
    bool is_finite = isfinite(total_weight(choices, count));
    if (is_finite) *id = draw(drawing, place, choices, filter(drawing, choices, count));
    sw_free(choices);
    return is_finite ? SW_OK : SW_FAIL(SW_ERR_NUMERIC, "the model's output is not finite");
}
