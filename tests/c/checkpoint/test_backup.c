/* Backups on every transport, with ranks that play lost by dropping theirs. All comparisons are
 * exact. test_losses.c has real deaths. */
#include <sys/resource.h>

#include "checkpoint/run.h"
#include "comm/comm.h"

typedef struct trial {
    sw_comm *comm, *alone;
    draws dice;
    toy_spec toy;
    sw_algorithm algorithm;
    sw_backup *backup;
} trial;

static trial trial_open(sw_comm *comm, int seed)
{
    trial self = {comm, rank_alone(1), .dice = {toy_key((uint64_t)seed, 17, 0)}};
    self.toy = seed == 0 ? toy_chain(2, 20001) : toy_draw(&self.dice);
    self.algorithm = (sw_algorithm)(seed % (SW_MUON + 1));
    assert_ok(sw_backup_create(&self.backup));
    return self;
}

static void trial_close(trial *self)
{
    sw_backup_destroy(self->backup);
    toy_free(&self->toy);
    assert_ok(sw_comm_destroy(self->alone));
}

static toy_run *open_on(trial *self, sw_strategy strategy)
{
    return run_open(&self->toy, self->comm, toy_config(strategy, sw_comm_size(self->comm)),
                    self->algorithm);
}

static toy_run *open_on_any_mesh(trial *self)
{
    return run_open(&self->toy, self->comm, toy_draw_config(&self->dice, sw_comm_size(self->comm)),
                    self->algorithm);
}

static toy_run *open_alone(trial *self)
{
    return run_open(&self->toy, self->alone, toy_config(SW_FSDP, 1), self->algorithm);
}

/* Closes `run`. */
static void expect_unbroken(trial *self, toy_run *run, int64_t step)
{
    toy_run *unbroken = open_alone(self);
    run_until(unbroken, step);
    assert_int_equal(run_digest(run), run_digest(unbroken));
    run_close(unbroken);
    run_close(run);
}

static sw_checkpoint *expect_step(trial *self, int64_t wanted)
{
    int64_t step;
    sw_checkpoint *checkpoint;
    assert_ok(sw_backup_open(self->backup, self->comm, &step, &checkpoint));
    assert_int_equal(step, wanted);
    assert_true((checkpoint != NULL) == (step >= 0));
    return checkpoint;
}

static void expect_recovery(trial *self, int64_t step)
{
    sw_checkpoint *checkpoint = expect_step(self, step);
    const char *text;
    assert_ok(sw_checkpoint_file(checkpoint, "state.json", &text, NULL));
    assert_string_equal(text, "{\"best\": Infinity}");
    toy_run *run = open_on_any_mesh(self);
    assert_ok(sw_checkpoint_load(checkpoint, run->state, 0));
    sw_checkpoint_close(checkpoint);
    expect_unbroken(self, run, step);
}

/* A whole host, or on one host all ranks but one. */
static void lose_what_a_copy_survives(trial *self)
{
    int rank = sw_comm_rank(self->comm), first = rank - sw_comm_local_rank(self->comm);
    int chosen = roll(&self->dice, sw_comm_size(self->comm));
    if (sw_comm_host_count(self->comm) > 1
            ? chosen >= first && chosen < first + sw_comm_local_size(self->comm)
            : rank != chosen)
        sw_backup_clear(self->backup);
}

static void a_copy_outlives_its_ranks(sw_comm *comm)
{
    for (int seed = 0; seed < rank_case_count(4); seed++) {
        trial self = trial_open(comm, seed);
        toy_run *run = open_on_any_mesh(&self);
        for (int64_t step = 1; step <= 3; step++) {
            run_until(run, step);
            assert_ok(sw_backup_copy(self.backup, run->state, step));
        }
        lose_what_a_copy_survives(&self);
        expect_recovery(&self, 3);
        /* Those that lost theirs are as newcomers now. */
        run_until(run, 4);
        assert_ok(sw_backup_copy(self.backup, run->state, 4));
        run_close(run);
        lose_what_a_copy_survives(&self);
        expect_recovery(&self, 4);
        trial_close(&self);
    }
}

static void a_copy_does_without_shared_memory(sw_comm *comm)
{
    trial self = trial_open(comm, 1);
    toy_run *run = open_on(&self, SW_FSDP);
    run_until(run, 1);
    /* Less than a copy's shared memory, and than the communicator's is by now. */
    struct rlimit before;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &before), 0);
    if (sw_comm_device(comm)->is_host && sw_comm_mapped_size(comm) <= 1)
        assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 20, before.rlim_max}), 0);
    assert_ok(sw_backup_copy(self.backup, run->state, 1));
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &before), 0);
    run_close(run);
    if (sw_comm_rank(comm) == 0) sw_backup_clear(self.backup);
    expect_recovery(&self, 1);
    trial_close(&self);
}

static void salvage_and_close(trial *self, toy_run *run, bool is_lost)
{
    if (is_lost)
        sw_backup_clear(self->backup);
    else
        assert_ok(sw_backup_salvage(self->backup, run->state, run->step));
    run_close(run);
}

