#include "support/pipes.h"

#include <fcntl.h>
#include <shardwright/embed.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "support/check.h"

#define MAX_RANKS 16

static int read_ends[MAX_RANKS], write_ends[MAX_RANKS];

static bool send_bytes(void *user, int peer, const void *data, size_t size_bytes)
{
    (void)user;
    for (ssize_t done = 0, count; done < (ssize_t)size_bytes; done += count)
        /* Not write(): ThreadSanitizer would note the read after the call, by when the peer may
         * have answered and the buffer be rightly in use again. */
        if ((count = syscall(SYS_write, write_ends[peer], (const char *)data + done,
                             size_bytes - done)) <= 0)
            return false;
    return true;
}

static bool receive_bytes(void *user, int peer, void *data, size_t size_bytes)
{
    (void)user;
    for (ssize_t done = 0, count; done < (ssize_t)size_bytes; done += count)
        if ((count = read(read_ends[peer], (char *)data + done, size_bytes - done)) <= 0)
            return false;
    return true;
}

/* Each rank makes the pipes that it reads, and the others open them through /proc. */
static void connect_ranks(sw_comm *meeting)
{
    int rank = sw_comm_rank(meeting), size = sw_comm_size(meeting);
    struct {
        pid_t pid;
        int ends[MAX_RANKS][2];
    } mine = {.pid = getpid()}, all[MAX_RANKS];
    assert_true(size <= MAX_RANKS);
    for (int peer = 0; peer < size; peer++) assert_int_equal(pipe(mine.ends[peer]), 0);
    assert_ok(sw_comm_allgather(meeting, &mine, sizeof mine, all));
    for (int peer = 0; peer < size; peer++) {
        char path[64];
        snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)all[peer].pid, all[peer].ends[rank][1]);
        read_ends[peer] = mine.ends[peer][0];
        write_ends[peer] = open(path, O_WRONLY);
        assert_true(write_ends[peer] >= 0);
    }
    assert_ok(sw_comm_barrier(meeting));
    for (int peer = 0; peer < size; peer++) close(mine.ends[peer][1]);
}

sw_status pipes_join(const sw_comm_config *config, sw_comm **out)
{
    sw_host_transport transport = SW_HOST_TRANSPORT_INIT;
    sw_comm *meeting;
    assert_ok(sw_comm_create(NULL, &meeting));
    connect_ranks(meeting);
    transport.local_rank = transport.rank = sw_comm_rank(meeting);
    transport.local_size = transport.size = sw_comm_size(meeting);
    transport.host_count = 1;
    transport.send = send_bytes;
    transport.receive = receive_bytes;
    assert_ok(sw_comm_destroy(meeting));
    return sw_comm_create_from_host(&transport, config, out);
}
