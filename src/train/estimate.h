/* The memory and traffic of a run, worked out without allocating it. Nothing here is collective. */
#ifndef SW_TRAIN_ESTIMATE_H
#define SW_TRAIN_ESTIMATE_H

#include <shardwright/plan.h>

#include "train/source.h"

typedef struct sw_cluster {
    int rank_count;
    int ranks_per_host; /* 0 puts all on one host */
    int thread_count;   /* of each rank */
} sw_cluster;

/* For the rank that needs most, with samples of full length. The dataset is not counted. */
typedef struct sw_estimate {
    sw_strategy strategy;
    sw_plan engine;
    int64_t activation_bytes;
    int64_t process_bytes; /* code, libraries and stacks */
    int64_t peak_bytes;
} sw_estimate;

sw_status sw_estimate_run(const sw_source *source, const sw_settings *settings,
                          const sw_cluster *cluster, sw_estimate *out);

/* Elements in all of the model's parameters. */
int64_t sw_count_parameters(const sw_source *source);

#endif
