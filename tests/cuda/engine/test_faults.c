/* Failures of GPUs and of NCCL end a job on all ranks, in time, with their cause. And the doubles
 * notice the mistakes that they are there for. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "comm/carrier/nccl_library.h"
#include "comm/state.h"
#include "doubles/runtime.h"
#include "engine/roles.h"

static sw_status steps_on(player *self)
{
    for (int step = 0; step < 3; step++) SW_TRY(player_step(self));
    return SW_OK;
}

/* With transfers under way, whose other ends then wait on their streams. */
static sw_status is_killed(player *self)
{
    SW_TRY(sw_unit_begin(self->model, 1, SW_FORWARD));
    if (self->rank == 1) raise(SIGKILL);
    SW_TRY(sw_unit_end(self->model, 1, SW_FORWARD));
    return steps_on(self);
}

static sw_status has_a_kernel_fault(player *self)
{
    if (self->rank == 1) sw_double_break();
    return steps_on(self);
}

static sw_status loses_a_link(player *self)
{
    /* In place, since other threads are reading the environment. */
    char *setting = getenv("SW_EMULATION_NCCL_FAILS_AT");
    if (self->rank == 1 && setting) *setting = '0';
    return steps_on(self);
}

static sw_status writes_alone(player *self)
{
    sw_shard shard;
    return self->rank == 1 ? sw_shard_edit(self->model, 0, &shard) : player_step(self);
}

static bool is_past(void *time_s)
{
    return sw_now_s() > *(double *)time_s;
}

/* Rank 1's write is over for its caller long before its GPU has done it. The others wait for that
 * write while rank 1 waits for them, which only looks like a deadlock. */
static sw_status has_a_slow_gpu(player *self)
{
    double end_s = sw_now_s() + 1;
    SW_TRY(sw_edit_begin(self->model));
    if (self->rank == 1) sw_double_enqueue(sw_comm_stream(self->comm), is_past, &end_s);
    SW_TRY(sw_edit_end(self->model));
    if (self->rank != 1) SW_TRY(sw_unit_begin(self->model, 1, SW_FORWARD));
    if (self->rank != 1) SW_TRY(sw_unit_end(self->model, 1, SW_FORWARD));
    return sw_comm_barrier(self->comm);
}

static sw_status touches_device_memory(player *self)
{
    sw_shard shard;
    SW_TRY(sw_shard_view(self->model, 0, &shard));
    signal(SIGSEGV, SIG_DFL);
    for (;; sw_double_count()) *(volatile float *)shard.data = 1;
}

/* A group of sends to the next rank, and no receive. */
static sw_status send_on(player *self, int send_count)
{
    sw_nccl nccl;
    sw_nccl_id id;
    sw_shard shard;
    void *handle;
    int state;
    SW_TRY(sw_nccl_load(&nccl));
    SW_TRY(sw_shard_view(self->model, 0, &shard));
    nccl.get_unique_id(&id);
    SW_TRY(sw_comm_broadcast(self->comm, &id, sizeof id, 0));
    nccl.comm_init_rank_config(&handle, 3, id, self->rank, &(sw_nccl_config)SW_NCCL_NONBLOCKING);
    SW_TRY(sw_comm_barrier(self->comm));
    nccl.comm_get_async_error(handle, &state);
    nccl.group_start();
    for (int i = 0; i < send_count; i++)
        nccl.send(shard.data, 4, SW_NCCL_UINT8, (self->rank + 1) % 3, handle, NULL);
    for (state = nccl.group_end(); state == SW_NCCL_IN_PROGRESS;)
        nccl.comm_get_async_error(handle, &state);
    return sw_comm_catch_up(self->comm, "the test");
}

static sw_status sends_out_of_turn(player *self)
{
    return send_on(self, 1);
}

static sw_status repeats_a_pair(player *self)
{
    return send_on(self, 2);
}

typedef struct outcome {
    const char *role, *world, *setting;
    bool succeeds;
    const char *texts[2]; /* all of which the output has */
    const char *second_setting;
} outcome;

