#include "base/random.h"

#include <math.h>

#include "base/maths.h"

sw_random sw_random_parent(uint64_t seed, sw_random_purpose purpose, uint64_t site, uint64_t step)
{
    sw_random root = {{(uint32_t)seed, (uint32_t)(seed >> 32)}, {(uint32_t)purpose, 0}};
    return sw_random_derive(sw_random_derive(root, site), step);
}

sw_random sw_random_make(uint64_t seed, sw_random_purpose purpose, uint64_t site, uint64_t step,
                         uint64_t sample)
{
    return sw_random_derive(sw_random_parent(seed, purpose, site, step), sample);
}

/* Box and Muller's transform. */
static void normal_pair(const uint32_t bits[2], float stddev, float out[2])
{
    float radius = stddev * sqrtf(-2.0F * (float)sw_log(((bits[0] >> 8) + 1) * 0x1p-24));
    float angle = (float)(bits[1] >> 8) * 0x1p-24F * 6.2831853F;
    sw_direction direction = sw_direction_of(angle);
    out[0] = radius * (float)direction.cosine;
    out[1] = radius * (float)direction.sine;
}

void sw_random_fill_normal(sw_random random, int64_t first, int64_t count, float stddev, float *out)
{
    int64_t end = first + count;
    for (int64_t element = first; element < end;) {
        sw_random_block block = sw_random_block_at(random, (uint64_t)element / 4);
        float values[4];
        normal_pair(block.word, stddev, values);
        normal_pair(block.word + 2, stddev, values + 2);
        for (int64_t lane = element % 4; lane < 4 && element < end; lane++, element++)
            out[element - first] = values[lane];
    }
}
