/* Two hosts with two ranks each, over MPI and TCP. See two_hosts.sh. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/roles.h"

#ifdef SW_HAVE_MPI
#include <mpi.h>
#endif

#define UNSHARE "unshare", "-rmnpf", "--kill-child", "--mount-proc"
#define TWO_HOSTS (SW_SOURCE_DIR "/tests/c/engine/two_hosts.sh")
#define STEPS 4

static void set_link(const char *state)
{
    assert_true(command_succeeds(WORDS("ip", "-n", "second", "link", "set", "wire", state)));
}

/* Leaves the trained values of the first tensor in `toy`. */
static sw_status train(toy_spec *toy, sw_comm *comm, sw_model_config config)
{
    sw_model *model = toy_model(toy, comm, config);
    sw_optimizer *optimizer;
    SW_TRY(sw_optimizer_create(model, NULL, &optimizer));
    SW_TRY(sw_optimizer_add_group(optimizer, &(sw_group_config)SW_LAMB_INIT, NULL, 0));
    for (uint64_t step = 0; step < STEPS; step++) {
        for (int m = sw_comm_rank(comm); m < 7; m += sw_comm_size(comm))
            toy_microbatch(toy, model, toy_key(step, (uint64_t)m, 0));
        SW_TRY(sw_optimizer_step(optimizer, NULL));
    }
    SW_TRY(sw_param_read(model, 0, toy->weights[0]));
    sw_optimizer_destroy(optimizer);
    sw_model_destroy(model);
    return SW_OK;
}

static sw_status shards_within_hosts(player *self)
{
    sw_model_config config = SW_MODEL_CONFIG_INIT;
    sw_model *model;
    config.strategy = SW_HSDP;
    SW_TRY(sw_model_create(self->comm, self->toy.layout, &config, &model));
    const sw_mesh *mesh = sw_model_mesh(model);
    assert_int_equal(sw_comm_host_count(self->comm), 2);
    assert_int_equal(mesh->shard_count, 2);
    assert_int_equal(mesh->shard_index, sw_comm_local_rank(self->comm));
    assert_int_equal(mesh->reduce, SW_REDUCE_FAST);
    sw_model_destroy(model);

    toy_spec together = toy_chain(3, 70000), single = toy_chain(3, 70000);
    sw_comm *alone = rank_alone(1);
    config.reduce = SW_REDUCE_EXACT;
    SW_TRY(train(&together, self->comm, config));
    SW_TRY(train(&single, alone, config));
    assert_memory_equal(together.weights[0], single.weights[0], 70000 * sizeof(float));
    toy_free(&together);
    toy_free(&single);
    return sw_comm_destroy(alone);
}

static void mend_link(void)
{
    static bool is_mended;
    if (!is_mended) set_link("up");
    is_mended = true;
}

static sw_status loses_the_link(player *self)
{
    for (int step = 0; step < STEPS; step++) {
        if (step == 1 && self->rank == 0) set_link("down");
        SW_TRY(player_step(self));
    }
    return SW_OK;
}

static sw_status loses_the_link_for_a_while(player *self)
{
    if (self->rank == 0) self->on_warning = mend_link;
    SW_TRY(loses_the_link(self));
    SW_TRY(sw_param_read(self->model, 2, self->toy.weights[2]));
    float wanted = 0;
    for (int step = 0; step <= STEPS; step++) wanted -= 1e-3F;
    assert_true(self->toy.weights[2][0] == wanted);
    return SW_OK;
}

static void start(job *ranks, const char *placement, const char *role_name)
{
#ifndef OPEN_MPI
    skip_because("the hosts are set up for Open MPI, which this build doesn't have");
#endif
    if (!command_succeeds(WORDS(UNSHARE, TWO_HOSTS, "true")))
        skip_because("network namespaces can't be made here, or iproute2 is missing");
    job_add(ranks, WORDS(UNSHARE, TWO_HOSTS, "env"));
    world_add_mpirun(ranks);
    job_add(ranks,
            WORDS("--host", "10.77.0.1:2,10.77.0.2:2", "--map-by", placement, "-x", "ASAN_OPTIONS",
                  "-x", "TSAN_OPTIONS", own_program(), "--role", role_name, "mpi"));
    job_start(ranks);
}

static void hsdp_shards_within_a_host_and_gives_the_same_bits(void **state)
{
    (void)state;
    job ranks = {0};
    start(&ranks, "slot", "shards_within_hosts");
    job_finish(&ranks);
    job_expect_status(&ranks, 0);
}

static void hsdp_refuses_ranks_dealt_out_in_turns(void **state)
{
    (void)state;
    job ranks = {0};
    start(&ranks, "node", "shards_within_hosts");
    job_finish(&ranks);
    job_expect_text(&ranks, "each host needs equally many consecutive ranks");
}

static void a_cut_link_is_named_and_waited_for(void **state)
{
    (void)state;
    job ranks = {0};
    start(&ranks, "slot", "loses_the_link_for_a_while");
    job_finish(&ranks);
    job_expect_text(&ranks, "for ranks 2-3 (stopped or out of reach)");
    job_expect_status(&ranks, 0);
}

static void a_link_that_stays_cut_ends_in_the_timeout(void **state)
{
    (void)state;
    job ranks = {0};
    start(&ranks, "slot", "loses_the_link");
    job_await(&ranks, "timeout: ");
    job_await(&ranks, "for ranks 2-3 (stopped or out of reach) (status 5)");
    /* The ranks have left, but mpirun goes on waiting for its daemon on the other host. */
    assert_int_equal(kill(ranks.pid, SIGKILL), 0);
    job_finish(&ranks);
}

int main(int argc, char **argv)
{
    const role roles[] = {ROLE(shards_within_hosts, 0), ROLE(loses_the_link, 3),
                          ROLE(loses_the_link_for_a_while, 8)};
    roles_play_if_asked(argc, argv, roles, SW_COUNT_OF(roles));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(hsdp_shards_within_a_host_and_gives_the_same_bits),
        cmocka_unit_test(hsdp_refuses_ranks_dealt_out_in_turns),
        cmocka_unit_test(a_cut_link_is_named_and_waited_for),
        cmocka_unit_test(a_link_that_stays_cut_ends_in_the_timeout),
    };
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
