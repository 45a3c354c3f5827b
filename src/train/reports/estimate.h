/* The memory and traffic of a run, worked out without allocating it. Nothing here is collective. */
#ifndef SW_TRAIN_REPORTS_ESTIMATE_H
#define SW_TRAIN_REPORTS_ESTIMATE_H

#include <shardwright/plan.h>

#include "train/source/source.h"

typedef struct sw_cluster {
    int rank_count;
    int ranks_per_host;
    int thread_count; /* of each rank */
    bool maps_memory;
} sw_cluster;

/* For the rank that needs most, with samples of full length. The dataset is not counted. On a GPU
 * it is that GPU's memory, without what CUDA and NCCL take for themselves. */
typedef struct sw_estimate {
    sw_strategy strategy;
    sw_plan engine;
    int64_t activation_bytes;
    int64_t process_bytes; /* code, libraries and stacks */
    int64_t state_bytes;   /* its share of what a checkpoint holds */
    int64_t backup_bytes;  /* copies of that, under --min-ranks */
    int64_t peak_bytes;
    int64_t least_link_bytes; /* engine.link_bytes under --sum-group auto */
} sw_estimate;

sw_status sw_estimate_run(const sw_source *source, const sw_settings *settings,
                          const sw_cluster *cluster, sw_estimate *out);

/* How much less --sum-group auto would send between hosts, or 0 if that is little. */
int sw_estimate_saving_percent(const sw_estimate *estimate);

typedef struct sw_advice {
    char text[256];
} sw_advice;

/* For a run that needs more than `limit_bytes` a rank: the flags that would make it fit. */
sw_status sw_estimate_advise(const sw_source *source, const sw_settings *settings,
                             const sw_cluster *cluster, int64_t limit_bytes, sw_advice *out);

/* Elements, with tied tensors counted once. */
typedef struct sw_parameter_count {
    int64_t all, frozen;
} sw_parameter_count;

sw_parameter_count sw_count_parameters(const sw_source *source);

#endif
