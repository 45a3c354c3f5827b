/* A queue of additions from other ranks' memory into this rank's, done strictly in order and in
 * the background, on the reduce stream. Where memory isn't mapped, the next few terms travel while
 * one is added. Terms that are here and go into one sum take one kernel. All functions but the
 * first are locked. */
#ifndef SW_ENGINE_ADDER_H
#define SW_ENGINE_ADDER_H

#include "comm/comm.h"

#define SW_ADDER_SLOTS 8
/* The CPU's chunks fit its cache. A GPU's are long beside the delay of starting one. */
#define SW_ADDER_CHUNK_ELEMS ((int64_t)1 << 18)
#define SW_ADDER_GPU_CHUNK_ELEMS ((int64_t)1 << 22)
int64_t sw_adder_gpu_chunk_elems(int64_t longest_elems);

/* Is called once all that was pushed before it is on the stream. */
typedef struct sw_milestone {
    void (*reached)(const struct sw_milestone *self);
    void *context;
    int rank;
    int64_t number;
} sw_milestone;

typedef struct sw_addition {
    const sw_window *window; /* NULL for a milestone */
    int rank;
    int64_t offset; /* of the term in that rank's window */
    float *sum;
    int64_t count;
    bool is_first; /* the sum holds nothing yet */
    int slot;
    sw_milestone milestone;
} sw_addition;

typedef struct sw_adder {
    sw_comm *comm;
    sw_addition *queue; /* [first, requested) are on their way; [requested, count) wait */
    size_t first, requested, count, capacity;
    float *slots; /* NULL where every term can be read in place */
    int64_t chunk_elems;
    int pending[SW_ADDER_SLOTS];
    sw_mark vacated[SW_ADDER_SLOTS];
    int next_slot;
    bool is_adding; /* with the lock dropped */
} sw_adder;

/* Free it after a failure too. */
sw_status sw_adder_init(sw_adder *adder, sw_comm *comm, size_t expected_count,
                        int64_t longest_elems);
void sw_adder_free(sw_adder *adder);

/* A failure of these two ends the communicator. */
void sw_adder_push(sw_adder *adder, sw_addition addition);
void sw_adder_push_milestone(sw_adder *adder, sw_milestone milestone);

void sw_adder_advance(sw_adder *adder, bool *moved);
bool sw_adder_is_empty(const sw_adder *adder);
bool sw_adder_is_reading(const sw_adder *adder);

#endif
