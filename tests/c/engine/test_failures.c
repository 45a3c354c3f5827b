/* Never a silent hang. job_finish() also shows that no process is left behind, and with it no
 * shared memory, which has no name. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "engine/roles.h"

static sw_status is_killed(player *self)
{
    if (self->rank == 1) raise(SIGKILL);
    return player_step(self);
}

static sw_status crashes_in_a_write(player *self)
{
    SW_TRY(sw_edit_begin(self->model));
    if (self->rank == 1) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        signal(SIGSEGV, SIG_DFL);
        raise(SIGSEGV);
    }
    SW_TRY(sw_edit_end(self->model));
    return sw_unit_begin(self->model, 1, SW_FORWARD);
}

static sw_status exits_early(player *self)
{
    if (self->rank == 1) _exit(0);
    return player_step(self);
}

static sw_status returns_early(player *self)
{
    return self->rank == 1 ? SW_OK : player_step(self);
}

static sw_status gives_up(player *self)
{
    if (self->rank != 1) return player_step(self);
    return sw_comm_abort(self->comm, sw_set_error(SW_ERR_INPUT, "line 7 is cut off"));
}

static sw_status makes_another_collective(player *self)
{
    return self->rank == 1 ? sw_model_check_replicas(self->model) : sw_comm_barrier(self->comm);
}

static sw_status writes_alone(player *self)
{
    sw_shard shard;
    return self->rank == 1 ? sw_shard_edit(self->model, 0, &shard) : player_step(self);
}

/* Rank 2 is busy all the while, so only ranks 0 and 1 wait for each other. */
static sw_status fills_its_staging(player *self)
{
    if (self->rank == 0) return sw_comm_barrier(self->comm);
    for (;;) {
        float *gradient;
        SW_TRY(sw_microbatch_begin(self->model));
        if (self->rank == 1) SW_TRY(sw_param_gradient(self->model, 0, &gradient, NULL));
        if (self->rank == 2) sw_sleep_s(0.02);
        SW_TRY(sw_microbatch_end(self->model, 0, 0));
    }
}

static sw_status waits_outside(player *self)
{
    if (self->rank != 1) return player_step(self);
    sw_comm_note_outside_wait(self->comm, "MPI_Barrier");
    for (;; sw_sleep_s(0.05)) {
        SW_TRY(sw_unit_begin(self->model, SW_ROOT_UNIT, SW_FORWARD));
        SW_TRY(sw_unit_end(self->model, SW_ROOT_UNIT, SW_FORWARD));
    }
}

static sw_status clears_alone(player *self)
{
    toy_microbatch(&self->toy, self->model, 0);
    SW_TRY(sw_gradients_finish(self->model));
    if (self->rank == 1) SW_TRY(sw_gradients_clear(self->model));
    return player_step(self);
}

/* The test continues it, or doesn't. */
static sw_status is_stopped(player *self)
{
    if (self->rank == 1) {
        printf("stopping %d\n", (int)getpid());
        raise(SIGSTOP);
    }
    return player_step(self);
}

static sw_status is_stopped_for_good(player *self)
{
    return is_stopped(self);
}

static sw_status is_too_slow(player *self)
{
    while (self->rank == 1) {
        sw_sleep_s(0.05);
        SW_TRY(sw_unit_begin(self->model, SW_ROOT_UNIT, SW_FORWARD));
        SW_TRY(sw_unit_end(self->model, SW_ROOT_UNIT, SW_FORWARD));
    }
    return player_step(self);
}

static sw_status is_interrupted(player *self)
{
    self->is_interrupted = self->rank == 0;
    return is_too_slow(self);
}

static sw_status runs_for_ever(player *self)
{
    printf("running\n");
    for (;; sw_sleep_s(0.01)) SW_TRY(player_step(self));
}

/* Its weights alone take twice the /dev/shm that the test leaves it. */
static sw_status fills_a_large_model(player *self)
{
    sw_layout *layout;
    sw_model *model;
    sw_shard shard;
    SW_TRY(sw_layout_create(&layout));
    SW_TRY(sw_layout_add_param(layout, SW_ROOT_UNIT, "large", 1, &(int64_t){32 << 20}, NULL));
    SW_TRY(sw_model_create(self->comm, layout, NULL, &model));
    SW_TRY(sw_shard_edit(model, 0, &shard));
    for (int64_t i = 0; i < shard.elem_count; i += 1024) shard.data[i] = 1;
    SW_TRY(sw_unit_begin(model, SW_ROOT_UNIT, SW_FORWARD));
    assert_true(((const float *)sw_param_weights(model, 0))[0] == 1);
    return is_killed(self);
}

typedef struct failure {
    const char *role;
    const char *world;
    const char *texts[3]; /* all of which the output has */
} failure;

