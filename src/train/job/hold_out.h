/* Which samples --eval-fraction holds out. The samples are cut into as many stretches as are held
 * out, and one of each is picked at random, the same in every run. So both parts keep the files'
 * order, sorted data is covered evenly, and nothing is stored. */
#ifndef SW_TRAIN_JOB_HOLD_OUT_H
#define SW_TRAIN_JOB_HOLD_OUT_H

#include <stdint.h>

typedef struct sw_hold_out {
    int64_t total;
    int64_t count; /* of those held out; below the total, and may be 0 */
} sw_hold_out;

/* The index among all samples of a held-out one, and of one of the rest. */
int64_t sw_held_out_sample(sw_hold_out split, int64_t index);
int64_t sw_kept_sample(sw_hold_out split, int64_t index);

#endif
