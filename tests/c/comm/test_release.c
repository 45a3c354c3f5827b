/* An endpoint goes once all ranks have released it and its last put has come. */
#include <stdatomic.h>

#include "base/clock.h"
#include "comm/state.h"
#include "support/ranks.h"

typedef struct subject {
    sw_endpoint endpoint;
    int pending, taken_count;
    atomic_bool is_destroyed;
} subject;

static sw_status advance(sw_endpoint *self, bool *moved)
{
    (void)self, (void)moved;
    return SW_OK;
}

static bool is_idle(sw_endpoint *self)
{
    return ((subject *)self)->pending == 0;
}

static void destroy(sw_endpoint *self)
{
    ((subject *)self)->is_destroyed = true;
}

static int *expect(sw_endpoint *self, int from, const void *note)
{
    (void)from, (void)note;
    ((subject *)self)->taken_count++;
    return &((subject *)self)->pending;
}

static void open_subject(sw_comm *comm, subject *self)
{
    static const sw_endpoint_ops ops = {NULL, advance, is_idle, destroy, expect};
    sw_endpoint_open(comm, &self->endpoint, &ops);
    assert_ok(sw_comm_barrier(comm));
}

static void await_end(sw_comm *comm, const subject *self)
{
    while (!self->is_destroyed) sw_sleep_s(0.001);
    assert_ok(sw_comm_barrier(comm));
}

static int64_t messages_sent(sw_comm *comm)
{
    sw_comm_stats stats = SW_COMM_STATS_INIT;
    sw_comm_get_stats(comm, &stats);
    return stats.messages_sent;
}

static void a_rank_tells_only_its_neighbours(sw_comm *comm)
{
    subject self = {0};
    open_subject(comm, &self);
    int64_t before = messages_sent(comm);
    sw_endpoint_release(comm, &self.endpoint);
    while (!self.is_destroyed) sw_sleep_s(0.001);
    assert_in_range(messages_sent(comm) - before, 1, 3);
    await_end(comm, &self);
}

static void it_stays_for_the_last_rank(sw_comm *comm)
{
    subject self = {0};
    open_subject(comm, &self);
    bool is_last = sw_comm_rank(comm) == sw_comm_size(comm) - 1;
    if (!is_last) sw_endpoint_release(comm, &self.endpoint);
    for (int turn = 0; turn < 3; turn++) assert_ok(sw_comm_barrier(comm));
    assert_false(self.is_destroyed);
    assert_ok(sw_comm_barrier(comm));
    if (is_last) sw_endpoint_release(comm, &self.endpoint);
    await_end(comm, &self);
}

static void it_stays_for_a_put_on_its_way(sw_comm *comm)
{
    subject self = {0};
    sw_window window;
    open_subject(comm, &self);
    assert_ok(sw_window_open(comm, (sw_call){__func__, 0}, 64, 1, &window));
    int rank = sw_comm_rank(comm), note = 0;
    /* Counted now and sent later, as if the link were slow. */
    sw_comm_lock(comm);
    self.endpoint.put_balance += rank == 1;
    sw_comm_unlock(comm);
    sw_endpoint_release(comm, &self.endpoint);
    for (int turn = 0; turn < 3; turn++) assert_ok(sw_comm_barrier(comm));
    assert_false(self.is_destroyed);
    assert_ok(sw_comm_barrier(comm));

    sw_put put = {
        2, &window, &window, &(sw_put_piece){0, 0, 64}, 1, &self.endpoint, {&note, sizeof note}};
    sw_comm_lock(comm);
    if (rank == 1) sw_window_put(comm, &put, &self.pending);
    self.endpoint.put_balance -= rank == 1;
    sw_comm_unlock(comm);
    await_end(comm, &self);
    assert_int_equal(self.taken_count, rank == 2);
    sw_comm_lock(comm);
    sw_window_close(comm, &window);
    sw_comm_unlock(comm);
}

/* A subject that is never released, and whose put leaves only once the communicator is closing. */
static struct {
    subject subject;
    sw_comm *comm;
    sw_window window;
    double due_s; /* 0 once the put has left */
    bool owes_a_count;
} straggler;

static sw_status put_when_due(sw_endpoint *self, bool *moved)
{
    const sw_wait *wait = straggler.comm->waiting.wait;
    if (straggler.owes_a_count && wait && wait->is_blocked_by &&
        strcmp(wait->call, "sw_comm_destroy") == 0) {
        straggler.comm->puts.sent++;
        straggler.owes_a_count = false;
    }
    if (straggler.due_s == 0 || sw_now_s() < straggler.due_s) return SW_OK;
    const sw_window *window = &straggler.window;
    sw_put put = {2, window, window, &(sw_put_piece){0, 0, 64}, 1, self, {&(int){0}, sizeof(int)}};
    sw_window_put(straggler.comm, &put, &straggler.subject.pending);
    straggler.comm->puts.sent--;
    straggler.due_s = 0;
    *moved = true;
    return SW_OK;
}

static void expect_the_put(sw_endpoint *self)
{
    assert_int_equal(((subject *)self)->taken_count, sw_comm_rank(straggler.comm) == 2);
    sw_window_close(straggler.comm, &straggler.window);
}

static void so_does_the_communicator(sw_comm *comm)
{
    static const sw_endpoint_ops ops = {NULL, put_when_due, is_idle, expect_the_put, expect};
    straggler.comm = comm;
    sw_endpoint_open(comm, &straggler.subject.endpoint, &ops);
    assert_ok(sw_window_open(comm, (sw_call){__func__, 0}, 64, 1, &straggler.window));
    sw_comm_lock(comm);
    if (sw_comm_rank(comm) == 1) {
        comm->puts.sent++;
        straggler.due_s = sw_now_s() + 0.2;
    }
    /* As if rank 3 sent another just after it had counted, which rank 4 took before it did. */
    straggler.owes_a_count = sw_comm_rank(comm) == 3;
    comm->puts.taken += sw_comm_rank(comm) == 4;
    sw_comm_unlock(comm);
}

int main(int argc, char **argv)
{
    const rank_test tests[] = {
        RANK_TEST(a_rank_tells_only_its_neighbours), RANK_TEST(it_stays_for_the_last_rank),
        RANK_TEST(it_stays_for_a_put_on_its_way), RANK_TEST(so_does_the_communicator)};
    const rank_setting settings[] = {{12, SHM_ONLY}};
    return ranks_main(argc, argv, RANK_SUITE(tests, settings));
}
