/* All that the trainer's ranks tell each other between two steps, in one collective. Its numbers
 * are whole, so that their sums don't depend on the ranks. */
#ifndef SW_TRAIN_STEP_NEWS_H
#define SW_TRAIN_STEP_NEWS_H

#include <shardwright/comm.h>

typedef struct sw_step_news {
    int64_t token_count, wait_ns;      /* of the last step; a sample of features is one token */
    int64_t sent_bytes, message_count; /* the most of any rank */
    int64_t next_label_count;
    int32_t signal;                /* the highest that tells a rank to stop, or 0 */
    int32_t is_saving;             /* whether a rank is still busy with a save in the background */
    bool has_newcomer, wants_copy; /* under --min-ranks: as any rank sees it */
} sw_step_news;

/* Turns this rank's news into that of all. Collective. */
sw_status sw_step_news_share(sw_comm *comm, sw_step_news *news);

#endif
