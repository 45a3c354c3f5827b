#include "data/labels/labeller.h"

#include <inttypes.h>

#include "base/numbers.h"
#include "data/cutter.h"
#include "data/pair.h"

#define READ_BETWEEN_RELEASES (1 << 20)

/* In the spool, the sample's ids follow, and then any tags. */
typedef struct waiting_sample {
    int32_t length, second_start;
    sw_label label;
} waiting_sample;

static bool takes_tags(const sw_labeller *labeller)
{
    return labeller->rules->kind == SW_SAMPLES_LABELLED_TOKENS;
}

sw_status sw_labeller_start(sw_labeller *labeller, const sw_data_source *source,
                            const sw_token_rules *rules, sw_token_store *store)
{
    labeller->rules = rules;
    labeller->store = store;
    labeller->waiting.folder = store->pending_index.folder;
    return sw_label_reader_start(&labeller->labels, source, rules->labels);
}

/* Leaves all of them in `word_tags`, and the last in `last`. */
static sw_status read_labels(sw_labeller *labeller, const sw_encoded_record *record, sw_label *last)
{
    const char *column = record->label_text, *end = column + record->label_text_size;
    labeller->word_tags.count = 0;
    for (const char *text = column + strlen(column) + 1; text < end; text += strlen(text) + 1) {
        SW_TRY(sw_label_reader_read(&labeller->labels, record->raw, column, text,
                                    record->kind == SW_RECORD_TOKENS, last));
        SW_TRY(sw_ids_push(&labeller->word_tags, last->index));
    }
    labeller->longer_count += labeller->word_tags.count > 1;
    return SW_OK;
}

static sw_status take_tokenized(sw_labeller *labeller, const sw_encoded_record *record,
                                int64_t *second_start)
{
    SW_TRY(sw_check_tokenized_length(labeller->rules, record->count));
    *second_start = (int64_t)record->first_count;
    SW_TRY(sw_ids_append(&labeller->ids, record->ids, record->count));
    if (!takes_tags(labeller)) return SW_OK;
    return sw_ids_append(&labeller->tags, labeller->word_tags.items, record->count);
}

static sw_status frame(sw_labeller *labeller, const sw_encoded_record *record,
                       int64_t *second_start)
{
    const sw_token_rules *rules = labeller->rules;
    sw_pair pair = {record->ids, record->first_count, record->count - record->first_count,
                    record->has_second};
    SW_TRY(sw_pair_frame(rules->tokenizer, &pair, rules->seq_len, &labeller->ids, second_start));
    labeller->store->info.cut_count += pair.first_count + pair.second_count < record->count;
    size_t start = sw_tokenizer_get_info(rules->tokenizer)->prefix.count;
    for (size_t i = 0; takes_tags(labeller) && i < labeller->ids.count; i++) {
        bool is_text = i >= start && i - start < pair.first_count;
        int32_t word = is_text ? record->labels[i - start] : SW_NO_LABEL;
        SW_TRY(sw_ids_push(&labeller->tags, word < 0 ? word : labeller->word_tags.items[word]));
    }
    return SW_OK;
}

sw_status sw_labeller_add(void *context, const sw_encoded_record *record)
{
    sw_labeller *labeller = context;
    if (record->kind == SW_RECORD_SCHEMA)
        return sw_label_reader_take_schema(&labeller->labels, record->raw);
    if (record->label_text_size == 0)
        return SW_FAIL(SW_ERR_INPUT,
                       "the record has no label; a classifier needs a table or JSON objects, with "
                       "a column of labels (see --data-format)");
    sw_dataset_info *info = &labeller->store->info;
    sw_ids *ids = &labeller->ids, *tags = &labeller->tags;
    waiting_sample sample = {0};
    info->record_count++;
    SW_TRY(read_labels(labeller, record, &sample.label));
    info->empty_count += record->count == 0;
    if (record->count == 0) return SW_OK;

    int64_t second_start;
    ids->count = tags->count = 0;
    SW_TRY(record->kind == SW_RECORD_TOKENS ? take_tokenized(labeller, record, &second_start)
                                            : frame(labeller, record, &second_start));
    SW_TRY(sw_check_vocabulary(labeller->rules, ids->items, ids->count, false));
    sample.length = (int32_t)ids->count;
    sample.second_start = (int32_t)second_start;
    SW_TRY(sw_spool_append(&labeller->waiting, &sample, sizeof sample));
    SW_TRY(sw_spool_append(&labeller->waiting, ids->items, ids->count * sizeof *ids->items));
    if (!takes_tags(labeller)) return SW_OK;
    return sw_spool_append(&labeller->waiting, tags->items, tags->count * sizeof *tags->items);
}

