#include "train/classify.h"

#include <inttypes.h>
#include <math.h>

#include "base/maths.h"
#include "base/memory.h"
#include "data/utf8.h"

#define SPACES " \t\n\v\f\r"

typedef struct question {
    sw_ids ids, places, offsets;
    int64_t second_start;
} question;

static sw_status encode_whole(const sw_source *source, const char *text, const char *second,
                              const sw_observer *observer, question *asked)
{
    int64_t positions = sw_arch_get_facts(source->arch)->max_positions;
    SW_TRY(sw_pair_encode(source->tokenizer, text, second, positions + 1, &asked->ids,
                          &asked->second_start));
    if ((int64_t)asked->ids.count > positions) {
        sw_observer_noticef(
            observer, "warning: the text is cut to the model's %" PRId64 " positions", positions);
        SW_TRY(sw_pair_encode(source->tokenizer, text, second, positions, &asked->ids,
                              &asked->second_start));
    }
    return sw_ids_push(&asked->places, 0);
}

static bool is_in_word(const char *text, int32_t byte)
{
    size_t at = (size_t)byte;
    while (at > 0 && sw_utf8_is_continuation(text[at])) at--;
    return sw_is_in_spaced_word(sw_utf8_next(text, &at));
}

static bool continues_word(const sw_tokenizer *tokenizer, int32_t id, const char *text,
                           int32_t start, int32_t word_end)
{
    if (start != word_end) return start < word_end;
    const char *token = sw_tokenizer_token(tokenizer, id);
    if (token && strncmp(token, "##", 2) == 0 && text[start] != '#') return true;
    return is_in_word(text, start - 1) && is_in_word(text, start);
}

/* Finds the words of the stretch at `origin`, whose tokens are the last ones asked. A word's label
 * is that of its first token, as in training. */
static sw_status find_words(const sw_tokenizer *tokenizer, const char *text, int32_t origin,
                            question *asked, sw_ids *spans)
{
    size_t first = asked->ids.count - asked->offsets.count / 2;
    for (size_t i = 0; 2 * i < asked->offsets.count; i++) {
        int32_t start = origin + asked->offsets.items[2 * i];
        int32_t end = origin + asked->offsets.items[2 * i + 1];
        if (spans->count && continues_word(tokenizer, asked->ids.items[first + i], text, start,
                                           spans->items[spans->count - 1])) {
            spans->items[spans->count - 1] = end;
        } else if (start < end) {
            SW_TRY(sw_ids_append(spans, (int32_t[]){start, end}, 2));
            SW_TRY(sw_ids_push(&asked->places, (int32_t)(first + i)));
        }
    }
    return SW_OK;
}

/* The model has learned from words that were tokenized one by one, which for a tokenizer of bytes
 * gives other tokens than the whole text does. */
static sw_status encode_stretches(const sw_tokenizer *tokenizer, sw_encoder *encoder,
                                  const char *text, question *asked, sw_ids *spans)
{
    const sw_tokenizer_info *info = sw_tokenizer_get_info(tokenizer);
    SW_TRY(sw_ids_append(&asked->ids, info->prefix.items, info->prefix.count));
    for (size_t at = strspn(text, SPACES); text[at]; at += strspn(text + at, SPACES)) {
        size_t size = strcspn(text + at, SPACES);
        asked->offsets.count = 0;
        SW_TRY(sw_encoder_run_word(encoder, text + at, size, &asked->ids, &asked->offsets));
        SW_TRY(find_words(tokenizer, text, (int32_t)at, asked, spans));
        at += size;
    }
    return sw_ids_append(&asked->ids, info->suffix.items, info->suffix.count);
}

static sw_status encode_words(const sw_source *source, const char *text, question *asked,
                              sw_ids *spans)
{
    sw_encoder *encoder;
    SW_TRY(sw_utf8_check(text, strlen(text)));
    SW_TRY(sw_encoder_create(source->tokenizer, &encoder));
    sw_status status = encode_stretches(source->tokenizer, encoder, text, asked, spans);
    sw_encoder_destroy(encoder);
    asked->second_start = (int64_t)asked->ids.count;
    return status;
}

static sw_status turn_into_scores(float *logits, const sw_label_set *labels)
{
    float largest = -INFINITY;
    double sum = 0;
    for (int64_t i = 0; i < labels->count; i++) {
        if (!isfinite(logits[i]))
            return SW_FAIL(SW_ERR_NUMERIC, "the model's output is not finite");
        if (logits[i] > largest) largest = logits[i];
    }
    if (labels->is_regression) return SW_OK;
    for (int64_t i = 0; i < labels->count; i++)
        sum += logits[i] = (float)sw_exp(logits[i] - largest);
    for (int64_t i = 0; i < labels->count; i++) logits[i] = (float)(logits[i] / sum);
    return SW_OK;
}

static sw_status answer(sw_job *job, const question *asked, sw_classification *out)
{
    const sw_label_set *labels = job->source.labels;
    out->place_count = (int64_t)asked->places.count;
    if (out->place_count == 0) return SW_FAIL(SW_ERR_INPUT, "the text has no word to label");
    out->scores = sw_calloc(asked->places.count * (size_t)labels->count, sizeof *out->scores);
    if (!out->scores) return SW_ERR_MEMORY;
    const int32_t offsets[] = {0, (int32_t)asked->ids.count}, second = (int32_t)asked->second_start;
    sw_batch batch = {1, offsets, asked->ids.items, .second_starts = &second};
    SW_TRY(
        sw_runner_predict(job->runner, &batch, asked->places.items, out->place_count, out->scores));
    for (int64_t place = 0; place < out->place_count; place++)
        SW_TRY(turn_into_scores(out->scores + place * labels->count, labels));
    return SW_OK;
}

sw_status sw_classify(sw_job *job, const char *text, const char *second,
                      const sw_observer *observer, sw_classification *out)
{
    const sw_source *source = &job->source;
    bool labels_words = source->task->head == SW_HEAD_TOKEN;
    if (!source->tokenizer) return SW_FAIL(SW_ERR_INPUT, "--model has no tokenizer");
    question asked = {0};
    sw_status status = labels_words ? encode_words(source, text, &asked, &out->spans)
                                    : encode_whole(source, text, second, observer, &asked);
    if (status == SW_OK) status = sw_source_check_text(source, &asked.ids);
    if (status == SW_OK) status = answer(job, &asked, out);
    sw_ids_free(&asked.ids);
    sw_ids_free(&asked.places);
    sw_ids_free(&asked.offsets);
    return status;
}

void sw_classification_free(sw_classification *classification)
{
    sw_ids_free(&classification->spans);
    sw_free(classification->scores);
}