#define DEADLOCK "deadlock: rank "
static const failure failures[] = {
    {"is_killed",
     "mapped",
     {"on rank 0: rank 1 was killed by signal 9", "on rank 2: rank 1 was killed by signal 9",
      "launcher: rank 1 failed first, signal 9"}},
    {"is_killed", "unmapped", {"on rank 0: rank 1 was killed", "on rank 2: rank 1 was killed"}},
    {"is_killed", "host", {"on rank 0: rank 1 died", "on rank 2: rank 1 died"}},
    {"is_killed", "host-pairs", {"on rank 0: rank 1 died", "on rank 2: rank 1 died"}},
    {"gives_up",
     "host-pairs",
     {"on rank 0: rank 1 failed: line", "on rank 2: rank 1 failed: line"}},
    {"is_killed", "mpi", {NULL}}, /* mpirun says so, in its own words */
    {"crashes_in_a_write", "mapped", {"sw_unit_begin on rank 0: rank 1 was killed by signal 11"}},
    {"exits_early",
     "mapped",
     {"on rank 0: rank 1 exited with status 0 before the others were done"}},
    {"exits_early", "mpi", {NULL}},
    {"returns_early", "mapped", {DEADLOCK, "rank 1 in sw_comm_destroy", "in sw_optimizer_step"}},
    {"returns_early", "mpi-apart", {DEADLOCK, "rank 1 in sw_comm_destroy", "in sw_optimizer_step"}},
    {"gives_up",
     "unmapped",
     {"on rank 0: rank 1 failed: line 7 is cut off (status 4)",
      "on rank 2: rank 1 failed: line 7 is cut off (status 4)"}},
    {"gives_up", "mpi-apart", {"line 7 is cut off"}},
    {"makes_another_collective",
     "mapped",
     {"different calls", "rank 1 in sw_model_check_replicas", "in sw_comm_barrier"}},
    {"makes_another_collective",
     "mpi",
     {"different calls", "rank 1 in sw_model_check_replicas", "in sw_comm_barrier"}},
    {"writes_alone", "unmapped", {DEADLOCK, "rank 1 in sw_shard_edit", "in sw_optimizer_step"}},
    {"fills_its_staging",
     "mapped",
     {DEADLOCK, "rank 1 in sw_param_gradient", "rank 0 in sw_comm_barrier"}},
    {"waits_outside", "mapped", {DEADLOCK, "rank 1 in MPI_Barrier", "in sw_optimizer_step"}},
    {"is_interrupted",
     "mapped",
     {"on rank 0: interrupted in sw_optimizer_step (status 10)",
      "on rank 2: rank 0 failed: interrupted"}},
    {"clears_alone", "mapped", {"rank 1 cleared the gradient of p0, rank 0 kept it"}},
    {"is_stopped_for_good",
     "mapped",
     {"warning: rank 0 has waited", "timeout: rank ", "for rank 1 (stopped or out of reach)"}},
    {"is_stopped_for_good",
     "mpi-apart",
     {"warning: rank 0 has waited", "timeout: rank ", "for rank 1 (stopped or out of reach)"}},
    {"is_too_slow",
     "mapped",
     {"warning: rank 0 has waited", "timeout: rank ", "for rank 1 (running but not there yet)"}},
};

static void start(job *ranks, const char *world_name, const char *role_name)
{
    world_add_command(world_named(world_name), ranks, 3,
                      WORDS(own_program(), "--role", role_name, world_name));
    job_start(ranks);
}

static int count_in(const job *ranks, const char *text)
{
    int count = 0;
    for (const char *at = ranks->output; (at = strstr(at, text)); at++) count++;
    return count;
}

static void ends_in_time_with_its_message(void **state)
{
    const failure *expected = *state;
    job ranks = {0};
    start(&ranks, expected->world, expected->role);
    job_finish(&ranks);
    for (size_t i = 0; i < SW_COUNT_OF(expected->texts) && expected->texts[i]; i++)
        job_expect_text(&ranks, expected->texts[i]);
    assert_int_not_equal(ranks.exit_status, 0);
    assert_int_equal(count_in(&ranks, "late\n"), 0);
    assert_int_equal(count_in(&ranks, "Sanitizer"), 0);
    if (world_named(expected->world)->needs_mpirun) return;
    /* Only shared memory lets ranks settle on one reporter after a failure. */
    bool is_shm = strcmp(world_named(expected->world)->transport, "shm") == 0;
    assert_in_range(count_in(&ranks, "reported"), 1, is_shm ? 1 : 2);
    assert_in_range(count_in(&ranks, "error: "), 2, 3);
}

static void a_stopped_rank_is_named_and_waited_for(void **state)
{
    (void)state;
    job ranks = {0};
    start(&ranks, "unmapped", "is_stopped");
    pid_t stopped = (pid_t)strtol(job_await(&ranks, "stopping "), NULL, 10);
    job_await(&ranks, "for rank 1 (stopped or out of reach); it gives up after 4 s");
    assert_int_equal(kill(stopped, SIGCONT), 0);
    job_finish(&ranks);
    job_expect_status(&ranks, 0);
}

