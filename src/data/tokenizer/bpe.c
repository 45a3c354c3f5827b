/* Byte-level byte-pair encoding (Sennrich et al., 2016; Radford et al., 2019). The vocabulary
 * spells each byte as a visible character. That is undone once at loading, so words are taken as
 * bytes. */
#include "data/tokenizer/parts.h"

#include "data/utf8.h"

#define NO_SYMBOL (-1)

typedef struct sw_merge {
    uint64_t pair; /* 0 in a free slot */
    int32_t rank, id;
} merge;

typedef struct sw_symbol {
    int32_t id; /* SW_NO_TOKEN once its left neighbour has taken it in */
    int32_t previous, next;
} symbol;

/* Visible bytes spell themselves. The other 68 are spelled from U+0100 up. -1 for other codes. */
static int byte_spelled_by(int32_t code)
{
    if (code < 0x100) return code > ' ' && (code < 0x7F || code > 0xA0) && code != 0xAD ? code : -1;
    code -= 0x100;
    if (code <= ' ') return code;
    code += 0x7F - (' ' + 1);
    return code <= 0xA0 ? code : code == 0xA1 ? 0xAD : -1;
}

/* Appends the token's bytes, or nothing if it isn't spelled in bytes. */
static sw_status unspell(const char *token, size_t size, sw_buffer *out, bool *is_spelled)
{
    size_t start = out->size, used = start;
    SW_TRY(sw_buffer_resize(out, start + size));
    *is_spelled = true;
    for (size_t at = 0; at < size && *is_spelled;) {
        int byte = byte_spelled_by(sw_utf8_next(token, &at));
        *is_spelled = byte >= 0;
        out->data[used++] = (char)byte;
    }
    return sw_buffer_resize(out, *is_spelled ? used : start);
}

sw_status sw_bpe_decode(const char *token, sw_buffer *out)
{
    bool is_spelled;
    SW_TRY(unspell(token, strlen(token), out, &is_spelled));
    return is_spelled ? SW_OK : sw_buffer_append_text(out, token);
}

static uint64_t pair_of(int32_t left, int32_t right)
{
    return (uint64_t)(left + 1) << 32 | (uint32_t)right;
}

/* The pair's slot, or the free one where it belongs. */
static merge *find_merge(const sw_bpe *model, uint64_t pair)
{
    for (size_t at = pair * UINT64_C(0x9E3779B97F4A7C15) >> 32;; at++) {
        merge *slot = &model->merges[at & (model->merge_slot_count - 1)];
        if (slot->pair == pair || slot->pair == 0) return slot;
    }
}

/* The queue is a binary heap of rank << 32 | position: the lowest rank first, then the leftmost. */
static void enqueue(const sw_bpe *model, sw_bpe_scratch *scratch, int32_t position)
{
    if (position == NO_SYMBOL || scratch->symbols[position].next == NO_SYMBOL) return;
    const symbol *left = &scratch->symbols[position];
    const merge *found = find_merge(model, pair_of(left->id, scratch->symbols[left->next].id));
    if (found->pair == 0) return;
    uint64_t *queue = scratch->queue, key = (uint64_t)found->rank << 32 | (uint32_t)position;
    size_t at = scratch->queued++;
    for (; at > 0 && queue[(at - 1) / 2] > key; at = (at - 1) / 2) queue[at] = queue[(at - 1) / 2];
    queue[at] = key;
}

static uint64_t dequeue(sw_bpe_scratch *scratch)
{
    uint64_t *queue = scratch->queue, first = queue[0], moved = queue[--scratch->queued];
    size_t at = 0;
    for (size_t child = 1; child < scratch->queued; at = child, child = 2 * at + 1) {
        child += child + 1 < scratch->queued && queue[child + 1] < queue[child];
        if (queue[child] >= moved) break;
        queue[at] = queue[child];
    }
    queue[at] = moved;
    return first;
}

/* A byte with no token becomes the unknown token, or is dropped if there is none. */
static int32_t place_symbols(const sw_bpe *model, const char *word, size_t size, symbol *symbols)
{
    int32_t count = 0;
    bool was_unknown = false;
    for (size_t i = 0; i < size; i++) {
        int32_t id = model->id_of_byte[(unsigned char)word[i]];
        bool is_unknown = id == SW_NO_TOKEN;
        if (is_unknown && !(was_unknown && model->fuses_unknowns)) id = model->unk_id;
        was_unknown = is_unknown;
        if (id == SW_NO_TOKEN) continue;
        symbols[count] = (symbol){id, count - 1, count + 1};
        count++;
    }
    if (count > 0) symbols[count - 1].next = NO_SYMBOL;
    return count;
}

