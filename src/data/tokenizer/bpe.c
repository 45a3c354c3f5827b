#include "data/tokenizer/bpe.h"

#include "data/tokenizer/byte_spelling.h"
#include "data/utf8.h"

#define NO_SYMBOL (-1)
#define SENTENCEPIECE_SPACE 0x2581
#define LONG_RUN_BYTES 48

typedef struct sw_symbol {
    int32_t id; /* SW_NO_TOKEN once its left neighbour has taken it in */
    int32_t previous, next, size;
} symbol;

/* The queue is a binary heap of rank << 32 | position: the lowest rank first, then the leftmost. */
static void enqueue(const sw_bpe *model, sw_bpe_scratch *scratch, int32_t position)
{
    if (position == NO_SYMBOL || scratch->symbols[position].next == NO_SYMBOL) return;
    const symbol *left = &scratch->symbols[position];
    const sw_merge *found =
        sw_bpe_find_merge(model, sw_bpe_pair(left->id, scratch->symbols[left->next].id));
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

typedef struct placing {
    const sw_bpe *model;
    symbol *symbols;
    int32_t count;
    int32_t unknown_size; /* of an unknown token that waits for the next known one */
} placing;

static inline void place(placing *word, int32_t id, int32_t size)
{
    word->symbols[word->count] = (symbol){id, word->count - 1, word->count + 1, size};
    word->count++;
}

static inline void end_unknown(placing *word)
{
    if (word->unknown_size == 0) return;
    place(word, word->model->unk_id, word->unknown_size);
    word->unknown_size = 0;
}

/* What has no token becomes the unknown token, or is dropped if there is none. */
static inline void place_any(placing *word, int32_t id, int32_t size)
{
    if (id != SW_NO_TOKEN || !word->model->fuses_unknowns) end_unknown(word);
    if (id != SW_NO_TOKEN)
        place(word, id, size);
    else if (word->model->unk_id != SW_NO_TOKEN)
        word->unknown_size += size;
}

static void place_character(placing *word, const char *text, size_t size)
{
    const int32_t *id_of_byte = word->model->id_of_byte;
    const sw_string_entry *known = sw_string_map_find(&word->model->vocab, text, size);
    bool falls_back = !known;
    for (size_t i = 0; falls_back && i < size; i++)
        falls_back = id_of_byte[(unsigned char)text[i]] != SW_NO_TOKEN;
    for (size_t i = 0; falls_back && i < size; i++)
        place(word, id_of_byte[(unsigned char)text[i]], 1);
    if (!falls_back) place_any(word, known ? (int32_t)known->value : SW_NO_TOKEN, (int32_t)size);
}

static int32_t place_symbols(const sw_bpe *model, const char *text, size_t size, symbol *symbols)
{
    placing word = {.model = model, .symbols = symbols};
    if (model->is_byte_level) {
        for (size_t i = 0; i < size; i++)
            place_any(&word, model->id_of_byte[(unsigned char)text[i]],
                      sw_byte_spelled_size(text[i]));
    } else {
        for (size_t begin = 0, end = 0; begin < size; begin = end) {
            sw_utf8_next(text, &end);
            place_character(&word, text + begin, end - begin);
        }
    }
    end_unknown(&word);
    if (word.count > 0) symbols[word.count - 1].next = NO_SYMBOL;
    return word.count;
}

sw_status sw_bpe_merge(const sw_bpe *model, sw_bpe_scratch *scratch, const char *word, size_t size,
                       sw_ids *out, sw_ids *sizes)
{
    if (size > INT32_MAX / 2) return SW_FAIL(SW_ERR_INPUT, "a word is longer than 1 GiB");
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
        const sw_merge *found = sw_bpe_find_merge(model, sw_bpe_pair(left->id, right->id));
        if (found->pair == 0 || (uint64_t)found->rank != key >> 32) continue; /* out of date */
        left->id = found->id;
        left->size += right->size;
        left->next = right->next;
        right->id = SW_NO_TOKEN;
        if (left->next != NO_SYMBOL) symbols[left->next].previous = position;
        enqueue(model, scratch, left->previous);
        enqueue(model, scratch, position);
    }
    for (int32_t at = 0; count > 0 && at != NO_SYMBOL; at = symbols[at].next) {
        SW_TRY(sw_ids_push(out, symbols[at].id));
        if (sizes) SW_TRY(sw_ids_push(sizes, symbols[at].size));
    }
    return SW_OK;
}

static sw_status push_whole(const sw_bpe *model, const sw_string_entry *whole, sw_ids *out,
                            sw_ids *sizes)
{
    SW_TRY(sw_ids_push(out, (int32_t)whole->value));
    if (!sizes) return SW_OK;
    const char *word = sw_string_map_key(&model->whole_words, whole);
    int32_t size = 0;
    for (size_t i = 0; i < whole->key_size; i++)
        size += model->is_byte_level ? sw_byte_spelled_size(word[i]) : 1;
    return sw_ids_push(sizes, size);
}

/* Whether no merge can ever join the characters [before, at) and [at, after). */
static bool is_safe_cut(const sw_bpe *model, const char *text, size_t before, size_t at,
                        size_t after)
{
    return !sw_string_map_find(&model->joints, text + before, after - before) &&
           sw_string_map_find(&model->vocab, text + before, at - before) &&
           sw_string_map_find(&model->vocab, text + at, after - at);
}

static sw_status encode_run(const sw_bpe *model, sw_bpe_scratch *scratch, const char *run,
                            size_t size, sw_ids *out, sw_ids *sizes)
{
    const sw_string_entry *whole =
        model->ignores_merges ? NULL : sw_string_map_find(&model->whole_words, run, size);
    return whole ? push_whole(model, whole, out, sizes)
                 : sw_bpe_merge(model, scratch, run, size, out, sizes);
}

/* Llama 2's "word" is a whole text. Cutting it where no merge reaches across gives the same tokens
 * from short runs, most of which are whole words. */
static sw_status encode_in_runs(const sw_bpe *model, sw_bpe_scratch *scratch, const char *text,
                                size_t size, sw_ids *out, sw_ids *sizes)
{
    size_t begin = 0;
    for (size_t before = 0, at = 0, after = 0; at < size; before = at, at = after) {
        bool is_space = sw_utf8_next(text, &after) == SENTENCEPIECE_SPACE;
        bool is_worth_trying = at > begin && (is_space || at - begin >= LONG_RUN_BYTES);
        if (!is_worth_trying || !is_safe_cut(model, text, before, at, after)) continue;
        SW_TRY(encode_run(model, scratch, text + begin, at - begin, out, sizes));
        begin = at;
    }
    return encode_run(model, scratch, text + begin, size - begin, out, sizes);
}

sw_status sw_bpe_encode(const sw_bpe *model, sw_bpe_scratch *scratch, const char *word, size_t size,
                        sw_ids *out, sw_ids *sizes)
{
    const sw_string_entry *whole = sw_string_map_find(&model->whole_words, word, size);
    if (whole) return push_whole(model, whole, out, sizes);
    return model->is_byte_level ? sw_bpe_merge(model, scratch, word, size, out, sizes)
                                : encode_in_runs(model, scratch, word, size, out, sizes);
}

void sw_bpe_scratch_free(sw_bpe_scratch *scratch)
{
    sw_free(scratch->symbols);
    sw_free(scratch->queue);
}
