#include "data/encode.h"

#include "base/numbers.h"
#include "base/pool.h"
#include "data/readers/json_record.h"

#define CHUNK_BYTES (32 << 10)
#define CHUNKS_A_THREAD 16
#define MAX_THREADS 32 /* one thread reads for all, and can't keep more of them busy */
#define KEPT_CHUNK_BYTES (16 * CHUNK_BYTES)

typedef struct item {
    sw_raw_record
        raw;          /* its column list and text follow those of the item before, in the chunk's */
    bool is_borrowed; /* or else they are still the reader's */
    sw_encoded_record encoded;
    sw_record_notes notes; /* its column list follows that of the item before, likewise */
    bool has_labels;       /* they follow its ids */
} item;

/* The records that one task encodes. */
typedef struct chunk {
    sw_buffer text;
    item *items;
    size_t count, capacity;
    sw_ids ids;
    sw_buffer column_lists;
    size_t encoded_count; /* the next one failed, if there is one */
    sw_status status;
    char error[SW_ERROR_CAPACITY];
} chunk;

typedef struct worker {
    sw_encoder *encoder;
    sw_json_record_store store;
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
} batch;

static sw_status encode_item(const batch *all, worker *self, item *next, chunk *part)
{
    sw_record record;
    sw_ids *ids = &part->ids;
    size_t start = ids->count;
    SW_TRY(sw_raw_record_parse(&self->store, all->source, &next->raw, &record));
    next->notes = record.notes;
    SW_TRY(sw_buffer_append(&part->column_lists, record.notes.column_list,
                            record.notes.column_list_size));
    if (!record.text) {
        next->encoded = (sw_encoded_record){
            .kind = SW_RECORD_TOKENS, .loss_mask = record.loss_mask, .count = record.id_count};
        next->has_labels = record.labels != NULL;
        SW_TRY(sw_ids_append(ids, record.ids, record.id_count));
        return record.labels ? sw_ids_append(ids, record.labels, record.id_count) : SW_OK;
    }
    if (!self->encoder)
        return SW_FAIL(SW_ERR_INPUT, "the record is text, and the model has no tokenizer "
                                     "(tokenizer.json or vocab.txt); give \"input_ids\"");
    next->encoded.kind = record.has_prompt ? SW_RECORD_PAIR : SW_RECORD_TEXT;
    SW_TRY(sw_encoder_run(self->encoder, record.text, record.prompt_size, ids));
    next->encoded.prompt_count = ids->count - start;
    SW_TRY(sw_encoder_run(self->encoder, record.text + record.prompt_size,
                          record.text_size - record.prompt_size, ids));
    next->encoded.count = ids->count - start;
    return SW_OK;
}

static void encode_chunk(void *context, int64_t task, int worker_index)
{
    batch *all = context;
    chunk *part = &all->chunks[task];
    const char *text = part->text.data;
    part->ids.count = part->column_lists.size = 0;
    for (part->encoded_count = 0; part->encoded_count < part->count; part->encoded_count++) {
        item *next = &part->items[part->encoded_count];
        sw_record *record = &next->raw.record;
        if (!next->is_borrowed) {
            record->notes.column_list = text;
            record->text = text + record->notes.column_list_size;
            text = record->text + record->text_size;
        }
        part->status = encode_item(all, &all->workers[worker_index], next, part);
        if (part->status == SW_OK) continue;
        snprintf(part->error, sizeof part->error, "%s", sw_last_error());
        break;
    }
}

static sw_status deliver(batch *all, chunk *part)
{
    size_t start = 0, list_start = 0;
    for (size_t i = 0; i < part->count; i++) {
        item *next = &part->items[i];
        if (i == part->encoded_count)
            return sw_raw_record_blame(&next->raw, sw_set_error(part->status, part->error));
        sw_encoded_record *record = &next->encoded;
        record->ids = record->count > 0 ? part->ids.items + start : NULL;
        record->labels = next->has_labels ? record->ids + record->count : NULL;
        start += record->count * (next->has_labels ? 2 : 1);
        next->notes.column_list = part->column_lists.data + list_start;
        list_start += next->notes.column_list_size;
        sw_status status = sw_survey_add(all->survey, &next->raw, &next->notes);
        if (status == SW_OK) status = all->visit(all->context, record);
        if (status != SW_OK) return sw_raw_record_blame(&next->raw, status);
    }
    return SW_OK;
}

static void free_chunk(chunk *part)
{
    sw_buffer_free(&part->text);
    sw_buffer_free(&part->column_lists);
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

static sw_status add_record(void *context, const sw_raw_record *raw)
{
    batch *all = context;
    chunk *part = &all->chunks[all->filling];
    SW_TRY(sw_reserve(&part->items, &part->capacity, part->count + 1, sizeof *part->items));
    const sw_record *record = &raw->record;
    all->held_bytes += record->text_size;
    if (all->held_bytes >= SW_MAX_RECORD_BYTES / 2) { /* no copy of what may be a huge record */
        part->items[part->count++] = (item){.raw = *raw, .is_borrowed = true};
        return flush(all);
    }
    SW_TRY(
        sw_buffer_append(&part->text, record->notes.column_list, record->notes.column_list_size));
    SW_TRY(sw_buffer_append(&part->text, record->text, record->text_size));
    part->items[part->count++] = (item){.raw = *raw};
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
                            const sw_tokenizer *tokenizer, int thread_count, sw_survey *survey,
                            sw_encoded_visitor visit, void *context)
{
    batch all = {.source = source, .visit = visit, .context = context, .survey = survey};
    sw_status status =
        run(&all, list, tokenizer, (int)sw_min(sw_max(thread_count, 1), MAX_THREADS));
    sw_pool_destroy(all.pool);
    for (int i = 0; i < MAX_THREADS; i++) {
        sw_encoder_destroy(all.workers[i].encoder);
        sw_json_record_store_free(&all.workers[i].store);
    }
    for (int i = 0; i < all.chunk_count; i++) free_chunk(&all.chunks[i]);
    sw_free(all.chunks);
    return status;
}