static sw_status merge_word(const sw_bpe *model, sw_bpe_scratch *scratch, const char *word,
                            size_t size, sw_ids *out)
{
    if (size > INT32_MAX) return SW_FAIL(SW_ERR_INPUT, "a word is longer than 2 GiB");
    SW_TRY(sw_reserve(&scratch->symbols, &scratch->symbol_capacity, size, sizeof(symbol)));
    /* Each merge takes one entry out and puts at most two in. */
    SW_TRY(sw_reserve(&scratch->queue, &scratch->queue_capacity, 2 * size, sizeof(uint64_t)));
    symbol *symbols = scratch->symbols;
    int32_t count = place_symbols(model, word, size, symbols);
    for (int32_t i = 0; i < count; i++) enqueue(model, scratch, i);

    while (scratch->queued > 0) {
        uint64_t key = dequeue(scratch);
        int32_t position = (int32_t)(uint32_t)key;
        symbol *left = &symbols[position];
        if (left->id == SW_NO_TOKEN || left->next == NO_SYMBOL) continue;
        symbol *right = &symbols[left->next];
        const merge *found = find_merge(model, pair_of(left->id, right->id));
        if (found->pair == 0 || (uint64_t)found->rank != key >> 32) continue; /* out of date */
        left->id = found->id;
        left->next = right->next;
        right->id = SW_NO_TOKEN;
        if (left->next != NO_SYMBOL) symbols[left->next].previous = position;
        enqueue(model, scratch, left->previous);
        enqueue(model, scratch, position);
    }
    for (int32_t at = 0; count > 0 && at != NO_SYMBOL; at = symbols[at].next)
        SW_TRY(sw_ids_push(out, symbols[at].id));
    return SW_OK;
}

sw_status sw_bpe_encode(const sw_bpe *model, sw_bpe_scratch *scratch, const char *word, size_t size,
                        sw_ids *out)
{
    const sw_string_entry *whole = sw_string_map_find(&model->whole_words, word, size);
    if (whole) return sw_ids_push(out, (int32_t)whole->value);
    return merge_word(model, scratch, word, size, out);
}

typedef struct loader {
    sw_bpe *model;
    sw_buffer text;
    sw_ids ids;
    sw_bpe_scratch scratch;
} loader;

static sw_status find_token(const sw_bpe *model, const char *token, size_t size, int32_t *id)
{
    const sw_string_entry *entry = sw_string_map_find(&model->vocab, token, size);
    if (!entry) return SW_FAIL(SW_ERR_INPUT, "\"%.*s\" is not in the vocabulary", (int)size, token);
    *id = (int32_t)entry->value;
    return SW_OK;
}

/* A merge is "left right" or ["left", "right"]. */
static sw_status read_merge(loader *load, const json_t *spec, int32_t rank)
{
    const char *left = json_string_value(json_is_array(spec) ? json_array_get(spec, 0) : spec);
    const char *right = json_string_value(json_array_get(spec, 1));
    size_t left_size = !left ? 0 : right ? strlen(left) : strcspn(left, " ");
    if (left && json_is_string(spec) && left[left_size]) right = left + left_size + 1;
    if (!left || !right) return SW_FAIL(SW_ERR_INPUT, "it must hold two tokens");

    sw_buffer *joined = &load->text;
    joined->size = 0;
    SW_TRY(sw_buffer_append(joined, left, left_size));
    SW_TRY(sw_buffer_append_text(joined, right));
    int32_t left_id, right_id, id;
    SW_TRY(find_token(load->model, left, left_size, &left_id));
    SW_TRY(find_token(load->model, right, strlen(right), &right_id));
    SW_TRY(find_token(load->model, joined->data, joined->size, &id));
    uint64_t pair = pair_of(left_id, right_id);
    *find_merge(load->model, pair) = (merge){pair, rank, id};
    return SW_OK;
}

static sw_status read_merges(loader *load, const json_t *merges)
{
    sw_bpe *model = load->model;
    model->merge_slot_count = 16;
    while (model->merge_slot_count < 2 * json_array_size(merges)) model->merge_slot_count *= 2;
    model->merges = sw_calloc(model->merge_slot_count, sizeof *model->merges);
    if (!model->merges) return SW_ERR_MEMORY;
    for (size_t i = 0; i < json_array_size(merges); i++) {
        sw_status status = read_merge(load, json_array_get(merges, i), (int32_t)i);
        if (status != SW_OK) return SW_FAIL_WITHIN(status, "merge %zu", i + 1);
    }
    return SW_OK;
}

