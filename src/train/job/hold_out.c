#include "train/job/hold_out.h"

#include "base/random.h"

#define SITE_HOLD_OUT 1

__extension__ typedef __int128 wide;

static int64_t stretch_start(sw_hold_out split, int64_t stretch)
{
    return (int64_t)((wide)stretch * split.total / split.count);
}

int64_t sw_held_out_sample(sw_hold_out split, int64_t index)
{
    int64_t start = stretch_start(split, index), length = stretch_start(split, index + 1) - start;
    sw_random random = sw_random_make(0, SW_RANDOM_SHUFFLE, SITE_HOLD_OUT, 0, 0);
    return start +
           (int64_t)((wide)sw_random_block_at(random, (uint64_t)index).word[0] * length >> 32);
}

int64_t sw_kept_sample(sw_hold_out split, int64_t index)
{
    if (split.count == 0) return index;
    /* The last stretch with no more than `index` kept samples before it. */
    int64_t stretch =
        (int64_t)(((wide)(index + 1) * split.count - 1) / (split.total - split.count));
    return index + stretch + (index + stretch >= sw_held_out_sample(split, stretch));
}
