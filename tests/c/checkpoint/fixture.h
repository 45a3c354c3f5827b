/* For tests in one process: a run at step 3, saved as step-3 in a folder of its own. */
#ifndef SW_TESTS_CHECKPOINT_FIXTURE_H
#define SW_TESTS_CHECKPOINT_FIXTURE_H

#include "checkpoint/run.h"

#define FIXTURE_ELEMS 300
#define FIXTURE_SHARD "shard-00000-of-00001.safetensors"
#define FIXTURE_TEST(function)                                                                     \
    cmocka_unit_test_setup_teardown(function, fixture_set_up, fixture_tear_down)

typedef struct fixture {
    sw_comm *comm;
    toy_spec toy;
    toy_run *run;
    sw_path folder, path;
    sw_buffer warnings;
} fixture;

int fixture_set_up(void **state);
/* Also checks that the library has freed all its memory. */
int fixture_tear_down(void **state);

/* Trains on to `step`, and saves it in the folder's series. */
void fixture_save(fixture *self, int step, int keep_count);
/* Opens and verifies. */
sw_status check_checkpoint(const sw_path *path);
void write_text(const sw_path *folder, const char *name, const char *text);

#endif
