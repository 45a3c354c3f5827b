/* Turns records into samples. */
#include "data/dataset_storage.h"

#include <inttypes.h>

#include "base/numbers.h"

typedef struct loader {
    sw_dataset *dataset;
    const sw_token_rules *rules;
    sw_ids encoded;
} loader;

static sw_status check_vocabulary(const int32_t *ids, size_t count, int64_t vocab_size,
                                  bool is_labels)
{
    for (size_t i = 0; i < count; i++)
        if ((ids[i] < 0 || ids[i] >= vocab_size) && !(is_labels && ids[i] == SW_NO_LABEL))
            return SW_FAIL(SW_ERR_INPUT,
                           "the %s %" PRId32 " is outside the model's vocabulary of %" PRId64
                           " tokens",
                           is_labels ? "label" : "id", ids[i], vocab_size);
    return SW_OK;
}

/* Makes a sample of the tokens from `start` on. */
static sw_status close_sample(const loader *load, size_t start, bool has_labels)
{
    sw_dataset *dataset = load->dataset;
    sw_dataset_info *info = &dataset->info;
    const int32_t *ids = dataset->tokens.items + start;
    size_t stored = dataset->tokens.count - start, length = has_labels ? stored / 2 : stored;
    SW_TRY(check_vocabulary(ids, length, load->rules->vocab_size, false));
    SW_TRY(check_vocabulary(ids + length, stored - length, load->rules->vocab_size, true));
    SW_TRY(sw_reserve(&dataset->places, &dataset->place_capacity, (size_t)info->sample_count + 1,
                      sizeof *dataset->places));
    dataset->places[info->sample_count] = (sw_sample_place){start, (int32_t)length, has_labels};
    info->unlabelled_count += !has_labels;
    info->token_count += (int64_t)length;
    info->max_length = sw_max(info->max_length, (int64_t)length);
    sw_dataset_count_sample(dataset, ids, stored * sizeof *ids, has_labels);
    return SW_OK;
}

static sw_status add_tokenized(const loader *load, const sw_record *record)
{
    if ((int64_t)record->id_count > load->rules->seq_len)
        return SW_FAIL(SW_ERR_INPUT,
                       "the sample has %zu tokens, and the limit (--seq-len, or the model's "
                       "positions) is %" PRId64,
                       record->id_count, load->rules->seq_len);
    sw_ids *tokens = &load->dataset->tokens;
    size_t start = tokens->count;
    SW_TRY(sw_ids_append(tokens, record->ids, record->id_count));
    if (record->labels) SW_TRY(sw_ids_append(tokens, record->labels, record->id_count));
    return close_sample(load, start, record->labels != NULL);
}

static sw_status add_text(loader *load, const sw_record *record)
{
    const sw_tokenizer *tokenizer = load->rules->tokenizer;
    if (!tokenizer)
        return SW_FAIL(SW_ERR_INPUT, "the record is text, and the model has no tokenizer "
                                     "(tokenizer.json or vocab.txt); give \"input_ids\"");
    const sw_tokenizer_info *around = sw_tokenizer_get_info(tokenizer);
    int64_t room = load->rules->seq_len - (int64_t)(around->prefix.count + around->suffix.count);
    if (room < 1)
        return SW_FAIL(SW_ERR_INPUT,
                       "--seq-len %" PRId64 " leaves no room beside the special tokens",
                       load->rules->seq_len);

    load->encoded.count = 0;
    SW_TRY(sw_tokenizer_encode(tokenizer, record->text, record->text_size, false, &load->encoded));
    int64_t count = (int64_t)load->encoded.count;
    load->dataset->info.empty_count += count == 0;
    load->dataset->info.split_count += count > room;
    sw_ids *tokens = &load->dataset->tokens;
    for (int64_t at = 0; at < count; at += room) {
        size_t start = tokens->count;
        SW_TRY(sw_ids_append(tokens, around->prefix.items, around->prefix.count));
        SW_TRY(sw_ids_append(tokens, load->encoded.items + at, (size_t)sw_min(room, count - at)));
        SW_TRY(sw_ids_append(tokens, around->suffix.items, around->suffix.count));
        SW_TRY(close_sample(load, start, false));
    }
    return SW_OK;
}

static sw_status add_record(void *context, const sw_record *record)
{
    loader *load = context;
    load->dataset->info.record_count++;
    return record->text ? add_text(load, record) : add_tokenized(load, record);
}

static sw_status fill(sw_dataset *dataset, const sw_data_source *source, const void *rules)
{
    loader load = {.dataset = dataset, .rules = rules};
    sw_status status = sw_records_visit(source, add_record, &load);
    sw_ids_free(&load.encoded);
    if (status == SW_OK && dataset->info.sample_count == 0)
        return SW_FAIL(SW_ERR_INPUT, "%s has no samples: the text of every record is empty",
                       source->paths[0]);
    return status;
}

sw_status sw_dataset_load_tokens(const sw_data_source *source, const sw_token_rules *rules,
                                 sw_dataset **out)
{
    return sw_dataset_build(fill, source, rules, out);
}