static void ranks_end_with_their_launcher(void **state)
{
    (void)state;
    const int signals[] = {SIGKILL, SIGTERM};
    for (size_t i = 0; i < SW_COUNT_OF(signals); i++) {
        job ranks = {0};
        start(&ranks, "mapped", "runs_for_ever");
        job_await(&ranks, "running");
        assert_int_equal(kill(ranks.pid, signals[i]), 0);
        job_finish(&ranks);
        job_expect_status(&ranks, signals[i] == SIGKILL ? 128 + SIGKILL : 1);
        if (signals[i] == SIGTERM) job_expect_text(&ranks, "failed first, signal 15");
    }
}

static void a_small_dev_shm_is_enough_and_stays_empty(void **state)
{
    (void)state;
    if (!command_succeeds(WORDS("unshare", "-rm", "mount", "-t", "tmpfs", "none", "/dev/shm")))
        skip_because("this user can't mount /dev/shm in a namespace of its own");
    job ranks = {0};
    const char *script = "mount -t tmpfs -o size=64m none /dev/shm && \"$@\"; "
                         "echo \"left: [$(ls -A /dev/shm)]\"";
    job_add(&ranks, WORDS("unshare", "-rm", "sh", "-c", script, "sh"));
    start(&ranks, "mapped", "fills_a_large_model");
    job_finish(&ranks);
    job_expect_text(&ranks, "launcher: rank 1 failed first, signal 9");
    job_expect_text(&ranks, "left: []");
}

static void expect_no_join(const char *const *environment, const char *text)
{
    job rank = {0};
    job_add(&rank, environment);
    job_add(&rank, WORDS(own_program(), "--role", "returns_early", "mapped"));
    job_start(&rank);
    job_finish(&rank);
    job_expect_text(&rank, text);
    assert_int_not_equal(rank.exit_status, 0);
}

static void a_launcher_that_cannot_be_joined_is_an_error(void **state)
{
    (void)state;
    expect_no_join(WORDS("RANK=1", "WORLD_SIZE=2"), "torchrun");
    expect_no_join(WORDS("SHARDWRIGHT_RANK=0", "SHARDWRIGHT_WORLD_SIZE=2"), "not by `shardwright");
    expect_no_join(
        WORDS("SHARDWRIGHT_RANK=0", "SHARDWRIGHT_WORLD_SIZE=2", "SHARDWRIGHT_SEGMENT_FD=0"),
        "not the launcher's shared memory");
    expect_no_join(WORDS("ASAN_OPTIONS=detect_leaks=0", "SLURM_PROCID=0", "SLURM_STEP_NUM_TASKS=2"),
                   "srun");
}

static void a_missing_program_is_named(void **state)
{
    (void)state;
    sw_launch_config config = SW_LAUNCH_CONFIG_INIT;
    config.rank_count = 2;
    config.argv = (char *const *)WORDS("/no/such/program");
    assert_fails(sw_launch(&config, NULL), SW_ERR_INPUT, "could not start /no/such/program");
    config.rank_count = 0;
    assert_fails(sw_launch(&config, NULL), SW_ERR_ARGUMENT, "0 ranks asked for");
}

int main(int argc, char **argv)
{
    const role roles[] = {
        ROLE(is_killed, 0),      ROLE(crashes_in_a_write, 0), ROLE(exits_early, 0),
        ROLE(returns_early, 0),  ROLE(gives_up, 0),           ROLE(makes_another_collective, 0),
        ROLE(writes_alone, 0),   ROLE(fills_its_staging, 0),  ROLE(waits_outside, 0),
        ROLE(clears_alone, 0),   ROLE(is_stopped, 4),         ROLE(is_stopped_for_good, 2),
        ROLE(is_too_slow, 2),    ROLE(runs_for_ever, 0),      ROLE(fills_a_large_model, 0),
        ROLE(is_interrupted, 0),
    };
    roles_play_if_asked(argc, argv, roles, SW_COUNT_OF(roles));

    enum {
        OTHERS = 5
    };
    static char names[SW_COUNT_OF(failures)][64];
    struct CMUnitTest tests[OTHERS + SW_COUNT_OF(failures)] = {
        cmocka_unit_test(a_stopped_rank_is_named_and_waited_for),
        cmocka_unit_test(ranks_end_with_their_launcher),
        cmocka_unit_test(a_small_dev_shm_is_enough_and_stays_empty),
        cmocka_unit_test(a_missing_program_is_named),
        cmocka_unit_test(a_launcher_that_cannot_be_joined_is_an_error),
    };
    for (size_t i = 0; i < SW_COUNT_OF(failures); i++) {
        snprintf(names[i], sizeof names[i], "%s/%s", failures[i].world, failures[i].role);
        tests[OTHERS + i] = (struct CMUnitTest){names[i], ends_in_time_with_its_message, NULL, NULL,
                                                (void *)&failures[i]};
    }
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
