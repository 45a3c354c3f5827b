#include "support/ranks.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/memory.h"
#include "comm/state.h"
#include "support/sweeps.h"

#define MAX_JOBS 128
#define TIMEOUT_S 120

static char place[128], note[512];

static void show_place(int signal_number)
{
    (void)signal_number;
    const char *parts[] = {"\n^ ", place, note, "\n"};
    for (size_t i = 0; i < SW_COUNT_OF(parts); i++)
        if (write(STDERR_FILENO, parts[i], strlen(parts[i])) < 0) break;
    _exit(99);
}

void rank_enable_assertions(void)
{
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    setvbuf(stdout, NULL, _IONBF, 0);
    signal(SIGABRT, show_place);
}

void rank_note(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(note, sizeof note, format, args);
    va_end(args);
}

int rank_case_count(int count)
{
    const char *factor = getenv("SW_TEST_SEEDS");
    if (factor) return count * (int)strtol(factor, NULL, 10);
    return sweeps_are_sampled() ? (count + 2) / 3 : count;
}

sw_comm *rank_alone(int thread_count)
{
    sw_comm_config config = SW_COMM_CONFIG_INIT;
    sw_transport *transport;
    sw_comm *comm;
    config.thread_count = thread_count;
    assert_ok(sw_transport_shm_create(-1, 0, &transport));
    assert_ok(sw_comm_start(transport, &config, &comm));
    return comm;
}

static int be_a_rank(rank_suite suite, const world *expected, const char *only)
{
    sw_comm_config config = SW_COMM_CONFIG_INIT;
    sw_comm *comm;
    int run_count = 0;
    config.timeout_s = TIMEOUT_S;
    config.thread_count = 2;
    rank_enable_assertions();
    assert_ok(world_join(expected, &config, &comm));
    assert_string_equal(sw_comm_transport(comm), expected->transport);
    assert_int_equal(sw_comm_host_size(comm), world_host_size(expected, sw_comm_size(comm)));
    assert_int_equal(sw_comm_mapped_size(comm), world_mapped_size(expected, sw_comm_size(comm)));
    if (expected->gpu_carrier && sw_comm_size(comm) > 1)
        assert_string_equal(sw_comm_carrier(comm), expected->gpu_carrier);
    for (const rank_test *test = suite.tests; test < suite.tests + suite.test_count; test++) {
        if (only[0] && strcmp(only, test->name) != 0) continue;
        snprintf(place, sizeof place, "rank %d in %s: ", sw_comm_rank(comm), test->name);
        note[0] = 0;
        test->run(comm);
        probe_settle();
        assert_ok(sw_comm_barrier(comm));
        run_count++;
    }
    if (sw_comm_rank(comm) == 0 && run_count > 0) printf("%d ranks passed\n", sw_comm_size(comm));
    assert_ok(sw_comm_destroy(comm));
    probe_close();
    assert_int_equal(sw_memory_live_count(), 0);
    return 0;
}

typedef struct planned_job {
    char name[64];
    const world *world;
    rank_setting setting;
    const char *only;
} planned_job;

static void run_job(void **state)
{
    const planned_job *plan = *state;
    char passed[32];
    job ranks = {0};
    if (plan->setting.flags & WITH_DELAYS) job_add(&ranks, WORDS("SHARDWRIGHT_TEST_DELAYS=1"));
    world_add_command(plan->world, &ranks, plan->setting.rank_count,
                      WORDS(own_program(), "--rank", plan->world->name, plan->only));
    job_start(&ranks);
    job_finish(&ranks);
    job_expect_status(&ranks, 0);
    snprintf(passed, sizeof passed, "%d ranks passed", plan->setting.rank_count);
    job_expect_text(&ranks, passed);
}

static bool suits(const world *where, rank_setting setting)
{
    if (setting.flags & SHM_ONLY) return strcmp(where->transport, "shm") == 0;
    return setting.flags & EVERY_WORLD ||
           (setting.rank_count >= where->fewest_ranks &&
            (where->most_ranks == 0 || setting.rank_count <= where->most_ranks));
}

int ranks_main(int argc, char **argv, rank_suite suite)
{
    world_launch_if_asked(argc, argv);
    if (argc >= 3 && strcmp(argv[1], "--rank") == 0)
        return be_a_rank(suite, world_named(argv[2]), argc > 3 ? argv[3] : "");

    static planned_job plans[MAX_JOBS];
    struct CMUnitTest tests[MAX_JOBS];
    size_t count = 0;
    for (size_t i = 0; i < (size_t)world_count * suite.setting_count; i++) {
        assert_true(count < MAX_JOBS);
        planned_job *plan = &plans[count];
        *plan = (planned_job){.world = &worlds[i / suite.setting_count],
                              .setting = suite.settings[i % suite.setting_count],
                              .only = argc > 2 ? argv[2] : ""};
        snprintf(plan->name, sizeof plan->name, "%s/%d%s", plan->world->name,
                 plan->setting.rank_count, plan->setting.flags & WITH_DELAYS ? "/delays" : "");
        if (!world_is_chosen(plan->world) || !suits(plan->world, plan->setting)) continue;
        tests[count++] = (struct CMUnitTest){plan->name, run_job, NULL, NULL, plan};
    }
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    return _cmocka_run_group_tests("ranks", tests, count, NULL, NULL);
}
