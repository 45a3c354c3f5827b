#include "data/sampling.h"

#include "base/random.h"

#define FEISTEL_ROUNDS 8
#define FEISTEL_MIN_HALF_BITS 3 /* narrower halves shuffle a few samples unevenly */

/* The probability as a bound on a uniform 32-bit number. */
#define CHANCE(probability) ((uint32_t)((probability)*0x1p32))

enum {
    SITE_PICK,
    SITE_REPLACE
};

static uint64_t feistel(sw_random random, int half_bits, uint64_t value)
{
    uint64_t half_mask = ((uint64_t)1 << half_bits) - 1;
    uint64_t left = value >> half_bits, right = value & half_mask;
    for (uint64_t round = 0; round < FEISTEL_ROUNDS; round++) {
        uint64_t mixed =
            left ^ (sw_random_block_at(random, round << 32 | right).word[0] & half_mask);
        left = right;
        right = mixed;
    }
    return left << half_bits | right;
}

/* A Feistel network permutes a power of four. Applying it until the value is in range again
 * permutes the range (Black and Rogaway, "Ciphers with arbitrary finite domains", 2002). */
int64_t sw_shuffle_at(uint64_t seed, int64_t epoch, int64_t sample_count, int64_t position)
{
    sw_random random = sw_random_make(seed, SW_RANDOM_SHUFFLE, 0, (uint64_t)epoch, 0);
    int half_bits = FEISTEL_MIN_HALF_BITS;
    while ((uint64_t)(sample_count - 1) >> half_bits >> half_bits != 0) half_bits++;
    uint64_t value = (uint64_t)position;
    do value = feistel(random, half_bits, value);
    while (value >= (uint64_t)sample_count);
    return (int64_t)value;
}

sw_masking sw_masking_for(const sw_tokenizer *tokenizer, uint64_t seed)
{
    const sw_tokenizer_info *info = sw_tokenizer_get_info(tokenizer);
    return (sw_masking){seed, info->mask_id, info->vocab_size, info->special.items,
                        info->special.count};
}

static sw_random masking_random(const sw_masking *masking, uint64_t site, int64_t epoch,
                                const sw_sample *sample)
{
    return sw_random_make(epoch == SW_EVAL_EPOCH ? 0 : masking->seed, SW_RANDOM_MASKING, site,
                          (uint64_t)epoch, (uint64_t)sample->index);
}

static bool is_special(const sw_masking *masking, int32_t id)
{
    return sw_ids_contain(masking->special_ids, masking->special_count, id);
}

/* Counts the sample's labels, and writes them unless `labels` is NULL. */
static int64_t pick_labels(const sw_masking *masking, int64_t epoch, const sw_sample *sample,
                           int32_t *labels)
{
    sw_random random = masking_random(masking, SITE_PICK, epoch, sample);
    sw_random_block block = {{0}};
    int64_t count = 0;
    for (int64_t i = 0; i < sample->length; i++) {
        int32_t label = SW_NO_LABEL;
        if (sample->labels) {
            label = sample->labels[i];
        } else {
            if (i % 4 == 0) block = sw_random_block_at(random, (uint64_t)i / 4);
            if (block.word[i % 4] < CHANCE(0.15) && !is_special(masking, sample->ids[i]))
                label = sample->ids[i];
        }
        if (labels) labels[i] = label;
        count += label != SW_NO_LABEL;
    }
    return count;
}

int64_t sw_masking_count(const sw_masking *masking, int64_t epoch, const sw_sample *sample)
{
    return pick_labels(masking, epoch, sample, NULL);
}

int64_t sw_masking_apply(const sw_masking *masking, int64_t epoch, const sw_sample *sample,
                         int32_t *ids, int32_t *labels)
{
    memcpy(ids, sample->ids, (size_t)sample->length * sizeof *ids);
    int64_t count = pick_labels(masking, epoch, sample, labels);
    if (sample->labels) return count;

    sw_random random = masking_random(masking, SITE_REPLACE, epoch, sample);
    for (int64_t i = 0; i < sample->length; i++) {
        if (labels[i] == SW_NO_LABEL) continue;
        sw_random_block block = sw_random_block_at(random, (uint64_t)i);
        if (block.word[0] < CHANCE(0.8))
            ids[i] = masking->mask_id;
        else if (block.word[0] < CHANCE(0.9))
            ids[i] = (int32_t)((uint64_t)block.word[1] * (uint64_t)masking->vocab_size >> 32);
    }
    return count;
}

int64_t sw_next_token_count(const sw_sample *sample)
{
    if (!sample->labels) return sample->length - 1;
    int64_t count = 0;
    for (int64_t i = 1; i < sample->length; i++) count += sample->labels[i] != SW_NO_LABEL;
    return count;
}

int64_t sw_next_token_apply(const sw_sample *sample, int32_t *ids, int32_t *labels)
{
    const int32_t *targets = sample->labels ? sample->labels : sample->ids;
    memcpy(ids, sample->ids, (size_t)sample->length * sizeof *ids);
    memcpy(labels, targets + 1, (size_t)(sample->length - 1) * sizeof *labels);
    labels[sample->length - 1] = SW_NO_LABEL;
    return sw_next_token_count(sample);
}
