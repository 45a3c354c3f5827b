#include "train/predict.h"

#include <inttypes.h>
#include <math.h>

#include "base/numbers.h"

#define CONTINUATION "##"

static sw_status find_masks(const sw_source *source, const char *text, sw_ids *ids, sw_ids *rows)
{
    const sw_tokenizer *tokenizer = source->tokenizer;
    int32_t mask_id = tokenizer ? sw_tokenizer_get_info(tokenizer)->mask_id : SW_NO_TOKEN;
    if (mask_id == SW_NO_TOKEN)
        return SW_FAIL(SW_ERR_INPUT, "--model has no tokenizer with a mask token");
    SW_TRY(sw_tokenizer_encode(tokenizer, text, strlen(text), true, ids));

    int64_t positions = sw_arch_get_facts(source->arch)->max_positions;
    if ((int64_t)ids->count > positions)
        return SW_FAIL(SW_ERR_INPUT,
                       "the text has %zu tokens, but the model has %" PRId64 " positions",
                       ids->count, positions);
    for (size_t row = 0; row < ids->count; row++)
        if (ids->items[row] == mask_id) SW_TRY(sw_ids_push(rows, (int32_t)row));
    if (rows->count == 0)
        return SW_FAIL(SW_ERR_INPUT, "the text has no %s to fill",
                       sw_tokenizer_token(tokenizer, mask_id));
    return SW_OK;
}

/* Overwrites the logits that it picks. */
static sw_status pick_candidates(const sw_tokenizer *tokenizer, float *logits, int64_t class_count,
                                 sw_candidate *candidates, int64_t candidate_count)
{
    double largest = -INFINITY, sum = 0;
    for (int64_t id = 0; id < class_count; id++) largest = fmax(largest, logits[id]);
    for (int64_t id = 0; id < class_count; id++) sum += exp(logits[id] - largest);
    if (!isfinite(sum)) return SW_FAIL(SW_ERR_NUMERIC, "the model's output is not finite");

    for (int64_t i = 0; i < candidate_count; i++) {
        int32_t best = 0;
        for (int32_t id = 1; id < class_count; id++)
            if (logits[id] > logits[best]) best = id;
        const char *token = sw_tokenizer_token(tokenizer, best);
        candidates[i] = (sw_candidate){token ? token : "", exp(logits[best] - largest) / sum};
        logits[best] = -INFINITY;
    }
    return SW_OK;
}

static sw_status rank_candidates(sw_job *job, const sw_ids *ids, const sw_ids *rows,
                                 int64_t candidate_count, sw_prediction *out)
{
    int64_t class_count = sw_arch_get_facts(job->source.arch)->class_count;
    out->mask_count = (int64_t)rows->count;
    out->candidate_count = sw_min(sw_max(candidate_count, 1), class_count);
    out->candidates = sw_calloc(rows->count * (size_t)out->candidate_count, sizeof(sw_candidate));
    float *logits = sw_calloc(rows->count * (size_t)class_count, sizeof *logits);

    const int32_t offsets[] = {0, (int32_t)ids->count};
    sw_batch batch = {.sample_count = 1, .offsets = offsets, .token_ids = ids->items};
    sw_status status = logits && out->candidates ? SW_OK : SW_ERR_MEMORY;
    if (status == SW_OK)
        status = sw_runner_predict(job->runner, &batch, rows->items, out->mask_count, logits);
    for (int64_t mask = 0; status == SW_OK && mask < out->mask_count; mask++)
        status =
            pick_candidates(job->source.tokenizer, logits + mask * class_count, class_count,
                            out->candidates + mask * out->candidate_count, out->candidate_count);
    sw_free(logits);
    return status;
}

/* Works on the user's text, because decoding the ids would lose its case and spacing. */
static sw_status fill_masks(const sw_tokenizer *tokenizer, const char *text, sw_prediction *out)
{
    const char *mask = sw_tokenizer_token(tokenizer, sw_tokenizer_get_info(tokenizer)->mask_id);
    const char *found;
    for (int64_t i = 0; i < out->mask_count && (found = strstr(text, mask)); i++) {
        const char *token = out->candidates[i * out->candidate_count].token, *end = found;
        if (strncmp(token, CONTINUATION, strlen(CONTINUATION)) == 0) {
            token += strlen(CONTINUATION);
            while (end > text && end[-1] == ' ') end--;
        }
        SW_TRY(sw_buffer_append(&out->text, text, (size_t)(end - text)));
        SW_TRY(sw_buffer_append_text(&out->text, token));
        text = found + strlen(mask);
    }
    return sw_buffer_append_text(&out->text, text);
}

sw_status sw_predict(sw_job *job, const char *text, int64_t candidate_count, sw_prediction *out)
{
    sw_ids ids = {0}, rows = {0};
    *out = (sw_prediction){0};
    sw_status status = find_masks(&job->source, text, &ids, &rows);
    if (status == SW_OK) status = rank_candidates(job, &ids, &rows, candidate_count, out);
    if (status == SW_OK) status = fill_masks(job->source.tokenizer, text, out);
    sw_ids_free(&ids);
    sw_ids_free(&rows);
    return status;
}

void sw_prediction_free(sw_prediction *prediction)
{
    sw_buffer_free(&prediction->text);
    sw_free(prediction->candidates);
}
