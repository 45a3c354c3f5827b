#include "data/cutter.h"

#include <inttypes.h>

#include "base/numbers.h"

sw_status sw_check_vocabulary(const sw_token_rules *rules, const int32_t *ids, size_t count,
                              bool is_labels)
{
    int64_t vocab_size = rules->vocab_size;
    const sw_tokenizer *tokenizer = rules->tokenizer;
    for (size_t i = 0; i < count; i++) {
        if ((ids[i] >= 0 && ids[i] < vocab_size) || (is_labels && ids[i] == SW_NO_LABEL)) continue;
        bool is_added = tokenizer && sw_tokenizer_token(tokenizer, ids[i]);
        return SW_FAIL(
            SW_ERR_INPUT,
            "the %s %" PRId32 " is outside the model's vocabulary of %" PRId64 " tokens%s",
            is_labels ? "label" : "id", ids[i], vocab_size, is_added ? "; " SW_RESIZE_ADVICE : "");
    }
    return SW_OK;
}

sw_status sw_check_tokenized_length(const sw_token_rules *rules, size_t count)
{
    if ((int64_t)count <= rules->seq_len) return SW_OK;
    return SW_FAIL(SW_ERR_INPUT,
                   "the sample has %zu tokens, and the limit (--seq-len, or the model's "
                   "positions) is %" PRId64,
                   count, rules->seq_len);
}

static sw_status add_tokenized(sw_cutter *cutter, const sw_encoded_record *record)
{
    SW_TRY(sw_check_tokenized_length(cutter->rules, record->count));
    if (record->loss_mask && cutter->rules->kind != SW_SAMPLES_CAUSAL)
        return SW_FAIL(SW_ERR_INPUT,
                       "\"%s\" needs a model that continues text; for this one, take it out of the "
                       "records",
                       record->loss_mask);
    if (record->labels) {
        SW_TRY(sw_check_vocabulary(cutter->rules, record->labels, record->count, true));
        sw_label_check_add(&cutter->label_check, cutter->rules, record->ids, record->labels,
                           record->count);
    }
    return sw_token_store_add(cutter->store, record->ids, record->labels, record->count);
}

/* Leaves `ids` holding the text between the tokenizer's special tokens, with the end token last if
 * `is_ended`. */
static sw_status frame(sw_cutter *cutter, const int32_t *text, size_t count, bool is_ended)
{
    const sw_tokenizer_info *around = sw_tokenizer_get_info(cutter->rules->tokenizer);
    sw_ids *ids = &cutter->ids;
    ids->count = 0;
    SW_TRY(sw_ids_append(ids, around->prefix.items, around->prefix.count));
    SW_TRY(sw_ids_append(ids, text, count));
    SW_TRY(sw_ids_append(ids, around->suffix.items, around->suffix.count));
    if (is_ended && cutter->rules->end_id == SW_NO_TOKEN)
        return SW_FAIL(SW_ERR_INPUT, "the model has no end token to put after a text: set "
                                     "eos_token in tokenizer_config.json");
    if (is_ended && ids->items[ids->count - 1] != cutter->rules->end_id)
        SW_TRY(sw_ids_push(ids, cutter->rules->end_id));
    return sw_check_vocabulary(cutter->rules, ids->items, ids->count, false);
}

static sw_status refuse_seq_len(const sw_cutter *cutter)
{
    return SW_FAIL(SW_ERR_INPUT, "--seq-len %" PRId64 " is too short for text and special tokens",
                   cutter->rules->seq_len);
}

static sw_status split_text(sw_cutter *cutter, const sw_encoded_record *record)
{
    const sw_tokenizer_info *around = sw_tokenizer_get_info(cutter->rules->tokenizer);
    int64_t room = cutter->rules->seq_len - (int64_t)(around->prefix.count + around->suffix.count);
    int64_t count = (int64_t)record->count;
    if (room < 1) return refuse_seq_len(cutter);
    cutter->store->info.split_count += count > room;
    for (int64_t at = 0; at < count; at += room) {
        SW_TRY(frame(cutter, record->ids + at, (size_t)sw_min(room, count - at), false));
        SW_TRY(sw_token_store_add(cutter->store, cutter->ids.items, NULL, cutter->ids.count));
    }
    return SW_OK;
}

static sw_status pack(sw_cutter *cutter, const int32_t *ids, size_t count)
{
    int64_t seq_len = cutter->rules->seq_len;
    if (seq_len < 2) return refuse_seq_len(cutter);
    sw_ids *packed = &cutter->packed;
    for (size_t at = 0, taken; at < count; at += taken) {
        taken = (size_t)sw_min(seq_len - (int64_t)packed->count, (int64_t)(count - at));
        SW_TRY(sw_ids_append(packed, ids + at, taken));
        if ((int64_t)packed->count < seq_len) break;
        SW_TRY(sw_token_store_add(cutter->store, packed->items, NULL, packed->count));
        packed->count = 0;
    }
    return SW_OK;
}

static sw_status pack_text(sw_cutter *cutter, const sw_encoded_record *record)
{
    SW_TRY(frame(cutter, record->ids, record->count, true));
    cutter->store->info.split_count += (int64_t)cutter->ids.count > cutter->rules->seq_len;
    return pack(cutter, cutter->ids.items, cutter->ids.count);
}

