/* Byte-pair encoding (Sennrich et al., 2016), over the characters of a word, or after a ByteLevel
 * pre-tokenizer over its bytes. The spelling of those is undone once, at loading. */
#ifndef SW_DATA_TOKENIZER_BPE_H
#define SW_DATA_TOKENIZER_BPE_H

#include "base/json.h"
#include "data/ids.h"
#include "data/tokenizer/string_map.h"

typedef struct sw_merge {
    uint64_t pair; /* 0 in a free slot */
    int32_t rank, id;
} sw_merge;

/* Start from {0}. */
typedef struct sw_bpe {
    bool is_byte_level, ignores_merges, fuses_unknowns;
    sw_string_map vocab;
    sw_string_map whole_words; /* the bytes of words that become one token, to its id */
    sw_merge *merges;          /* a hash table by pair of ids */
    size_t merge_slot_count;
    int32_t id_of_byte[256]; /* over characters, those of the fallback, such as <0x0A> */
    int32_t unk_id;
    /* Over characters: each pair of them that some merge has on either side of its joint. */
    sw_string_map joints;
} sw_bpe;

/* One for each thread. */
typedef struct sw_bpe_scratch {
    struct sw_symbol *symbols;
    uint64_t *queue;
    size_t symbol_capacity, queue_capacity, queued;
} sw_bpe_scratch;

sw_status sw_bpe_read(sw_bpe *model, const json_t *spec, bool is_byte_level);
void sw_bpe_free(sw_bpe *model);

/* `sizes`, which may be NULL, gets how many bytes each token covers, in the vocabulary's
 * spelling. */
sw_status sw_bpe_encode(const sw_bpe *model, sw_bpe_scratch *scratch, const char *word, size_t size,
                        sw_ids *out, sw_ids *sizes);
/* The same by the merges alone. */
sw_status sw_bpe_merge(const sw_bpe *model, sw_bpe_scratch *scratch, const char *word, size_t size,
                       sw_ids *out, sw_ids *sizes);
void sw_bpe_scratch_free(sw_bpe_scratch *scratch);

static inline uint64_t sw_bpe_pair(int32_t left, int32_t right)
{
    return (uint64_t)(left + 1) << 32 | (uint32_t)right;
}

/* The pair's slot, or the free one where it belongs. */
static inline sw_merge *sw_bpe_find_merge(const sw_bpe *model, uint64_t pair)
{
    for (size_t at = pair * UINT64_C(0x9E3779B97F4A7C15) >> 32;; at++) {
        sw_merge *slot = &model->merges[at & (model->merge_slot_count - 1)];
        if (slot->pair == pair || slot->pair == 0) return slot;
    }
}

#endif
