/* Which elements dropout keeps. Masks are never stored: backward draws them again.
 *
 * A line is a row of activations, or one head's row of attention weights. Its elements get 16 bits
 * each, in groups of 128 that are cut from 16 Philox blocks so that vectors need no shuffling. */
#ifndef SW_NN_DROPOUT_H
#define SW_NN_DROPOUT_H

#include "base/random.h"

#define SW_DROPOUT_LEVELS 65536
#define SW_DROPOUT_GROUP 128
#define SW_DROPOUT_GROUP_BLOCKS 16

/* Where a row came from, so that its mask doesn't depend on its place in a micro-batch. */
typedef struct sw_origin {
    int64_t sample_id;
    int64_t position;
} sw_origin;

typedef struct sw_dropout {
    uint32_t threshold; /* an element whose bits are below it is dropped; 0 keeps all */
    uint64_t seed, site, step;
    const sw_origin *origins; /* one a row */
} sw_dropout;

typedef struct sw_dropout_line {
    uint32_t threshold;
    float scale; /* of what is kept */
    sw_random random;
    int64_t sample_id; /* that `random` is for */
    uint64_t first_block;
} sw_dropout_line;

/* Moves `line`, which starts zeroed, to a row and head. That is quick within one sample. */
static inline void sw_dropout_seek(sw_dropout_line *line, const sw_dropout *dropout, int64_t row,
                                   int64_t head, int64_t head_count)
{
    if (!dropout->threshold) return;
    sw_origin origin = dropout->origins[row];
    if (!line->threshold || line->sample_id != origin.sample_id)
        *line = (sw_dropout_line){
            .threshold = dropout->threshold,
            .scale = (float)SW_DROPOUT_LEVELS / (float)(SW_DROPOUT_LEVELS - dropout->threshold),
            .random = sw_random_make(dropout->seed, SW_RANDOM_DROPOUT, dropout->site, dropout->step,
                                     (uint64_t)origin.sample_id),
            .sample_id = origin.sample_id};
    line->first_block = (uint64_t)(origin.position * head_count + head) << 32;
}

/* What an element is multiplied by. */
static inline float sw_dropout_factor(const sw_dropout_line *line, int64_t element)
{
    if (!line->threshold) return 1;
    int64_t group = element / SW_DROPOUT_GROUP, index = element % SW_DROPOUT_GROUP;
    int64_t block = group * SW_DROPOUT_GROUP_BLOCKS + index % 64 / 4;
    sw_random_block bits = sw_random_block_at(line->random, line->first_block + (uint64_t)block);
    uint32_t word = bits.word[index / 64 * 2 + index % 4 / 2];
    return (word >> (index % 2 * 16) & 0xffffU) < line->threshold ? 0 : line->scale;
}

#endif
