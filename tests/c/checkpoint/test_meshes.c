/* Saving and loading on several ranks. All comparisons are exact. */
#include <stdio.h>
#include <stdlib.h>

#include "base/file_fault.h"
#include "checkpoint/run.h"
#include "support/sweeps.h"

static const sw_model_config one_rank = SW_MODEL_CONFIG_INIT;

/* Trains on while the save is under way, which must not show in it. */
static void save_in_background(toy_run *run, const char *path, sw_save_flag flag)
{
    sw_save *save;
    assert_ok(sw_save_begin(run->state, path, 0, flag, &save));
    if (flag == SW_SAVE_LAZY) sw_save_detach(save);
    run_until(run, run->step + 1);
    for (bool is_done = false; !is_done;) assert_ok(sw_save_poll(save, &is_done));
    assert_true(sw_path_exists(path));
    assert_ok(sw_save_end(save));
}

static void hand_on(sw_comm *comm, const toy_spec *toy, draws *dice)
{
    sw_comm *alone = rank_alone(1);
    sw_path folder = scratch_create(comm), path = path_in(&folder, "latest");
    sw_algorithm algorithm = (sw_algorithm)roll(dice, SW_MUON + 1);
    toy_run *unbroken = run_open(toy, alone, one_rank, algorithm);

    toy_run *run = run_open(toy, comm, toy_draw_config(dice, sw_comm_size(comm)), algorithm);
    run_until(run, 3);
    save_in_background(run, path.text, roll(dice, 2) ? SW_SAVE_BACKGROUND : SW_SAVE_LAZY);
    run_close(run);

    run = run_open(toy, comm, toy_draw_config(dice, sw_comm_size(comm)), algorithm);
    run_load(run, path.text);
    run_until(unbroken, 3);
    assert_int_equal(run_digest(run), run_digest(unbroken));
    run_until(run, 4);
    assert_ok(sw_checkpoint_save(run->state, path.text, 0));
    run_close(run);

    run = run_open(toy, alone, one_rank, algorithm);
    run_load(run, path.text);
    run_until(run, 6);
    run_until(unbroken, 6);
    assert_int_equal(run_digest(run), run_digest(unbroken));
    run_close(run);
    run_close(unbroken);
    assert_ok(sw_comm_destroy(alone));
    scratch_remove(comm, &folder);
}

static void a_run_goes_on_on_any_mesh(sw_comm *comm)
{
    /* The first is by far the slowest, and each transport has a job with delays. */
    int first = sweeps_are_sampled() && !getenv("SHARDWRIGHT_TEST_DELAYS");
    for (int seed = first; seed < rank_case_count(12); seed++) {
        draws dice = {toy_key((uint64_t)seed, (uint64_t)sw_comm_size(comm), 0)};
        /* The first has tensors that cross the files' blocks. */
        toy_spec toy = seed == 0 ? toy_chain(2, 150001) : toy_draw(&dice);
        hand_on(comm, &toy, &dice);
        toy_free(&toy);
    }
}

static void loaded_weights_replace_every_copy(sw_comm *comm)
{
    sw_path folder = scratch_create(comm), path = path_in(&folder, "start");
    toy_spec toy = toy_chain(3, 1500);
    for (sw_strategy strategy = SW_DDP; strategy <= SW_HSDP; strategy++) {
        sw_model_config config = toy_config(strategy, sw_comm_size(comm));
        config.compute_dtype = SW_BF16;
        toy_run *run = run_open(&toy, comm, config, SW_LAMB);
        assert_ok(sw_checkpoint_save(run->state, path.text, 0));
        run_until(run, 1);
        for (int unit = 0; unit < toy.unit_count; unit++) {
            assert_ok(sw_unit_begin(run->model, unit, SW_FORWARD));
            assert_ok(sw_unit_end(run->model, unit, SW_FORWARD));
        }
        run_load(run, path.text);
        toy_expect_forward(&toy, run->model);
        run_close(run);
    }
    toy_free(&toy);
    scratch_remove(comm, &folder);
}

static void each_rank_writes_and_reads_only_its_share(sw_comm *comm)
{
    int rank = sw_comm_rank(comm), size = sw_comm_size(comm);
    toy_spec toy = toy_chain(2, 30720);
    for (sw_strategy strategy = SW_DDP; strategy <= SW_FSDP; strategy += SW_FSDP) {
        sw_path folder = scratch_create(comm), path = path_in(&folder, "all"), own;
        sw_model *model = toy_model(&toy, comm, toy_config(strategy, size));
        sw_state *state;
        assert_ok(sw_state_create(comm, &state));
        assert_ok(sw_state_add_model(state, "model", model));
        assert_ok(sw_checkpoint_save(state, path.text, 0));

        /* Each rank loads from a folder of its own, which lacks the others' files. */
        char name[64];
        snprintf(name, sizeof name, "shard-%05d-of-%05d.safetensors", rank, size);
        sw_buffer bytes = {0};
        assert_ok(sw_path_format(&own, "%s/%d", folder.text, rank));
        assert_ok(sw_dir_create(own.text));
        assert_ok(sw_path_link(path_in(&path, name).text, path_in(&own, name).text));
        assert_ok(sw_path_link("../all/manifest.json", path_in(&own, "manifest.json").text));
        assert_ok(sw_file_read_all(path_in(&own, name).text, 1 << 20, &bytes));
        assert_in_range(bytes.size, 2 * 30720 * 4 / size, 2 * 30720 * 4 / size + 400);
        sw_buffer_free(&bytes);

        sw_checkpoint *checkpoint;
        assert_ok(sw_checkpoint_open(own.text, &checkpoint));
        assert_ok(sw_checkpoint_load(checkpoint, state, 0));
        sw_checkpoint_close(checkpoint);
        sw_state_destroy(state);
        sw_model_destroy(model);
        scratch_remove(comm, &folder);
    }
    toy_free(&toy);
}

