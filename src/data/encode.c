#include "data/encode.h"

#include "base/numbers.h"
#include "base/pool.h"
#include "data/chat_tokens.h"
#include "data/readers/json_record.h"

#define CHUNK_BYTES (32 << 10)
#define CHUNKS_A_THREAD 16
#define MAX_THREADS 32 /* one thread reads for all, and can't keep more of them busy */
#define KEPT_CHUNK_BYTES (16 * CHUNK_BYTES)

typedef struct item {
    /* Its column list, label text and text follow those of the item before, in the chunk's. */
    sw_raw_record raw;
    bool is_borrowed; /* or else they are still the reader's */
    bool has_chat_strings;
    sw_encoded_record encoded;
    sw_record_notes notes;
    size_t chat_size;
    bool has_labels; /* they follow its ids */
} item;

/* The records that one task encodes. */
typedef struct chunk {
    sw_buffer text;
    item *items;
    size_t count, capacity;
    sw_ids ids;
    sw_buffer parsed;     /* each item's column list, label text and chat */
    size_t encoded_count; /* the next one failed, if there is one */
    sw_status status;
    char error[SW_ERROR_CAPACITY];
} chunk;

typedef struct worker {
    sw_encoder *encoder;
    sw_json_record_store store;
    sw_ids word_indexes;
} worker;

typedef struct batch {
    const sw_data_source *source;
    sw_encoded_visitor visit;
    void *context;
    sw_pool *pool;
    worker workers[MAX_THREADS];
    chunk *chunks;
    int chunk_count, filling;
    size_t held_bytes;
    sw_survey *survey;
    sw_file_probe probe;
    /* The chats of the chunk that is being delivered */
    sw_chat_template *chat_template;
    sw_chat_record *chats;
    sw_rendered_chat *rendered;
    size_t chat_capacity, rendered_capacity;
    sw_chat_tokens chat_tokens;
} batch;

static sw_status encode_texts(worker *self, const sw_record *record, sw_encoded_record *out,
                              sw_ids *ids)
{
    bool is_labelled = record->form == SW_FORM_LABELLED;
    size_t start = ids->count, first_size = is_labelled ? record->first_size : record->prompt_size;
    out->kind = is_labelled          ? SW_RECORD_LABELLED
                : record->has_prompt ? SW_RECORD_PAIR
                                     : SW_RECORD_TEXT;
    out->has_second = is_labelled && first_size < record->text_size;
    SW_TRY(sw_encoder_run(self->encoder, record->text, first_size, ids));
    out->first_count = ids->count - start;
    size_t second = first_size + out->has_second;
    SW_TRY((is_labelled || first_size == 0 ? sw_encoder_run : sw_encoder_run_continuation)(
        self->encoder, record->text + second, record->text_size - second, ids));
    out->count = ids->count - start;
    return SW_OK;
}

static sw_status encode_words(worker *self, const sw_record *record, sw_encoded_record *out,
                              sw_ids *ids)
{
    sw_ids *indexes = &self->word_indexes;
    size_t start = ids->count;
    indexes->count = 0;
    int32_t index = 0;
    for (size_t at = 0, size; at < record->text_size; at += size + 1, index++) {
        size = strlen(record->text + at);
        SW_TRY(sw_encoder_run_word(self->encoder, record->text + at, size, ids, NULL));
        for (size_t first = indexes->count; start + indexes->count < ids->count;)
            SW_TRY(sw_ids_push(indexes, indexes->count == first ? index : SW_NO_LABEL));
    }
    out->kind = SW_RECORD_WORDS;
    out->count = out->first_count = indexes->count;
    return sw_ids_append(ids, indexes->items, indexes->count);
}

/* It is rendered and encoded on delivery, since one thread alone may use the template. */
static sw_status keep_chat(const batch *all, const sw_record *record, item *next, chunk *part)
{
    if (all->source->kind != SW_SAMPLES_CAUSAL)
        return SW_FAIL(SW_ERR_INPUT, "a chat needs a model that continues text; for this one, "
                                     "choose a column of text with --text-column");
    next->encoded.kind = SW_RECORD_CHAT;
    next->chat_size = record->text_size;
    return sw_buffer_append(&part->parsed, record->text, record->text_size);
}