static sw_status store_sample(sw_labeller *labeller, const waiting_sample *waiting)
{
    const int32_t *ids = (const int32_t *)(waiting + 1);
    sw_sample sample = {
        .length = waiting->length, .ids = ids, .second_start = waiting->second_start};
    bool has_label = false;
    if (takes_tags(labeller)) {
        sw_ids *tags = &labeller->tags;
        tags->count = 0;
        for (int32_t i = 0; i < waiting->length; i++) {
            sw_label tag = {ids[waiting->length + i], 0};
            SW_TRY(sw_ids_push(tags, sw_label_reader_resolve(&labeller->labels, tag).index));
            has_label |= tags->items[i] != SW_NO_LABEL;
        }
        sample.labels = tags->items;
        labeller->store->info.empty_count += !has_label;
    } else {
        sw_label label = sw_label_reader_resolve(&labeller->labels, waiting->label);
        has_label = label.index != SW_NO_LABEL;
        sample.label = label.index;
        sample.value = label.value;
    }
    return has_label ? sw_token_store_add_labelled(labeller->store, &sample) : SW_OK;
}

static sw_status store_samples(sw_labeller *labeller)
{
    sw_spool *waiting = &labeller->waiting;
    const void *view;
    SW_TRY(sw_spool_view(waiting, &view));
    const char *bytes = view;
    size_t size = (size_t)sw_spool_size(waiting), released = 0;
    for (size_t at = 0; at < size;) {
        const waiting_sample *sample = (const void *)(bytes + at);
        SW_TRY(store_sample(labeller, sample));
        at += sizeof *sample + ((size_t)sample->length * sizeof(int32_t) << takes_tags(labeller));
        if (!waiting->file || at - released < READ_BETWEEN_RELEASES) continue;
        sw_file_release_pages(waiting->file, bytes + released, at - released);
        released = at;
    }
    return SW_OK;
}

sw_status sw_labeller_finish(sw_labeller *labeller)
{
    sw_label_reader *labels = &labeller->labels;
    char label[256];
    sw_source_label(labels->source, label, sizeof label);
    if (takes_tags(labeller) && labeller->longer_count == 0 &&
        labeller->store->info.record_count > 1)
        return SW_FAIL(SW_ERR_INPUT,
                       "%s has one word a record; give each sentence a record, with a list of its "
                       "words and a list of their tags",
                       label);
    SW_TRY(sw_label_reader_settle(labels));
    SW_TRY(sw_token_store_name_classes(labeller->store, &labels->classes.names,
                                       labels->is_regression));
    SW_TRY(store_samples(labeller));
    int64_t count = labels->missing_count;
    if (count > 0)
        sw_observer_noticef(&labels->source->observer,
                            "warning: %s: left out %" PRId64 " %s%s whose label is blank, NA%s",
                            label, count, takes_tags(labeller) ? "word" : "record",
                            sw_plural(count), labels->is_regression ? " or NaN" : ", NaN or -1");
    return SW_OK;
}

void sw_labeller_free(sw_labeller *labeller)
{
    sw_label_reader_free(&labeller->labels);
    sw_spool_free(&labeller->waiting);
    sw_ids_free(&labeller->ids);
    sw_ids_free(&labeller->tags);
    sw_ids_free(&labeller->word_tags);
}
