/* When the ranks of a host share memory, and what is left when they can't. */
#include <stdlib.h>

#include "comm/comm.h"
#include "comm/transport/segment.h"
#include "support/pipes.h"
#include "support/ranks.h"

static void count_warning(void *count, const char *message)
{
    *(int *)count += strstr(message, "can't open each other's shared memory") != NULL;
}

static sw_host_transport hosts_of_two(void)
{
    setenv("SHARDWRIGHT_TEST_HOST_SIZE", "2", 1);
    return pipes_connect();
}

static void expect(sw_host_transport transport, int host_size, int mapped_size, bool warns)
{
    int warning_count = 0;
    double rank = transport.rank;
    sw_comm_config config = SW_COMM_CONFIG_INIT;
    sw_comm *comm;
    config.warn = count_warning;
    config.user = &warning_count;
    assert_ok(sw_comm_create_from_host(&transport, &config, &comm));
    assert_int_equal(sw_comm_host_size(comm), host_size);
    assert_int_equal(sw_comm_mapped_size(comm), getenv("SHARDWRIGHT_MAPPING") ? 0 : mapped_size);
    assert_int_equal(warning_count, warns && transport.rank == 0);
    assert_ok(sw_comm_sum(comm, &rank, 1));
    assert_true(rank == 0 + 1 + 2 + 3);
    assert_ok(sw_comm_destroy(comm));
}

static void send_and_receive_go_with_shared_memory_too(sw_comm *comm)
{
    (void)comm;
    sw_host_transport transport = hosts_of_two();
    transport.send_on = NULL;
    transport.receive_on = NULL;
    expect(transport, 2, 2, false);
}

static void hosts_are_known_without_shared_memory(sw_comm *comm)
{
    (void)comm;
    sw_host_transport transport = hosts_of_two();
    transport.struct_size = offsetof(sw_host_transport, send_on);
    expect(transport, 2, 0, false);
}

static void one_rank_without_it_turns_it_off_for_all(sw_comm *comm)
{
    sw_host_transport transport = hosts_of_two();
    if (sw_comm_rank(comm) == 3) transport.shared_memory_fd = -1;
    expect(transport, 2, 0, true);
}

static void the_memory_of_another_host_is_not_used(sw_comm *comm)
{
    sw_host_transport transport = hosts_of_two();
    sw_segment_address mine = sw_segment_address_of(transport.shared_memory_fd), all[4];
    assert_ok(sw_comm_allgather(comm, &mine, sizeof mine, all));
    if (transport.local_rank == 1)
        transport.shared_memory_fd = sw_segment_reach(all[(transport.rank + 2) % 4]);
    expect(transport, 2, 0, true);
}

static void ranks_dealt_out_in_turns_have_no_runs(sw_comm *comm)
{
    sw_host_transport transport = hosts_of_two();
    transport.local_rank = sw_comm_rank(comm) / 2;
    expect(transport, 1, 0, false);
}

static void half_a_pair_of_functions_is_refused(sw_comm *comm)
{
    sw_host_transport transport = hosts_of_two();
    transport.receive_on = NULL;
    assert_fails(sw_comm_create_from_host(&transport, NULL, &comm), SW_ERR_ARGUMENT,
                 "both send_on and receive_on");
}

int main(int argc, char **argv)
{
    const rank_test tests[] = {
        RANK_TEST(send_and_receive_go_with_shared_memory_too),
        RANK_TEST(hosts_are_known_without_shared_memory),
        RANK_TEST(one_rank_without_it_turns_it_off_for_all),
        RANK_TEST(the_memory_of_another_host_is_not_used),
        RANK_TEST(ranks_dealt_out_in_turns_have_no_runs),
        RANK_TEST(half_a_pair_of_functions_is_refused),
    };
    const rank_setting settings[] = {{4, SHM_ONLY}};
    return ranks_main(argc, argv, RANK_SUITE(tests, settings));
}