static sw_status encode_item(const batch *all, worker *self, item *next, chunk *part)
{
    sw_record record;
    sw_ids *ids = &part->ids;
    SW_TRY(sw_raw_record_parse(&self->store, all->source, &next->raw, next->has_chat_strings,
                               &record));
    next->notes = record.notes;
    next->encoded.label_text_size = record.label_text_size;
    SW_TRY(
        sw_buffer_append(&part->parsed, record.notes.column_list, record.notes.column_list_size));
    SW_TRY(sw_buffer_append(&part->parsed, record.label_text, record.label_text_size));
    if (!record.text) {
        next->encoded.kind = SW_RECORD_TOKENS;
        next->encoded.loss_mask = record.loss_mask;
        next->encoded.count = record.id_count;
        next->encoded.first_count = record.first_size;
        next->encoded.stream_id_bits = record.stream_id_bits;
        next->has_labels = record.labels != NULL;
        SW_TRY(sw_ids_append(ids, record.ids, record.id_count));
        return record.labels ? sw_ids_append(ids, record.labels, record.id_count) : SW_OK;
    }
    if (!self->encoder)
        return SW_FAIL(SW_ERR_INPUT,
                       "the record is text, and the model has no tokenizer "
                       "(tokenizer.json or vocab.txt); give \"input_ids\". Where it has only a "
                       "SentencePiece tokenizer.model, " SW_CONVERT_ADVICE);
    if (record.form == SW_FORM_CHAT) return keep_chat(all, &record, next, part);
    next->has_labels = record.form == SW_FORM_WORDS;
    return record.form == SW_FORM_WORDS ? encode_words(self, &record, &next->encoded, ids)
                                        : encode_texts(self, &record, &next->encoded, ids);
}

static void encode_chunk(void *context, int64_t task, int worker_index)
{
    batch *all = context;
    chunk *part = &all->chunks[task];
    const char *text = part->text.data;
    part->ids.count = part->parsed.size = 0;
    for (part->encoded_count = 0; part->encoded_count < part->count; part->encoded_count++) {
        item *next = &part->items[part->encoded_count];
        sw_record *record = &next->raw.record;
        if (!next->is_borrowed) {
            record->notes.column_list = text;
            record->label_text = text + record->notes.column_list_size;
            record->text = record->label_text + record->label_text_size;
            text = record->text + record->text_size;
        }
        part->status = encode_item(all, &all->workers[worker_index], next, part);
        if (part->status == SW_OK) continue;
        snprintf(part->error, sizeof part->error, "%s", sw_last_error());
        break;
    }
}

/* Points the items into the chunk's buffers, which grow no more, and renders their chats. */
static sw_status complete_items(batch *all, chunk *part)
{
    const char *parsed = part->parsed.data;
    size_t start = 0, chat_count = 0;
    for (size_t i = 0; i < part->encoded_count; i++) {
        item *next = &part->items[i];
        sw_encoded_record *record = &next->encoded;
        record->raw = &next->raw;
        record->ids = record->count > 0 ? part->ids.items + start : NULL;
        record->labels = next->has_labels && record->ids ? record->ids + record->count : NULL;
        start += record->count * (next->has_labels ? 2 : 1);
        next->notes.column_list = parsed;
        record->label_text = parsed + next->notes.column_list_size;
        sw_chat_record chat = {record->label_text + record->label_text_size, next->chat_size};
        parsed = chat.json + chat.size;
        if (record->kind != SW_RECORD_CHAT) continue;
        SW_TRY(sw_reserve(&all->chats, &all->chat_capacity, chat_count + 1, sizeof *all->chats));
        all->chats[chat_count++] = chat;
    }
    if (chat_count == 0) return SW_OK;
    SW_TRY(sw_reserve(&all->rendered, &all->rendered_capacity, chat_count, sizeof *all->rendered));
    sw_chat_purpose purpose = all->source->train_on == SW_TRAIN_ON_ALL ? SW_CHAT_TRAIN_ON_ALL
                                                                       : SW_CHAT_TRAIN_ON_ASSISTANT;
    return sw_chat_template_render(all->chat_template, purpose, all->chats, chat_count,
                                   all->rendered);
}

static sw_status encode_chat(batch *all, const sw_rendered_chat *chat, item *next)
{
    if (chat->problem && next->notes.is_instruction && !sw_chat_template_exists(all->chat_template))
        return SW_FAIL(SW_ERR_INPUT,
                       "%s; or make plain pairs, as with --prompt-column instruction "
                       "--completion-column output",
                       chat->problem);
    if (chat->problem) return SW_FAIL(SW_ERR_INPUT, "%s", chat->problem);
    if (chat->warning) {
        sw_raw_record_blame(&next->raw, SW_FAIL(SW_ERR_INPUT, "%s", chat->warning));
        sw_observer_noticef(&all->source->observer, "warning: %s", sw_last_error());
    }
    sw_chat_tokens *tokens = &all->chat_tokens;
    SW_TRY(sw_chat_tokens_make(tokens, all->workers[0].encoder, chat));
    next->encoded.ids = tokens->ids.items;
    next->encoded.labels = tokens->labels.items;
    next->encoded.count = tokens->ids.count;
    return SW_OK;
}

static sw_status deliver(batch *all, chunk *part)
{
    SW_TRY(complete_items(all, part));
    for (size_t i = 0, chat_index = 0; i < part->count; i++) {
        item *next = &part->items[i];
        if (i == part->encoded_count)
            return sw_raw_record_blame(&next->raw, sw_set_error(part->status, part->error));
        sw_status status = sw_survey_add(all->survey, &next->raw, &next->notes);
        if (status == SW_OK && next->encoded.kind == SW_RECORD_CHAT)
            status = encode_chat(all, &all->rendered[chat_index++], next);
        if (status == SW_OK) status = all->visit(all->context, &next->encoded);
        if (status != SW_OK) return sw_raw_record_blame(&next->raw, status);
    }
    return SW_OK;
}

