/* Ranks on GPUs go on through losses: NCCL's communicator is made anew, peers' memory is unmapped,
 * each rank keeps its GPU, and none of its memory is lost. */
#include <shardwright/recovery.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "comm/comm.h"
#include "doubles/runtime.h"
#include "engine/roles.h"

#define RANK_COUNT 4

typedef struct way {
    const char *name, *carrier, *setting;
    bool breaks_link; /* NCCL reports an error before the death is known */
} way;

static const way ways[] = {
    {"peer", "peer", "SHARDWRIGHT_MAPPING=1", false},
    {"nccl", "nccl", "SHARDWRIGHT_MAPPING=0", false},
    {"nccl_notices_first", "nccl", "SHARDWRIGHT_MAPPING=0", true},
};

/* With transfers under way, whose other ends then wait on their streams. */
static sw_status befall(player *self, const way *how)
{
    char *fails_at = getenv("SW_EMULATION_NCCL_FAILS_AT");
    bool is_victim = sw_comm_rank(self->comm) == 0;
    if (how->breaks_link && fails_at) *fails_at = '0';
    if (is_victim && how->breaks_link) sw_sleep_s(0.1);
    if (is_victim && !how->breaks_link) SW_TRY(sw_unit_begin(self->model, 1, SW_FORWARD));
    if (is_victim) raise(SIGKILL);
    sw_status status = SW_OK;
    while (status == SW_OK) status = player_step(self);
    if (fails_at) *fails_at = '9';
    return status;
}

static void live_in_one_world(player *self, const way *how)
{
    sw_model_config config = toy_config(SW_FSDP, sw_comm_size(self->comm));
    self->model = toy_model(&self->toy, self->comm, config);
    assert_string_equal(sw_comm_carrier(self->comm), how->carrier);
    toy_expect_forward(&self->toy, self->model);
    assert_ok(sw_optimizer_create(self->model, NULL, &self->optimizer));
    assert_ok(sw_optimizer_add_group(self->optimizer, &(sw_group_config)SW_SGD_INIT, NULL, 0));
    assert_ok(player_step(self));
    sw_status status = sw_comm_catch_up(self->comm, "the test");
    if (status == SW_OK) status = sw_comm_barrier(self->comm);
    if (sw_comm_size(self->comm) == 2) {
        assert_ok(status);
    } else {
        if (status == SW_OK) assert_int_not_equal(befall(self, how), SW_OK);
        if (!sw_comm_lost_rank(self->comm)) fail_msg("%s", sw_last_error());
    }
    sw_optimizer_destroy(self->optimizer);
    sw_model_destroy(self->model);
}

static int play(const way *how)
{
    player self = {.toy = toy_chain(3, 5000)};
    sw_comm_config config = SW_COMM_CONFIG_INIT;
    config.device = SW_DEVICE_CUDA;
    config.survives_losses = true;
    assert_ok(sw_comm_create(&config, &self.comm));
    int gpu = sw_comm_rank(self.comm);
    int64_t idle_bytes = 0;
    for (bool is_finished = false;;) {
        assert_int_equal(sw_comm_device_index(self.comm), gpu);
        live_in_one_world(&self, how);
        if (sw_comm_size(self.comm) == 2) break;
        assert_ok(sw_comm_regroup(self.comm, &is_finished));
        /* The test's probes keep some memory from their first use on. */
        if (sw_comm_generation(self.comm) == 1) idle_bytes = sw_double_count().device_bytes;
        assert_int_equal(sw_double_count().device_bytes, idle_bytes);
    }
    assert_ok(sw_comm_finish(self.comm));
    assert_ok(sw_comm_destroy(self.comm));
    toy_free(&self.toy);
    printf("done on GPU %d\n", gpu);
    return 0;
}

/* PROGRAM launch|rank NUMBER */
static int act(char **argv)
{
    rank_enable_assertions();
    if (strcmp(argv[1], "rank") == 0) return play(&ways[strtol(argv[2], NULL, 10)]);
    argv[1] = (char *)"rank";
    sw_launch_config config = {sizeof config, RANK_COUNT, NULL, argv, .survives_losses = true};
    sw_launch_result result = SW_LAUNCH_RESULT_INIT;
    assert_ok(sw_launch(&config, &result));
    return result.exit_status;
}

static void two_ranks_are_lost(void **state)
{
    const way *how = *state;
    char number[] = {(char)('0' + (how - ways)), 0};
    job ranks = {0};
    job_add(&ranks, WORDS(how->setting, "SW_EMULATION_NCCL_FAILS_AT=90000", own_program(), "launch",
                          number));
    job_start(&ranks);
    job_finish(&ranks);
    job_expect_status(&ranks, 0);
    job_expect_text(&ranks, "done on GPU 2");
    job_expect_text(&ranks, "done on GPU 3");
}

int main(int argc, char **argv)
{
    if (argc == 3) return act(argv);
    struct CMUnitTest tests[SW_COUNT_OF(ways)];
    for (size_t i = 0; i < SW_COUNT_OF(ways); i++)
        tests[i] =
            (struct CMUnitTest){ways[i].name, two_ranks_are_lost, NULL, NULL, (void *)&ways[i]};
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
