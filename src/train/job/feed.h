/* A feed turns stretches of a dataset into micro-batches. What it gives depends on the stretch
 * alone, so any rank can make any micro-batch. Nothing here is collective. */
#ifndef SW_TRAIN_JOB_FEED_H
#define SW_TRAIN_JOB_FEED_H

#include "train/source/source.h"

typedef struct sw_feed sw_feed;

/* Positions [first, first + count) in an epoch's order. SW_EVAL_EPOCH has the files' order. */
typedef struct sw_stretch {
    int64_t epoch, first, count;
} sw_stretch;

/* Loads the files and checks that they suit the model. Borrows `source`, which must outlive the
 * feed. `whereabouts` is as in sw_token_rules. Release `*out` with sw_feed_destroy() whatever the
 * outcome. */
sw_status sw_feed_create(const sw_source *source, const sw_settings *settings,
                         const sw_paths *paths, int thread_count, const sw_observer *observer,
                         sw_buffer *whereabouts, sw_feed **out);
/* Moves a share of the feed's samples, rounded up, to a new one, which it must outlive. Release
 * `*out` with sw_feed_destroy() whatever the outcome. */
sw_status sw_feed_hold_out(sw_feed *feed, const sw_settings *settings, sw_feed **out);
/* Accepts NULL. */
void sw_feed_destroy(sw_feed *feed);

const sw_dataset_info *sw_feed_info(const sw_feed *feed);
/* What the sample ids of its batches refer to. */
const sw_dataset *sw_feed_dataset(const sw_feed *feed);
/* As sw_dataset_labels(). */
const sw_label_set *sw_feed_labels(const sw_feed *feed);
/* Among the tokens in one of `part_count` parts of the files, held out or not, and their masks. */
int32_t sw_feed_highest_id(const sw_feed *feed, int part, int part_count);
int64_t sw_feed_microbatch_count(const sw_feed *feed, sw_stretch stretch);
/* Of micro-batch `index`, without making it. */
int64_t sw_feed_label_count(const sw_feed *feed, sw_stretch stretch, int64_t index);

/* Micro-batch `index` of a stretch, with `step` left 0. Its arrays last until the next call. */
sw_batch sw_feed_microbatch(sw_feed *feed, sw_stretch stretch, int64_t index);

#endif