static const outcome outcomes[] = {
    {"is_killed", "nccl",
     .texts = {"on rank 0: rank 1 was killed", "on rank 2: rank 1 was killed"}},
    {"is_killed", "host-nccl", .texts = {"on rank 0: rank 1 died", "on rank 2: rank 1 died"}},
    {"is_killed", "peer",
     .texts = {"on rank 0: rank 1 was killed", "on rank 2: rank 1 was killed"}},
    {"is_killed", "staged",
     .texts = {"on rank 0: rank 1 was killed", "on rank 2: rank 1 was killed"}},
    {"has_a_kernel_fault", "nccl", .texts = {"rank 1 failed: ", "illegal memory access"}},
    {"has_a_kernel_fault", "peer", .texts = {"rank 1 failed: ", "illegal memory access"}},
    {"loses_a_link", "nccl", "SW_EMULATION_NCCL_FAILS_AT=90000",
     .texts = {"on rank 2: rank 1 failed: NCCL failed", "a network link is down"}},
    {"writes_alone", "nccl", .texts = {"deadlock: rank ", "rank 1 in sw_shard_edit"}},
    {"has_a_slow_gpu", "nccl", .succeeds = true},
    {"steps_on", "nccl", "SW_EMULATION_NCCL_FAILS_AT=1", .texts = {"NCCL failed", "link is down"}},
    {"steps_on", "nccl", "SW_EMULATION_MEMORY_MIB=0",
     .texts = {"out of memory on GPU 0", "--recompute"}},
    {"steps_on", "nccl", "SHARDWRIGHT_NCCL=/no/such/libnccl.so", .texts = {"could not load NCCL"}},
    {"steps_on", "nccl", "SHARDWRIGHT_NCCL=0", .succeeds = true},
    {"steps_on", "host-blind", .succeeds = true, .texts = {"invalid device", "--gpus-per-node"}},
    {"steps_on", "peer", "SW_EMULATION_DAMAGE=1", .texts = {"test pattern", "by peer memory"}},
    {"steps_on", "peer", "SHARDWRIGHT_TEST_TRIAL=1",
     .texts = {"rank 1", "trial on GPU 0: add differs"},
     .second_setting = "SW_EMULATION_IDLE_RANK=1"},
    {"repeats_a_pair", "nccl", .texts = {"a group repeats a pair"}},
    {"touches_device_memory", "staged", .texts = {"failed first, signal 11"}},
    {"sends_out_of_turn", "nccl", .texts = {"NCCL deadlocks"}},
};

static void ends_as_it_should(void **state)
{
    const outcome *expected = *state;
    job ranks = {0};
    job_add(&ranks, WORDS(expected->setting, expected->second_setting));
    world_add_command(world_named(expected->world), &ranks, 3,
                      WORDS(own_program(), "--role", expected->role, expected->world));
    job_start(&ranks);
    job_finish(&ranks);
    for (size_t i = 0; i < SW_COUNT_OF(expected->texts) && expected->texts[i]; i++)
        job_expect_text(&ranks, expected->texts[i]);
    job_expect_status(&ranks, expected->succeeds ? 0 : ranks.exit_status ? ranks.exit_status : 1);
    bool breaks_a_rule = strcmp(expected->role, "sends_out_of_turn") == 0 ||
                         strcmp(expected->role, "repeats_a_pair") == 0;
    if (strstr(ranks.output, "late\n") ||
        (!breaks_a_rule && strstr(ranks.output, "CUDA emulation")))
        fail_msg("%s", ranks.output);
}

/* As the library finds it on this machine, with no GPU. */
static void the_real_nccl_has_every_function(void **state)
{
    (void)state;
    sw_nccl nccl;
    unsetenv("SHARDWRIGHT_NCCL");
    if (sw_nccl_load(&nccl) != SW_OK && strstr(sw_last_error(), "could not load"))
        skip_because(sw_last_error());
    assert_ok(sw_nccl_load(&nccl));
    assert_non_null(strstr(nccl.get_error_string(SW_NCCL_IN_PROGRESS), "progress"));
}

int main(int argc, char **argv)
{
    const role roles[] = {ROLE(steps_on, 0),
                          ROLE(is_killed, 0),
                          ROLE(has_a_kernel_fault, 0),
                          ROLE(loses_a_link, 0),
                          ROLE(writes_alone, 0),
                          ROLE(has_a_slow_gpu, 4),
                          ROLE(touches_device_memory, 0),
                          ROLE(sends_out_of_turn, 0),
                          ROLE(repeats_a_pair, 0)};
    roles_play_if_asked(argc, argv, roles, SW_COUNT_OF(roles));
    struct CMUnitTest tests[SW_COUNT_OF(outcomes) + 1];
    for (size_t i = 0; i < SW_COUNT_OF(outcomes); i++)
        tests[i] = (struct CMUnitTest){outcomes[i].role, ends_as_it_should, NULL, NULL,
                                       (void *)&outcomes[i]};
    tests[SW_COUNT_OF(outcomes)] =
        (struct CMUnitTest)cmocka_unit_test(the_real_nccl_has_every_function);
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
