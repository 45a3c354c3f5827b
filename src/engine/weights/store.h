/* This rank's shards of the weights: in fp32 unless they are masterless, and rounded to the compute
 * type. */
#ifndef SW_ENGINE_STORE_H
#define SW_ENGINE_STORE_H

#include "base/pool.h"
#include "engine/site.h"

/* A thread's task: a stretch of one tensor within this rank's shard. */
typedef struct sw_span {
    int param, unit;
    sw_range range;
} sw_span;

typedef struct sw_worker_sum {
    sw_exact_sum sum;
    char apart[64]; /* from the next worker's cache line */
} sw_worker_sum;

typedef struct sw_store {
    const sw_site *site;
    /* A shard group that maps each other's memory has one buffer of whole units together, so that
     * reading a unit copies nothing. Otherwise a window holds only its rank's shards. */
    bool is_whole;
    sw_window master, compute_copy;
    sw_span *spans; /* those of a tensor follow each other */
    int64_t span_count;
    sw_worker_sum *worker_sums; /* on the device */
} sw_store;

/* Free it after a failure too, which is locked. Opening is collective. */
sw_status sw_store_init(sw_store *self, const sw_site *site);
sw_status sw_store_open(sw_store *self, sw_call call);
void sw_store_free(sw_store *self);

/* The threads that sw_store_run_spans() uses. */
int sw_store_worker_count(const sw_store *self);
void sw_store_run_spans(const sw_store *self, sw_task_fn run, void *context);

/* The master means nothing at a masterless tensor. */
sw_weights sw_store_at(const sw_store *self, int unit, int64_t position);
/* This rank's shard of a tensor's master weights. */
sw_shard sw_store_shard(const sw_store *self, int param);
/* That of a masterless tensor, or NULL for any other. */
void *sw_store_halves(const sw_store *self, int param);
/* Casts this rank's shards of the flagged tensors, or with NULL of all, to the compute type. */
void sw_store_refresh_copy(const sw_store *self, const bool *params);

/* A buffer that each rank of the shard group has, of whole units or of its own shards. */
typedef struct sw_sharded {
    const sw_site *site;
    const sw_packing *packing;
    const sw_window *window;
    size_t elem_bytes;
    bool is_whole;
} sw_sharded;

sw_sharded sw_store_master(const sw_store *self);
/* In the compute type. */
sw_sharded sw_store_rounded(const sw_store *self);

/* This rank's shard of a tensor within `buffer`. */
sw_shard sw_shard_in(const sw_site *site, const sw_packing *packing, int param, float *buffer,
                     bool is_whole);
/* Locked. Starts to copy a range without gaps straight from its owners, or with `skips_own` from
 * the others, to memory that is free once `mark` has passed. */
void sw_sharded_read(sw_sharded from, int unit, sw_range range, bool skips_own, sw_mark mark,
                     void *to, int *pending);
/* The same from all owners, and waits for it. */
sw_status sw_sharded_fetch(sw_sharded from, int unit, sw_range range, void *to, const char *call);

#endif
