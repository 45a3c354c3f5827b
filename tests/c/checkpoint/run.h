/* A toy training run with all that a checkpoint can hold. Its course depends on its toy and its
 * algorithm alone. */
#ifndef SW_TESTS_CHECKPOINT_RUN_H
#define SW_TESTS_CHECKPOINT_RUN_H

#include "base/file.h"
#include "support/toy.h"

typedef struct toy_run {
    const toy_spec *toy;
    sw_comm *comm;
    sw_model *model, *ema;
    sw_optimizer *optimizer;
    float *traces[TOY_MAX_PARAMS]; /* the caller's own shards, for every second parameter */
    uint8_t flags[3];              /* whole tensors; the narrow one is added first */
    int64_t step;
    sw_state *state;
} toy_run;

toy_run *run_open(const toy_spec *toy, sw_comm *comm, sw_model_config config,
                  sw_algorithm algorithm);
void run_close(toy_run *self);
/* The gradient of step 2 overflows, and step 3 leaves parameter 0 out. */
void run_until(toy_run *self, int64_t step);
/* Of everything in the state, and the same on any mesh. Collective. */
uint64_t run_digest(const toy_run *self);
void run_load(toy_run *self, const char *path);
/* Loads the newest good checkpoint of a series. */
void run_resume(toy_run *self, const char *folder);

/* A new folder, the same on all ranks. Both are collective. */
sw_path scratch_create(sw_comm *comm);
void scratch_remove(sw_comm *comm, const sw_path *folder);
sw_path path_in(const sw_path *folder, const char *name);
/* The names in a folder, sorted, with a space after each. */
sw_path listing_of(const sw_path *folder);

#endif