/* Says whether the fault came. `run` is at step 3, and `digests` are those of steps 1 and 3. */
static bool save_with_fault(toy_run *run, toy_run *old, const uint64_t digests[2], int faulty_rank,
                            int64_t nth, sw_file_fault fault)
{
    sw_comm *comm = run->comm;
    sw_path folder = scratch_create(comm), path = path_in(&folder, "step-3");
    assert_ok(sw_checkpoint_save(old->state, path_in(&folder, "step-1").text, 1));
    rank_note("fault %d at operation %d of rank %d", (int)fault, (int)nth, faulty_rank);

    if (sw_comm_rank(comm) == faulty_rank) sw_file_fail_nth(nth, fault);
    sw_save *save;
    sw_status status = sw_save_begin(run->state, path.text, 1, nth % 2 * SW_SAVE_BACKGROUND, &save);
    for (bool is_done = nth % 2 == 0; save && !is_done;) assert_ok(sw_save_poll(save, &is_done));
    if (status == SW_OK) status = sw_save_end(save);
    double fired = sw_file_fault_fired();
    sw_file_fail_nth(0, fault);

    assert_ok(sw_comm_check_same(comm, "the outcome", status == SW_OK ? "saved" : "failed"));
    assert_ok(sw_comm_sum(comm, &fired, 1));
    if (!fired || fault == SW_FILE_FAULT_SHORT_WRITE) assert_ok(status);
    if (fired && faulty_rank > 0 && fault != SW_FILE_FAULT_SHORT_WRITE)
        assert_true(status != SW_OK);
    if (status != SW_OK) {
        assert_fails(status, SW_ERR_SYSTEM, path.text);
        assert_fails(status, SW_ERR_SYSTEM,
                     fault == SW_FILE_FAULT_ERROR ? "Input/output" : "No space");
        run_load(old, path_in(&folder, "step-1").text);
        assert_int_equal(run_digest(old), digests[0]);
        assert_null(strstr(listing_of(&folder).text, "partial"));
    }
    if (status == SW_OK || sw_path_exists(path.text)) {
        run_resume(run, folder.text);
        assert_int_equal(run_digest(run), digests[1]);
    }
    scratch_remove(comm, &folder);
    return fired;
}

static void a_failed_file_operation_fails_all_ranks_and_loses_nothing(sw_comm *comm)
{
    /* Slow, and neither delays nor the transport bear on it. */
    if (getenv("SHARDWRIGHT_TEST_DELAYS") || strcmp(sw_comm_transport(comm), "shm") != 0) return;
    toy_spec toy = toy_chain(2, 1500);
    sw_model_config config = toy_config(SW_FSDP, sw_comm_size(comm));
    toy_run *old = run_open(&toy, comm, config, SW_ADAMW);
    toy_run *run = run_open(&toy, comm, config, SW_ADAMW);
    run_until(old, 1);
    run_until(run, 3);
    uint64_t digests[] = {run_digest(old), run_digest(run)};
    for (sw_file_fault fault = SW_FILE_FAULT_ERROR; fault <= SW_FILE_FAULT_DISK_FULL; fault++) {
        for (int rank = 0; rank < 2; rank++) {
            int64_t nth = 1;
            while (save_with_fault(run, old, digests, rank, nth, fault)) nth++;
            assert_true(nth > (rank == 0 ? 15 : 3));
        }
    }
    run_close(run);
    run_close(old);
    toy_free(&toy);
}

static void ranks_that_disagree_save_nothing(sw_comm *comm)
{
    sw_path folder = scratch_create(comm), path = path_in(&folder, "one");
    bool is_odd = sw_comm_rank(comm) == 1;
    toy_spec toy = toy_chain(2, 1500);
    toy_run *run = run_open(&toy, comm, toy_config(SW_FSDP, sw_comm_size(comm)), SW_SGD);
    assert_fails(
        sw_checkpoint_save(run->state, is_odd ? path_in(&folder, "other").text : path.text, 0),
        SW_ERR_SYSTEM, "other.partial");
    if (is_odd) assert_ok(sw_state_add_model(run->state, "more", run->model));
    assert_fails(sw_checkpoint_save(run->state, path.text, 0), SW_ERR_MISMATCH, "on rank 1");
    assert_string_equal(listing_of(&folder).text, "");
    run_close(run);
    toy_free(&toy);
    scratch_remove(comm, &folder);
}

int main(int argc, char **argv)
{
    const rank_test tests[] = {
        RANK_TEST(a_run_goes_on_on_any_mesh),
        RANK_TEST(loaded_weights_replace_every_copy),
        RANK_TEST(each_rank_writes_and_reads_only_its_share),
        RANK_TEST(a_failed_file_operation_fails_all_ranks_and_loses_nothing),
        RANK_TEST(ranks_that_disagree_save_nothing),
    };
    const rank_setting settings[] = {{3, false}, {4, true}};
    return ranks_main(argc, argv, RANK_SUITE(tests, settings));
}