static void free_chunk(chunk *part)
{
    sw_buffer_free(&part->text);
    sw_buffer_free(&part->parsed);
    sw_free(part->items);
    sw_ids_free(&part->ids);
    *part = (chunk){0};
}

/* Leaves the batch empty whatever the outcome. */
static sw_status flush(batch *all)
{
    int count = (int)sw_min(all->filling + 1, all->chunk_count);
    sw_pool_run(all->pool, count, encode_chunk, all);
    sw_status status = SW_OK;
    for (chunk *part = all->chunks; part < all->chunks + count; part++) {
        if (status == SW_OK) status = deliver(all, part);
        bool has_borrowed = part->count > 0 && part->items[part->count - 1].is_borrowed;
        if (part->text.size > KEPT_CHUNK_BYTES || has_borrowed) free_chunk(part);
        part->text.size = part->count = 0;
    }
    all->filling = 0;
    all->held_bytes = 0;
    return status;
}

static sw_status add_schema(batch *all, const sw_raw_record *raw)
{
    if (!sw_kind_is_labelled(all->source->kind)) return SW_OK;
    SW_TRY(flush(all));
    return all->visit(all->context, &(sw_encoded_record){.kind = SW_RECORD_SCHEMA, .raw = raw});
}

static sw_status add_record(void *context, const sw_raw_record *raw)
{
    batch *all = context;
    if (raw->record.names_classes) return add_schema(all, raw);
    SW_TRY(sw_file_probe_add(&all->probe, &all->workers[0].store, all->source, raw));
    bool has_chat_strings = all->probe.has_chat_strings;
    chunk *part = &all->chunks[all->filling];
    SW_TRY(sw_reserve(&part->items, &part->capacity, part->count + 1, sizeof *part->items));
    const sw_record *record = &raw->record;
    all->held_bytes += record->text_size + record->label_text_size;
    if (all->held_bytes >= SW_MAX_RECORD_BYTES / 2) { /* no copy of what may be a huge record */
        part->items[part->count++] =
            (item){.raw = *raw, .is_borrowed = true, .has_chat_strings = has_chat_strings};
        return flush(all);
    }
    SW_TRY(
        sw_buffer_append(&part->text, record->notes.column_list, record->notes.column_list_size));
    SW_TRY(sw_buffer_append(&part->text, record->label_text, record->label_text_size));
    SW_TRY(sw_buffer_append(&part->text, record->text, record->text_size));
    part->items[part->count++] = (item){.raw = *raw, .has_chat_strings = has_chat_strings};
    if (part->text.size + part->count * sizeof(item) / 4 >= CHUNK_BYTES) all->filling++;
    return all->filling == all->chunk_count ? flush(all) : SW_OK;
}

static sw_status run(batch *all, const sw_file_list *list, const sw_tokenizer *tokenizer,
                     int thread_count)
{
    SW_TRY(sw_pool_create(thread_count, &all->pool));
    for (int i = 0; i < thread_count && tokenizer; i++)
        SW_TRY(sw_encoder_create(tokenizer, &all->workers[i].encoder));
    all->chunks = sw_calloc((size_t)thread_count * CHUNKS_A_THREAD, sizeof *all->chunks);
    if (!all->chunks) return SW_ERR_MEMORY;
    all->chunk_count = thread_count * CHUNKS_A_THREAD;

    /* A fault in the records still held comes before the one that stopped the reading. */
    char error[SW_ERROR_CAPACITY];
    sw_status status = sw_raw_records_visit(all->source, list, add_record, all);
    snprintf(error, sizeof error, "%s", sw_last_error());
    SW_TRY(flush(all));
    return status == SW_OK ? SW_OK : sw_set_error(status, error);
}

sw_status sw_records_encode(const sw_data_source *source, const sw_file_list *list,
                            const sw_tokenizer *tokenizer, sw_chat_template *chat_template,
                            int thread_count, sw_survey *survey, sw_encoded_visitor visit,
                            void *context)
{
    SW_TRY(sw_data_source_check(source));
    batch all = {.source = source,
                 .visit = visit,
                 .context = context,
                 .survey = survey,
                 .chat_template = chat_template};
    survey->has_template = chat_template && sw_chat_template_exists(chat_template);
    sw_status status =
        run(&all, list, tokenizer, (int)sw_min(sw_max(thread_count, 1), MAX_THREADS));
    sw_pool_destroy(all.pool);
    for (int i = 0; i < MAX_THREADS; i++) {
        sw_encoder_destroy(all.workers[i].encoder);
        sw_json_record_store_free(&all.workers[i].store);
        sw_ids_free(&all.workers[i].word_indexes);
    }
    for (int i = 0; i < all.chunk_count; i++) free_chunk(&all.chunks[i]);
    sw_free(all.chunks);
    sw_free(all.chats);
    sw_free(all.rendered);
    sw_chat_tokens_free(&all.chat_tokens);
    return status;
}
