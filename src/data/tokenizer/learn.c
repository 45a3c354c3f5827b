/* Learns a WordPiece vocabulary. It starts from single characters. Each round splits the words
 * with the vocabulary so far, and adds the commonest joins of two neighbouring pieces. */
#include "data/tokenizer/pipeline.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "data/utf8.h"

#define SPECIAL_TOKENS "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n"
#define SPECIAL_TOKEN_COUNT 5
#define GROWTH_DIVISOR 8 /* a round grows the vocabulary by an eighth at most */
#define MIN_JOIN_COUNT 2

typedef struct learner {
    sw_tokenizer *tokenizer;         /* splits as the result will; only its model grows */
    sw_string_map words, candidates; /* to how often they occur */
    sw_normalizer_scratch normalized;
    sw_splitter splitter;
    sw_buffer scratch, vocab_txt;
} learner;

typedef sw_status (*proposer)(learner *learn, const char *word, size_t size, int64_t count);

static sw_status tally(sw_string_map *counts, const char *key, size_t size, int64_t count)
{
    sw_string_entry *entry = sw_string_map_insert(counts, key, size);
    if (!entry) return SW_ERR_MEMORY;
    entry->value += count;
    return SW_OK;
}

static sw_status count_word(void *context, const sw_passage *word)
{
    learner *learn = context;
    if (sw_wordpiece_is_too_long(&learn->tokenizer->wordpiece, word->text, word->size))
        return SW_OK;
    return tally(&learn->words, word->text, word->size, 1);
}

static sw_status count_words(void *context, const sw_record *record)
{
    learner *learn = context;
    if (!record->text) return SW_OK;
    sw_passage passage = {record->text, record->text_size, NULL};
    SW_TRY(sw_normalizer_apply(&learn->tokenizer->normalizer, &learn->normalized, &passage));
    return sw_splitter_run(&learn->splitter, &passage);
}

static sw_status propose(learner *learn, const char *word, sw_text_span span, int64_t count)
{
    sw_buffer *token = &learn->scratch;
    token->size = 0;
    if (span.begin > 0) SW_TRY(sw_buffer_append_text(token, learn->tokenizer->wordpiece.prefix));
    SW_TRY(sw_buffer_append(token, word + span.begin, span.end - span.begin));
    return tally(&learn->candidates, token->data, token->size, count);
}

static sw_status propose_characters(learner *learn, const char *word, size_t size, int64_t count)
{
    for (sw_text_span span = {0}; span.end < size; span.begin = span.end) {
        sw_utf8_next(word, &span.end);
        SW_TRY(propose(learn, word, span, count));
    }
    return SW_OK;
}

/* A join is never in the vocabulary yet, or the longest match would have taken it. */
static sw_status propose_joins(learner *learn, const char *word, size_t size, int64_t count)
{
    for (size_t previous = 0, at = 0; at < size;) {
        const sw_string_entry *piece =
            sw_wordpiece_match(&learn->tokenizer->wordpiece, word, size, at);
        if (!piece) break;
        if (at > 0)
            SW_TRY(propose(learn, word, (sw_text_span){previous, at + piece->key_size}, count));
        previous = at;
        at += piece->key_size;
    }
    return SW_OK;
}

/* Ties go by spelling, so that the order of the records doesn't matter. */
static int commonest_first(const void *left, const void *right, void *map)
{
    const sw_string_entry *a = left, *b = right;
    if (a->value != b->value) return a->value > b->value ? -1 : 1;
    return strcmp(sw_string_map_key(map, a), sw_string_map_key(map, b));
}

static sw_status run_round(learner *learn, proposer propose_from, int64_t min_count,
                           int64_t target_size)
{
    sw_string_map *candidates = &learn->candidates;
    sw_string_map_free(candidates);
    for (size_t i = 0; i < learn->words.count; i++) {
        const sw_string_entry *word = &learn->words.entries[i];
        SW_TRY(propose_from(learn, sw_string_map_key(&learn->words, word), word->key_size,
                            word->value));
    }
    if (candidates->count == 0) return SW_OK;
    /* Sorting spoils the map for look-ups, and none follow. */
    qsort_r(candidates->entries, candidates->count, sizeof *candidates->entries, commonest_first,
            candidates);

    sw_wordpiece *model = &learn->tokenizer->wordpiece;
    for (size_t i = 0; i < candidates->count && (int64_t)model->vocab.count < target_size; i++) {
        const sw_string_entry *entry = &candidates->entries[i];
        if (entry->value < min_count) break;
        const char *token = sw_string_map_key(candidates, entry);
        SW_TRY(sw_wordpiece_add(model, token, entry->key_size, (int32_t)model->vocab.count));
        SW_TRY(sw_buffer_append_text(&learn->vocab_txt, token));
        SW_TRY(sw_buffer_append_text(&learn->vocab_txt, "\n"));
    }
    return SW_OK;
}

static sw_status learn_vocab(learner *learn, const sw_data_source *source, int64_t vocab_size)
{
    SW_TRY(sw_buffer_append_text(&learn->vocab_txt, SPECIAL_TOKENS));
    SW_TRY(sw_tokenizer_from_vocab(&learn->vocab_txt, &learn->tokenizer));
    learn->splitter = (sw_splitter){.pre_tokenizer = &learn->tokenizer->pre_tokenizer,
                                    .take_word = count_word,
                                    .context = learn};
    SW_TRY(sw_records_visit(source, count_words, learn));
    SW_TRY(run_round(learn, propose_characters, 1, vocab_size));
    const sw_string_map *vocab = &learn->tokenizer->wordpiece.vocab;
    for (int64_t size = 0; size < (int64_t)vocab->count && (int64_t)vocab->count < vocab_size;) {
        size = (int64_t)vocab->count;
        SW_TRY(run_round(learn, propose_joins, MIN_JOIN_COUNT,
                         sw_min(vocab_size, size + sw_ceil_div(size, GROWTH_DIVISOR))));
    }
    return SW_OK;
}

sw_status sw_vocab_learn(const sw_data_source *source, int32_t vocab_size, sw_buffer *vocab_txt)
{
    if (vocab_size < SPECIAL_TOKEN_COUNT || vocab_size > SW_MAX_TOKEN_ID + 1)
        return SW_FAIL(SW_ERR_ARGUMENT, "a vocabulary must have from %d to %d tokens, not %d",
                       SPECIAL_TOKEN_COUNT, SW_MAX_TOKEN_ID + 1, (int)vocab_size);
    learner learn = {0};
    sw_status status = learn_vocab(&learn, source, vocab_size);
    *vocab_txt = learn.vocab_txt;
    sw_tokenizer_destroy(learn.tokenizer);
    sw_string_map_free(&learn.words);
    sw_string_map_free(&learn.candidates);
    sw_normalizer_scratch_free(&learn.normalized);
    sw_splitter_free(&learn.splitter);
    sw_buffer_free(&learn.scratch);
    return status;
}