/* Most words of a text are one token, and finding those beforehand saves merging them. */
static sw_status find_whole_words(loader *load, bool ignores_merges)
{
    sw_bpe *model = load->model;
    sw_buffer *word = &load->text;
    for (size_t i = 0; i < model->vocab.count; i++) {
        const sw_string_entry *entry = &model->vocab.entries[i];
        bool is_whole;
        word->size = load->ids.count = 0;
        SW_TRY(unspell(sw_string_map_key(&model->vocab, entry), entry->key_size, word, &is_whole));
        if (is_whole && !ignores_merges) {
            SW_TRY(merge_word(model, &load->scratch, word->data, word->size, &load->ids));
            is_whole = load->ids.count == 1 && load->ids.items[0] == entry->value;
        }
        if (is_whole)
            SW_TRY(sw_string_map_set(&model->whole_words, word->data, word->size, entry->value));
    }
    return SW_OK;
}

static sw_status read_vocab(sw_bpe *model, json_t *vocab)
{
    const char *token;
    json_t *value;
    for (int byte = 0; byte < 256; byte++) model->id_of_byte[byte] = SW_NO_TOKEN;
    json_object_foreach (vocab, token, value) {
        int32_t id;
        size_t end = 0;
        SW_TRY(sw_part_read_id(value, token, &id));
        SW_TRY(sw_string_map_set(&model->vocab, token, strlen(token), id));
        int byte = byte_spelled_by(sw_utf8_next(token, &end));
        if (byte >= 0 && token[end] == '\0') model->id_of_byte[byte] = id;
    }
    return SW_OK;
}

static sw_status refuse_options(const json_t *spec)
{
    static const char *const options[] = {"dropout", "continuing_subword_prefix",
                                          "end_of_word_suffix", "byte_fallback", NULL};
    for (const char *const *option = options; *option; option++) {
        const json_t *value = json_object_get(spec, *option);
        if (json_is_true(value) || json_number_value(value) != 0 || json_string_length(value) > 0)
            return SW_FAIL(SW_ERR_INPUT, "the BPE option %s is not supported", *option);
    }
    return SW_OK;
}

static sw_status read_model(loader *load, const json_t *spec)
{
    sw_bpe *model = load->model;
    const char *name = "model", *unk_token = NULL;
    json_t *vocab = NULL, *merges = NULL;
    bool ignores_merges = false;
    model->unk_id = SW_NO_TOKEN;
    SW_TRY(refuse_options(spec));
    SW_TRY(sw_json_get_bool(spec, "ignore_merges", name, &ignores_merges));
    SW_TRY(sw_json_get_bool(spec, "fuse_unk", name, &model->fuses_unknowns));
    SW_TRY(sw_json_get_string(spec, "unk_token", name, &unk_token));
    SW_TRY(sw_json_require(spec, "vocab", name));
    SW_TRY(sw_json_get_object(spec, "vocab", name, &vocab));
    SW_TRY(sw_json_require(spec, "merges", name));
    SW_TRY(sw_json_get_array(spec, "merges", name, &merges));
    SW_TRY(read_vocab(model, vocab));
    const sw_string_entry *unk =
        unk_token ? sw_string_map_find(&model->vocab, unk_token, strlen(unk_token)) : NULL;
    if (unk) model->unk_id = (int32_t)unk->value;
    if (unk_token && !unk && sw_ids_contain(model->id_of_byte, 256, SW_NO_TOKEN))
        return SW_FAIL(SW_ERR_INPUT, "the vocabulary lacks its unknown token, %s", unk_token);
    SW_TRY(read_merges(load, merges));
    return find_whole_words(load, ignores_merges);
}

sw_status sw_bpe_read(sw_bpe *model, const json_t *spec)
{
    loader load = {.model = model};
    sw_status status = read_model(&load, spec);
    sw_buffer_free(&load.text);
    sw_ids_free(&load.ids);
    sw_bpe_scratch_free(&load.scratch);
    return status;
}

void sw_bpe_scratch_free(sw_bpe_scratch *scratch)
{
    sw_free(scratch->symbols);
    sw_free(scratch->queue);
}

void sw_bpe_free(sw_bpe *model)
{
    sw_string_map_free(&model->vocab);
    sw_string_map_free(&model->whole_words);
    sw_free(model->merges);
}
