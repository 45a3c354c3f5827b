/* Transfers as a carrier sees them, with no window to put their ends in order. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "comm/state.h"
#include "support/ranks.h"

#define MAX_RANKS 16

/* More than a piece, and than all the cells that a peer gets. */
static const size_t sizes[] = {3, 70001, 1, (2 << 20) + 5, 4096};
#define SIZE_COUNT ((int)SW_COUNT_OF(sizes))

/* One transfer of each size, with one peer in one direction. */
typedef struct series {
    sw_transfer transfers[SIZE_COUNT];
    int started_count, done_count;
} series;

typedef struct traffic {
    sw_comm *comm;
    series with[MAX_RANKS][2]; /* [peer][is_send] */
} traffic;

static char *bytes_of(int from, int to, int index)
{
    size_t count = sizes[index] / sizeof(uint64_t) + 1;
    uint64_t *words = malloc(count * sizeof *words);
    for (size_t at = 0; at < count; at++)
        words[at] = at * 0x9E3779B97F4A7C15U + (uint64_t)(from * 101 + to * 7 + index);
    return (char *)words;
}

static void start(traffic *self, int peer, bool is_send)
{
    sw_comm *comm = self->comm;
    const sw_device *device = sw_comm_device(comm);
    series *all = &self->with[peer][is_send];
    *all = (series){.started_count = SIZE_COUNT};
    for (int i = 0; i < SIZE_COUNT; i++) {
        sw_transfer *transfer = &all->transfers[i];
        *transfer = (sw_transfer){.peer = peer,
                                  .is_send = is_send,
                                  .data = device->alloc(device, sizes[i]),
                                  .size_bytes = sizes[i]};
        char *bytes = is_send ? bytes_of(sw_comm_rank(comm), peer, i) : NULL;
        if (bytes) assert_ok(sw_comm_upload(comm, transfer->data, bytes, sizes[i]));
        free(bytes);
        assert_ok(sw_comm_catch_up(comm, "the test"));
        sw_comm_lock(comm);
        assert_ok(comm->carrier->start(comm->carrier, transfer));
        sw_comm_unlock(comm);
    }
}

static void check_and_free(sw_comm *comm, const sw_transfer *transfer, int index)
{
    if (!transfer->is_send) {
        char *wanted = bytes_of(transfer->peer, sw_comm_rank(comm), index);
        char *got = malloc(sizes[index]);
        assert_ok(sw_comm_download(comm, got, transfer->data, sizes[index]));
        assert_true(memcmp(got, wanted, sizes[index]) == 0);
        free(wanted);
        free(got);
    }
    sw_comm_device(comm)->free(sw_comm_device(comm), transfer->data, sizes[index]);
}

/* Returns whether all are done, but for those with `excused`. */
static bool advance(traffic *self, int excused)
{
    sw_comm *comm = self->comm;
    bool all_are_done = true, any_moved = false;
    for (int i = 0; i < 2 * sw_comm_size(comm); i++) {
        series *all = &self->with[i / 2][i % 2];
        if (all->done_count == all->started_count) continue;
        sw_transfer *oldest = &all->transfers[all->done_count];
        bool moved, done;
        sw_comm_lock(comm);
        assert_ok(sw_comm_status(comm, "the test"));
        assert_ok(comm->carrier->advance(comm->carrier, oldest, &moved, &done));
        sw_comm_unlock(comm);
        if (done) check_and_free(comm, oldest, all->done_count++);
        all_are_done &= i / 2 == excused;
        any_moved |= moved;
    }
    if (!any_moved) sw_sleep_s(200e-6);
    return all_are_done;
}

static void start_all(traffic *self, bool is_send)
{
    for (int peer = 0; peer < sw_comm_size(self->comm); peer++)
        if (peer != sw_comm_rank(self->comm)) start(self, peer, is_send);
}

static void either_end_may_start_first(sw_comm *comm)
{
    traffic self = {.comm = comm};
    for (int sends_first = 0; sends_first < 2; sends_first++) {
        start_all(&self, sends_first);
        for (int turn = 0; turn < 10; turn++) advance(&self, -1);
        assert_ok(sw_comm_barrier(comm)); /* messages get past what waits */
        start_all(&self, !sends_first);
        while (!advance(&self, -1)) continue;
        assert_ok(sw_comm_barrier(comm));
    }
}

/* Rank 0 stops rank 1 in the middle of its transfers, until the others have finished theirs. */
static void a_stopped_rank_holds_up_no_others(sw_comm *comm)
{
    /* With delays, the staged carrier has one piece. */
    if (!sw_comm_device(comm)->is_host && sw_comm_injects_delays(comm)) return;
    traffic self = {.comm = comm};
    int rank = sw_comm_rank(comm);
    pid_t pid = getpid(), pids[MAX_RANKS];
    start_all(&self, false);
    assert_ok(sw_comm_allgather(comm, &pid, sizeof pid, pids));
    assert_ok(sw_comm_barrier(comm));
    start_all(&self, true);
    if (rank == 0) {
        while (self.with[1][false].done_count < 2) advance(&self, -1);
        assert_int_equal(kill(pids[1], SIGSTOP), 0);
    }
    while (!advance(&self, 1)) continue;
    if (rank == 0) assert_int_equal(kill(pids[1], SIGCONT), 0);
    while (!advance(&self, -1)) continue;
}

int main(int argc, char **argv)
{
    const rank_test tests[] = {
        RANK_TEST(either_end_may_start_first),
        RANK_TEST(a_stopped_rank_holds_up_no_others),
    };
    const rank_setting settings[] = {{3, 0}, {4, WITH_DELAYS}};
    return ranks_main(argc, argv, RANK_SUITE(tests, settings));
}
