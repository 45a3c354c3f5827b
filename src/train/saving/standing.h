/* The lowest held-out loss of a run, and how long it has stood. Nothing here is collective. */
#ifndef SW_TRAIN_SAVING_STANDING_H
#define SW_TRAIN_SAVING_STANDING_H

#include <jansson.h>

#include "train/job/feed.h"

/* A zeroed one has seen no evaluation. */
typedef struct sw_standing {
    int64_t data;       /* which held-out data, since the losses of two sets don't compare */
    double loss;        /* the lowest */
    int64_t step;       /* the first that had it */
    int64_t miss_count; /* evaluations since */
    int64_t evaluated_step;
} sw_standing;

/* Never 0. */
int64_t sw_standing_data(const sw_feed *held_out);

/* Whether `loss` on `data` would take the place of the lowest. */
bool sw_standing_falls_to(const sw_standing *standing, int64_t data, double loss);

void sw_standing_add(sw_standing *standing, int64_t data, int64_t step, double loss);

/* Whether the evaluation of this step has been added. */
bool sw_standing_has(const sw_standing *standing, int64_t step);

/* NULL for a zeroed one, and without memory. */
json_t *sw_standing_to_json(const sw_standing *standing);

/* `object` may be NULL. `source` is for messages. */
sw_status sw_standing_from_json(const json_t *object, const char *source, sw_standing *out);

#endif
