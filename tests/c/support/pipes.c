#include "support/pipes.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/numbers.h"
#include "comm/transport/segment.h"
#include "support/check.h"

#define MAX_RANKS 16

/* On channel 0 all senders share one pipe, which keeps so short a write in one piece. */
typedef struct envelope {
    int sender;
    char bytes[512];
} envelope;

static int own_rank;
static int read_ends[SW_CHANNEL_COUNT][MAX_RANKS], write_ends[SW_CHANNEL_COUNT][MAX_RANKS];

static bool write_all(int fd, const void *data, size_t size_bytes)
{
    for (ssize_t done = 0, count; done < (ssize_t)size_bytes; done += count)
        /* Not write(): ThreadSanitizer would note the read after the call, by when the peer may
         * have answered and the buffer be rightly in use again. */
        if ((count = syscall(SYS_write, fd, (const char *)data + done, size_bytes - done)) <= 0)
            return false;
    return true;
}

static bool read_all(int fd, void *data, size_t size_bytes)
{
    for (ssize_t done = 0, count; done < (ssize_t)size_bytes; done += count)
        if ((count = read(fd, (char *)data + done, size_bytes - done)) <= 0) return false;
    return true;
}

static bool send_on(void *user, int channel, int peer, const void *data, size_t size_bytes)
{
    (void)user;
    if (channel > 0) return write_all(write_ends[channel][peer], data, size_bytes);
    envelope letter = {.sender = own_rank};
    assert_int_equal(size_bytes, sizeof letter.bytes);
    memcpy(letter.bytes, data, size_bytes);
    return write_all(write_ends[0][peer], &letter, sizeof letter);
}

static bool receive_on(void *user, int channel, int *peer, void *data, size_t size_bytes)
{
    (void)user;
    assert_int_equal(*peer == SW_ANY_PEER, channel == 0);
    if (channel > 0) return read_all(read_ends[channel][*peer], data, size_bytes);
    envelope letter;
    if (!read_all(read_ends[0][0], &letter, sizeof letter)) return false;
    *peer = letter.sender;
    memcpy(data, letter.bytes, size_bytes);
    return true;
}

static bool send_bytes(void *user, int peer, const void *data, size_t size_bytes)
{
    return send_on(user, 1, peer, data, size_bytes);
}

static bool receive_bytes(void *user, int peer, void *data, size_t size_bytes)
{
    return receive_on(user, 1, &peer, data, size_bytes);
}

/* Each rank makes the pipes that it reads, and the others open them through /proc. */
static void connect_ranks(sw_comm *meeting, int channel)
{
    int size = sw_comm_size(meeting);
    struct {
        pid_t pid;
        int ends[MAX_RANKS][2];
    } mine = {.pid = getpid()}, all[MAX_RANKS];
    assert_true(size <= MAX_RANKS);
    for (int peer = 0; peer < size; peer++) assert_int_equal(pipe(mine.ends[peer]), 0);
    assert_ok(sw_comm_allgather(meeting, &mine, sizeof mine, all));
    for (int peer = 0; peer < size; peer++) {
        char path[64];
        snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)all[peer].pid,
                 all[peer].ends[channel == 0 ? 0 : own_rank][1]);
        read_ends[channel][peer] = mine.ends[peer][0];
        write_ends[channel][peer] = open(path, O_WRONLY);
        assert_true(write_ends[channel][peer] >= 0);
    }
    assert_ok(sw_comm_barrier(meeting));
    for (int peer = 0; peer < size; peer++) close(mine.ends[peer][1]);
}

static int share_memory(sw_comm *meeting, const sw_host_transport *transport)
{
    int fd = -1;
    if (transport->local_rank == 0) assert_ok(sw_shared_memory_create(transport->local_size, &fd));
    sw_segment_address mine = sw_segment_address_of(fd), all[MAX_RANKS];
    assert_ok(sw_comm_allgather(meeting, &mine, sizeof mine, all));
    return fd >= 0 ? fd : sw_segment_reach(all[transport->rank - transport->local_rank]);
}

sw_host_transport pipes_connect(void)
{
    const char *setting = getenv("SHARDWRIGHT_TEST_HOST_SIZE");
    int run = setting ? (int)strtol(setting, NULL, 10) : MAX_RANKS;
    sw_host_transport transport = SW_HOST_TRANSPORT_INIT;
    sw_comm *meeting;
    assert_ok(sw_comm_create(NULL, &meeting));
    transport.rank = own_rank = sw_comm_rank(meeting);
    transport.size = sw_comm_size(meeting);
    transport.local_rank = own_rank % run;
    transport.local_size = (int)sw_min(run, transport.size - own_rank / run * run);
    transport.host_count = (int)sw_ceil_div(transport.size, run);
    transport.send = send_bytes;
    transport.receive = receive_bytes;
    transport.send_on = send_on;
    transport.receive_on = receive_on;
    for (int channel = 0; channel < SW_CHANNEL_COUNT; channel++) connect_ranks(meeting, channel);
    transport.shared_memory_fd = share_memory(meeting, &transport);
    assert_ok(sw_comm_destroy(meeting));
    return transport;
}

sw_status pipes_join(const sw_comm_config *config, sw_comm **out)
{
    sw_host_transport transport = pipes_connect();
    transport.struct_size = offsetof(sw_host_transport, send_on); /* as the first release had it */
    return sw_comm_create_from_host(&transport, config, out);
}

sw_status pipes_join_by_channels(const sw_comm_config *config, sw_comm **out)
{
    sw_host_transport transport = pipes_connect();
    transport.send = NULL;
    transport.receive = NULL;
    return sw_comm_create_from_host(&transport, config, out);
}