static sw_status pack_stream(sw_cutter *cutter, const sw_encoded_record *run)
{
    int64_t vocab_size = cutter->rules->vocab_size;
    if (cutter->rules->kind != SW_SAMPLES_CAUSAL)
        return SW_FAIL(SW_ERR_INPUT, "a stream of token ids needs a model that continues text; for "
                                     "this one, give the text itself");
    if (vocab_size > INT64_C(1) << run->stream_id_bits)
        return SW_FAIL(SW_ERR_INPUT,
                       "ids of %d bits can't be those of a model with %" PRId64
                       " tokens; tokenize the text with this model's tokenizer",
                       run->stream_id_bits, vocab_size);
    for (size_t i = 0; i < run->count; i++)
        if (run->ids[i] < 0 || run->ids[i] >= vocab_size)
            return SW_FAIL(SW_ERR_INPUT,
                           "the id %" PRIu32 " is outside the model's vocabulary of %" PRId64
                           " tokens; the file is of another tokenizer, or holds no token ids",
                           (uint32_t)run->ids[i], vocab_size);
    return pack(cutter, run->ids, run->count);
}

/* A pair that is too long loses the start of its prompt, down to half of the room, and then the end
 * of its completion. So it always keeps labels, and the words that lead up to them. */
static sw_status add_pair(sw_cutter *cutter, const sw_encoded_record *record)
{
    int64_t start = (int64_t)sw_tokenizer_get_info(cutter->rules->tokenizer)->prefix.count;
    int64_t seq_len = cutter->rules->seq_len, room = seq_len - start;
    if (room < 2) return refuse_seq_len(cutter);
    SW_TRY(frame(cutter, record->ids, record->count, true));
    int64_t excess = (int64_t)cutter->ids.count - seq_len, prompt = (int64_t)record->first_count;
    int64_t skipped = sw_max(sw_min(excess, prompt - room / 2), 0);
    cutter->store->info.cut_count += excess > 0;
    if (skipped > 0)
        SW_TRY(frame(cutter, record->ids + skipped, record->count - (size_t)skipped, true));

    size_t length = (size_t)sw_min((int64_t)cutter->ids.count, seq_len);
    if (cutter->labels_prompts)
        return sw_token_store_add(cutter->store, cutter->ids.items, NULL, length);
    cutter->labels.count = 0;
    SW_TRY(sw_ids_append(&cutter->labels, cutter->ids.items, length));
    for (int64_t i = 0; i < start + prompt - skipped; i++) cutter->labels.items[i] = SW_NO_LABEL;
    return sw_token_store_add(cutter->store, cutter->ids.items, cutter->labels.items, length);
}

/* The first token is never predicted. */
static bool has_label(const int32_t *labels, size_t count)
{
    for (size_t i = 1; i < count; i++)
        if (labels[i] != SW_NO_LABEL) return true;
    return false;
}

/* A chat that is too long loses its end, as in TRL. */
static sw_status add_chat(sw_cutter *cutter, const sw_encoded_record *record)
{
    sw_dataset_info *info = &cutter->store->info;
    size_t length = (size_t)sw_min((int64_t)record->count, cutter->rules->seq_len);
    if (has_label(record->labels, length)) {
        info->cut_count += length < record->count;
        return sw_token_store_add(cutter->store, record->ids, record->labels, length);
    }
    if (has_label(record->labels, record->count))
        info->cut_off_count++;
    else
        info->empty_count++;
    return SW_OK;
}

sw_status sw_cutter_add(void *context, const sw_encoded_record *record)
{
    sw_cutter *cutter = context;
    sw_dataset_info *info = &cutter->store->info;
    info->record_count++;
    if (record->stream_id_bits) return pack_stream(cutter, record);
    SW_TRY(sw_check_vocabulary(cutter->rules, record->ids, record->count, false));
    if (record->kind == SW_RECORD_TOKENS) return add_tokenized(cutter, record);
    if (record->kind == SW_RECORD_CHAT) return add_chat(cutter, record);
    if (record->kind == SW_RECORD_PAIR && cutter->rules->kind != SW_SAMPLES_CAUSAL)
        return SW_FAIL(SW_ERR_INPUT, "a prompt and its completion need a model that continues "
                                     "text; for this one, choose a column with --text-column");
    if (record->count == record->first_count) {
        info->empty_count++;
        return SW_OK;
    }
    if (record->kind == SW_RECORD_PAIR) return add_pair(cutter, record);
    return cutter->rules->kind == SW_SAMPLES_CAUSAL ? pack_text(cutter, record)
                                                    : split_text(cutter, record);
}

sw_status sw_cutter_finish(sw_cutter *cutter)
{
    /* An end token by itself has nothing to predict. */
    if (cutter->packed.count < 2) return SW_OK;
    return sw_token_store_add(cutter->store, cutter->packed.items, NULL, cutter->packed.count);
}

void sw_cutter_free(sw_cutter *cutter)
{
    sw_ids_free(&cutter->packed);
    sw_ids_free(&cutter->ids);
    sw_ids_free(&cutter->labels);
}
