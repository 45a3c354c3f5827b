/* A rank is killed before each file operation of a save in turn. */
#include <stdio.h>
#include <stdlib.h>

#include "base/file_fault.h"
#include "checkpoint/run.h"

#define OLD_STEP 1
#define NEW_STEP 3

static toy_spec toy;

/* The words are the folder, the old and the new checkpoint's name, the victim and the operation. */
static int be_a_rank(char **words)
{
    sw_comm *comm;
    sw_path folder;
    rank_enable_assertions();
    assert_ok(sw_comm_create(NULL, &comm));
    assert_ok(sw_path_format(&folder, "%s", words[0]));
    toy_run *run = run_open(&toy, comm, toy_config(SW_FSDP, 2), SW_ADAMW);
    run_until(run, OLD_STEP);
    assert_ok(sw_checkpoint_save(run->state, path_in(&folder, words[1]).text, 1));
    run_until(run, NEW_STEP);
    if (sw_comm_rank(comm) == strtol(words[3], NULL, 10))
        sw_file_fail_nth(strtol(words[4], NULL, 10), SW_FILE_FAULT_DEATH);
    sw_status status = sw_checkpoint_save(run->state, path_in(&folder, words[2]).text, 1);
    if (status != SW_OK) puts(sw_last_error());
    run_close(run);
    sw_comm_destroy(comm);
    toy_free(&toy);
    return status != SW_OK;
}

/* Returns the step that was left, or 0 if the save had fewer operations. */
static int64_t kill_and_resume(sw_comm *alone, const char *old_name, const char *victim, int nth,
                               uint64_t unbroken)
{
    sw_path folder = scratch_create(alone);
    char operation[16], complaint[64];
    snprintf(operation, sizeof operation, "%d", nth);
    snprintf(complaint, sizeof complaint, "rank %s was killed by signal 9", victim);
    job ranks = {0};
    world_add_command(
        world_named("mapped"), &ranks, 2,
        WORDS(own_program(), "--rank", folder.text, old_name, "step-3", victim, operation));
    job_start(&ranks);
    job_finish(&ranks);
    if (ranks.exit_status != 0) job_expect_text(&ranks, complaint);

    toy_run *run = run_open(&toy, alone, toy_config(SW_FSDP, 1), SW_ADAMW);
    run_resume(run, folder.text);
    int64_t step = run->step;
    run_until(run, 5);
    assert_int_equal(run_digest(run), unbroken);
    assert_ok(sw_checkpoint_save(run->state, path_in(&folder, "step-5").text, 1));
    assert_string_equal(listing_of(&folder).text, "step-5 ");
    run_close(run);
    scratch_remove(alone, &folder);
    return ranks.exit_status == 0 ? 0 : step;
}

static void kill_at_each_operation(const char *old_name, const char *victim, int64_t last_step)
{
    sw_comm *alone = rank_alone(1);
    toy_run *run = run_open(&toy, alone, toy_config(SW_FSDP, 1), SW_ADAMW);
    run_until(run, 5);
    int64_t step, latest = 0;
    for (int nth = 1; (step = kill_and_resume(alone, old_name, victim, nth, run_digest(run)));
         nth++) {
        assert_true(nth == 1 ? step == OLD_STEP : step >= latest);
        latest = step;
    }
    assert_int_equal(latest, last_step);
    run_close(run);
    assert_ok(sw_comm_destroy(alone));
}

static void rank_0_dies_while_adding_to_a_series(void **state)
{
    (void)state;
    kill_at_each_operation("step-1", "0", NEW_STEP);
}

static void rank_0_dies_while_replacing_a_checkpoint(void **state)
{
    (void)state;
    kill_at_each_operation("step-3", "0", NEW_STEP);
}

static void another_rank_dies(void **state)
{
    (void)state;
    kill_at_each_operation("step-1", "1", OLD_STEP);
}

int main(int argc, char **argv)
{
    world_launch_if_asked(argc, argv);
    toy = toy_chain(2, 1500);
    if (argc == 7 && strcmp(argv[1], "--rank") == 0) return be_a_rank(argv + 2);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rank_0_dies_while_adding_to_a_series),
        cmocka_unit_test(rank_0_dies_while_replacing_a_checkpoint),
        cmocka_unit_test(another_rank_dies),
    };
    int failed_count = cmocka_run_group_tests(tests, NULL, NULL);
    toy_free(&toy);
    return failed_count;
}