static void replicas_lose_no_step(sw_comm *comm)
{
    for (int seed = 0; seed < rank_case_count(4); seed++) {
        trial self = trial_open(comm, seed);
        toy_run *run = open_on(&self, seed % 2 && sw_comm_size(comm) == 4 ? SW_HSDP : SW_DDP);
        run_until(run, 3);
        salvage_and_close(&self, run, sw_comm_rank(comm) == seed % sw_comm_size(comm));
        expect_recovery(&self, 3);
        trial_close(&self);
    }
}

static void the_latest_whole_step_wins(sw_comm *comm)
{
    trial self = trial_open(comm, 0);
    expect_step(&self, -1);
    for (int has_loss = 1; has_loss >= 0; has_loss--) {
        sw_model_config config = SW_MODEL_CONFIG_INIT;
        config.strategy = SW_FSDP;
        toy_run *run = run_open(&self.toy, comm, config, self.algorithm);
        run_until(run, 1);
        assert_ok(sw_backup_copy(self.backup, run->state, 1));
        run_until(run, 3);
        salvage_and_close(&self, run, has_loss && sw_comm_rank(comm) == 1);
        expect_recovery(&self, has_loss ? 1 : 3);
    }
    /* A second loss, before the load: the new state must not count. */
    salvage_and_close(&self, open_on(&self, SW_DDP), false);
    expect_recovery(&self, 3);
    sw_backup_clear(self.backup);
    expect_step(&self, -1);
    trial_close(&self);
}

static void states_of_two_steps_are_never_mixed(sw_comm *comm)
{
    trial self = trial_open(comm, 0);
    sw_model_config config = SW_MODEL_CONFIG_INIT;
    config.strategy = SW_FSDP;
    toy_run *run = run_open(&self.toy, comm, config, self.algorithm);
    run_until(run, 1);
    if (sw_comm_rank(comm) == 1) assert_ok(sw_optimizer_set_step_count(run->optimizer, 0, 2));
    assert_ok(sw_backup_salvage(self.backup, run->state, 1));
    if (sw_comm_device(comm)->is_host) /* where the slots have changed hands */
        assert_fails(sw_optimizer_step(run->optimizer, NULL), SW_ERR_STATE, "backup");
    run_close(run);
    expect_step(&self, -1);
    trial_close(&self);
}

static void a_backup_goes_to_disk_without_a_model(sw_comm *comm)
{
    sw_path folder = scratch_create(comm), path = path_in(&folder, "step-3");
    for (int seed = 0; seed < rank_case_count(2); seed++) {
        trial self = trial_open(comm, seed);
        toy_run *run = open_on_any_mesh(&self);
        run_until(run, 3);
        assert_ok(sw_backup_copy(self.backup, run->state, 3));
        run_close(run);
        lose_what_a_copy_survives(&self);

        sw_checkpoint *checkpoint = expect_step(&self, 3);
        sw_state *extras;
        int32_t value = 17;
        assert_string_equal(sw_checkpoint_path(checkpoint), "the ranks' memory");
        assert_fails(sw_checkpoint_read(checkpoint, 0, 0, 0, NULL), SW_ERR_UNSUPPORTED, "load");
        assert_ok(sw_state_create(comm, &extras));
        if (sw_comm_rank(comm) == 0) {
            assert_ok(sw_state_add_tensor(extras, "more", "value", "I32", 0, NULL, &value));
            assert_ok(sw_state_set_file(extras, "config.json", "{}", 2));
        }
        assert_ok(sw_backup_save(checkpoint, extras, path.text, 1));
        sw_backup_clear(self.backup);
        assert_fails(sw_backup_save(checkpoint, extras, path.text, 1), SW_ERR_STATE, "changed");
        sw_state_destroy(extras);
        sw_checkpoint_close(checkpoint);

        const char *text;
        assert_ok(sw_checkpoint_open(path.text, &checkpoint));
        assert_ok(sw_checkpoint_verify(checkpoint, comm));
        assert_ok(sw_checkpoint_file(checkpoint, "config.json", &text, NULL));
        assert_string_equal(text, "{}");
        value = 0;
        assert_ok(sw_checkpoint_read(checkpoint, sw_checkpoint_find(checkpoint, "more", "value"), 0,
                                     sizeof value, &value));
        assert_int_equal(value, 17);
        sw_checkpoint_close(checkpoint);
        run = open_alone(&self);
        run_load(run, path.text);
        expect_unbroken(&self, run, 3);
        trial_close(&self);
    }
    scratch_remove(comm, &folder);
}

int main(int argc, char **argv)
{
    const rank_test tests[] = {
        RANK_TEST(a_copy_outlives_its_ranks),
        RANK_TEST(a_copy_does_without_shared_memory),
        RANK_TEST(replicas_lose_no_step),
        RANK_TEST(the_latest_whole_step_wins),
        RANK_TEST(states_of_two_steps_are_never_mixed),
        RANK_TEST(a_backup_goes_to_disk_without_a_model),
    };
    const rank_setting settings[] = {{3, EVERY_WORLD}, {4, WITH_DELAYS | SHM_ONLY}};
    return ranks_main(argc, argv, RANK_SUITE(tests, settings));
}
