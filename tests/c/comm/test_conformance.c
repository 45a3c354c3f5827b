/* What every transport must do. */
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "comm/comm.h"
#include "comm/transport/transport.h"
#include "support/toy.h"

static const sw_call call = {"the test", 0};

static unsigned char byte_of(int rank, size_t at)
{
    return (unsigned char)(at * 31 + at / 251 + (size_t)rank * 101);
}

static unsigned char *bytes_of(int rank, size_t size)
{
    unsigned char *bytes = malloc(size + 1);
    for (size_t at = 0; at < size; at++) bytes[at] = byte_of(rank, at);
    return bytes;
}

static void expect_bytes(const void *bytes, int rank, size_t first, size_t size)
{
    for (size_t at = 0; at < size; at++)
        if (((const unsigned char *)bytes)[at] != byte_of(rank, first + at))
            fail_msg("byte %zu of %zu from rank %d is wrong", at, size, rank);
}

static void ranks_know_their_place(sw_comm *comm)
{
    const char *setting = getenv("SHARDWRIGHT_TEST_HOST_SIZE");
    int rank = sw_comm_rank(comm), size = sw_comm_size(comm);
    int run = setting ? (int)strtol(setting, NULL, 10) : size;
    assert_int_equal(sw_comm_local_rank(comm), rank % run);
    assert_int_equal(sw_comm_local_size(comm), sw_min(run, size - rank / run * run));
    assert_int_equal(sw_comm_host_count(comm), sw_ceil_div(size, run));
    assert_int_equal(sw_comm_maps_memory(comm), sw_comm_mapped_size(comm) == size);
    assert_non_null(sw_launcher_name());
}

static void no_rank_leaves_a_barrier_before_the_last_comes(sw_comm *comm)
{
    double times[SW_MAX_LOCAL_RANKS];
    if (sw_comm_rank(comm) == sw_comm_size(comm) - 1) sw_sleep_s(0.02);
    double came_s = sw_now_s();
    assert_ok(sw_comm_barrier(comm));
    double left_s = sw_now_s();
    assert_ok(sw_comm_allgather(comm, &came_s, sizeof came_s, times));
    for (int rank = 0; rank < sw_comm_size(comm); rank++) assert_true(times[rank] <= left_s);
}

static void allgather_takes_any_size(sw_comm *comm)
{
    const size_t sizes[] = {0, 1, 15, 16, 17, 4096, 16303, 16384, 32768, 100001};
    for (size_t i = 0; i < SW_COUNT_OF(sizes); i++) {
        unsigned char *mine = bytes_of(sw_comm_rank(comm), sizes[i]);
        unsigned char *all = malloc(sizes[i] * (size_t)sw_comm_size(comm) + 1);
        assert_ok(sw_comm_allgather(comm, mine, sizes[i], all));
        for (int rank = 0; rank < sw_comm_size(comm); rank++)
            expect_bytes(all + (size_t)rank * sizes[i], rank, 0, sizes[i]);
        free(mine);
        free(all);
    }
}

static void broadcast_comes_from_any_root(sw_comm *comm)
{
    for (int root = 0; root < sw_comm_size(comm); root++) {
        size_t size = root == 1 ? (1 << 20) + 3 : (size_t)root * 7;
        unsigned char *bytes = bytes_of(sw_comm_rank(comm), size);
        assert_ok(sw_comm_broadcast(comm, bytes, size, root));
        expect_bytes(bytes, root, 0, size);
        free(bytes);
    }
    assert_fails(sw_comm_broadcast(comm, NULL, 0, sw_comm_size(comm)), SW_ERR_ARGUMENT, "no rank");
}

static void sums_are_in_rank_order_and_never_overtaken(sw_comm *comm)
{
    for (int turn = 0; turn < 40; turn++) {
        double values[2] = {turn, toy_value((uint64_t)turn, sw_comm_rank(comm)) / 3.0}, wanted = 0;
        for (int rank = 0; rank < sw_comm_size(comm); rank++)
            wanted += toy_value((uint64_t)turn, rank) / 3.0;
        assert_ok(sw_comm_sum(comm, values, 2));
        assert_true(values[0] == turn * sw_comm_size(comm) && values[1] == wanted);
    }
}

static void all_get_the_lowest_failure_and_go_on(sw_comm *comm)
{
    int rank = sw_comm_rank(comm), lowest = sw_comm_size(comm) / 2;
    sw_status mine = rank == lowest  ? sw_set_error(SW_ERR_INPUT, "the lowest")
                     : rank > lowest ? sw_set_error(SW_ERR_SYSTEM, "another")
                                     : SW_OK;
    assert_fails(sw_comm_agree(comm, mine), SW_ERR_INPUT, "the lowest");
    assert_ok(sw_comm_agree(comm, SW_OK));
}

static void differing_arguments_are_named(sw_comm *comm)
{
    int last = sw_comm_size(comm) - 1;
    bool is_last = sw_comm_rank(comm) == last;
    char wanted[64], all[2 * SW_MAX_LOCAL_RANKS];
    assert_ok(sw_comm_check_same(comm, "the colour", "red"));
    if (last == 0) return;
    snprintf(wanted, sizeof wanted, "but blue on rank %d", last);
    assert_fails(sw_comm_check_same(comm, "the colour", is_last ? "blue" : "red"), SW_ERR_MISMATCH,
                 wanted);
    snprintf(wanted, sizeof wanted, "rank 0 passed 1 bytes but rank %d passed 2", last);
    assert_fails(sw_comm_allgather(comm, "ab", 1 + is_last, all), SW_ERR_MISMATCH, wanted);
    assert_fails(sw_comm_broadcast(comm, all, 1, is_last), SW_ERR_MISMATCH, "from rank 1");
}

static void *device_memory(sw_comm *comm, size_t size)
{
    return sw_comm_device(comm)->alloc(sw_comm_device(comm), size);
}

/* Frees the device's memory, and gives what it held. */
static unsigned char *take_bytes(sw_comm *comm, void *memory, size_t size)
{
    unsigned char *bytes = malloc(size);
    assert_ok(sw_comm_download(comm, bytes, memory, size));
    sw_comm_device(comm)->free(sw_comm_device(comm), memory, size);
    return bytes;
}

static void open_filled(sw_comm *comm, size_t size, sw_window *window)
{
    unsigned char *bytes = bytes_of(sw_comm_rank(comm), size);
    assert_ok(sw_window_open(comm, call, size, 1, window));
    sw_comm_lock(comm);
    assert_ok(sw_comm_upload(comm, window->memory, bytes, size));
    sw_comm_unlock(comm);
    free(bytes);
    assert_ok(sw_comm_catch_up(comm, call.name));
    assert_ok(sw_comm_barrier(comm));
}

static void close_together(sw_comm *comm, sw_window *window)
{
    assert_ok(sw_comm_barrier(comm));
    sw_comm_lock(comm);
    sw_window_close(comm, window);
    sw_comm_unlock(comm);
}

static void many_reads_of_windows_are_under_way_at_once(sw_comm *comm)
{
    enum {
        SIZE = 1500000,
        READS = 12
    };
    draws dice = {(uint64_t)sw_comm_rank(comm)};
    struct {
        int rank;
        size_t first, size;
        char *to;
    } reads[READS];
    sw_window window;
    int pending = 0;
    open_filled(comm, SIZE, &window);
    sw_comm_lock(comm);
    for (int i = 0; i < READS; i++) {
        reads[i].rank = (sw_comm_rank(comm) + 1 + i) % sw_comm_size(comm);
        reads[i].size = i == 0 ? SIZE : i == 1 ? 0 : (size_t)roll(&dice, 1 << (8 + i));
        reads[i].first = (size_t)roll(&dice, SIZE - (int)reads[i].size + 1);
        reads[i].to = device_memory(comm, reads[i].size + 1);
        sw_window_read(comm, &window, reads[i].rank, reads[i].first, reads[i].size, reads[i].to,
                       &pending);
    }
    assert_ok(sw_window_await(comm, call.name, &pending));
    sw_comm_unlock(comm);
    for (int i = 0; i < READS; i++) {
        unsigned char *got = take_bytes(comm, reads[i].to, reads[i].size + 1);
        expect_bytes(got, reads[i].rank, reads[i].first, reads[i].size);
        assert_int_equal(got[reads[i].size], 0);
        free(got);
    }
    close_together(comm, &window);
}

/* Counts numbered messages, and looks at nothing else. */
typedef struct counter {
    sw_endpoint endpoint;
    int counts[SW_MAX_LOCAL_RANKS];
    _Atomic int total;
    _Atomic bool is_destroyed;
} counter;

static sw_status count_message(sw_endpoint *endpoint, int from, const void *message, size_t size)
{
    counter *self = (counter *)endpoint;
    assert_int_equal((uintptr_t)message % _Alignof(max_align_t), 0);
    assert_int_equal(*(const int *)message, self->counts[from]++);
    expect_bytes((const int *)message + 1, from, 0, size - sizeof(int));
    self->total++;
    return SW_OK;
}

static sw_status do_nothing(sw_endpoint *endpoint, bool *moved)
{
    (void)endpoint;
    (void)moved;
    return SW_OK;
}

static bool is_idle(sw_endpoint *endpoint)
{
    return endpoint != NULL;
}

static void note_destroyed(sw_endpoint *endpoint)
{
    ((counter *)endpoint)->is_destroyed = true;
}

static const sw_endpoint_ops counter_ops = {count_message, do_nothing, is_idle, note_destroyed,
                                            NULL};

/* The callers make no call while they wait, so the service threads must do it all. */
static void messages_arrive_in_order_while_callers_are_elsewhere(sw_comm *comm)
{
    enum {
        MESSAGES = 60,
        LONGEST = 40000
    };
    counter self = {0};
    draws dice = {7};
    unsigned char *bytes = bytes_of(sw_comm_rank(comm), LONGEST);
    sw_endpoint_open(comm, &self.endpoint, &counter_ops);
    assert_ok(sw_comm_barrier(comm));
    sw_comm_lock(comm);
    for (int number = 0; number < MESSAGES; number++)
        for (int rank = 0; rank < sw_comm_size(comm); rank++)
            if (rank != sw_comm_rank(comm))
                sw_endpoint_send(comm, &self.endpoint, rank, (sw_bytes){&number, sizeof number},
                                 (sw_bytes){bytes, roll(&dice, number % 10 ? 50 : LONGEST)});
    sw_comm_unlock(comm);
    free(bytes);
    while (self.total < MESSAGES * (sw_comm_size(comm) - 1)) sw_sleep_s(1e-3);
    sw_endpoint_release(comm, &self.endpoint);
    while (!self.is_destroyed) sw_sleep_s(1e-3);
}

static void a_busy_rank_serves_its_window(sw_comm *comm)
{
    enum {
        SIZE = 700000
    };
    int rank = sw_comm_rank(comm), pending = 0, number = 0;
    char *to = device_memory(comm, SIZE);
    counter self = {0};
    sw_window window;
    sw_endpoint_open(comm, &self.endpoint, &counter_ops);
    open_filled(comm, SIZE, &window);
    if (rank == 0) {
        while (self.total < sw_comm_size(comm) - 1) sw_sleep_s(1e-3);
    } else {
        sw_comm_lock(comm);
        sw_window_read(comm, &window, 0, 0, SIZE, to, &pending);
        assert_ok(sw_window_await(comm, call.name, &pending));
        sw_endpoint_send(comm, &self.endpoint, 0, (sw_bytes){&number, sizeof number},
                         (sw_bytes){0});
        sw_comm_unlock(comm);
    }
    unsigned char *got = take_bytes(comm, to, SIZE);
    if (rank > 0) expect_bytes(got, 0, 0, SIZE);
    free(got);
    close_together(comm, &window);
    sw_endpoint_release(comm, &self.endpoint);
    while (!self.is_destroyed) sw_sleep_s(1e-3);
}

/* Pages that nobody touches cost nothing, so this is cheap. */
static void offsets_go_past_32_bits(sw_comm *comm)
{
    const size_t far = ((size_t)1 << 32) + 12345;
    int rank = sw_comm_rank(comm), next = (rank + 1) % sw_comm_size(comm), pending = 0;
    int *to = device_memory(comm, sizeof *to);
    sw_window window;
    assert_ok(sw_window_open(comm, call, far + sizeof rank, 1, &window));
    assert_ok(sw_comm_upload(comm, window.memory + far, &rank, sizeof rank));
    assert_ok(sw_comm_catch_up(comm, call.name));
    assert_ok(sw_comm_barrier(comm));
    sw_comm_lock(comm);
    sw_window_read(comm, &window, next, far, sizeof *to, to, &pending);
    assert_ok(sw_window_await(comm, call.name, &pending));
    sw_comm_unlock(comm);
    unsigned char *got = take_bytes(comm, to, sizeof *to);
    assert_memory_equal(got, &next, sizeof next);
    free(got);
    close_together(comm, &window);
}

static void a_read_may_be_longer_than_one_transfer(sw_comm *comm)
{
#ifdef __SANITIZE_THREAD__
    (void)comm; /* its shadow memory would take gigabytes */
#else
    const size_t size = SW_MAX_TRANSFER_BYTES + 100, marked = 200;
    if (sw_comm_size(comm) != 2 || sw_comm_maps_memory(comm)) return;
    if (!sw_comm_device(comm)->is_host) return; /* the split is the same, and emulation is slow */
    unsigned char *mark = bytes_of(sw_comm_rank(comm), marked);
    char *to = device_memory(comm, size);
    int pending = 0;
    sw_window window;
    assert_ok(sw_window_open(comm, call, size, 1, &window));
    assert_ok(sw_comm_upload(comm, window.memory + size - marked, mark, marked));
    assert_ok(sw_comm_catch_up(comm, call.name));
    assert_ok(sw_comm_barrier(comm));
    if (sw_comm_rank(comm) == 0) {
        sw_comm_lock(comm);
        sw_window_read(comm, &window, 1, 0, size, to, &pending);
        assert_ok(sw_window_await(comm, call.name, &pending));
        sw_comm_unlock(comm);
        assert_ok(sw_comm_download(comm, mark, to + size - marked, marked));
        expect_bytes(mark, 1, 0, marked);
    }
    close_together(comm, &window);
    sw_comm_device(comm)->free(sw_comm_device(comm), to, size);
    free(mark);
#endif
}

static void a_second_communicator_is_apart_from_the_first(sw_comm *comm)
{
    sw_comm *second;
    double one = 1, two = 2;
    assert_ok(sw_comm_create(NULL, &second));
    assert_ok(sw_comm_sum(comm, &one, 1));
    assert_ok(sw_comm_sum(second, &two, 1));
    assert_true(one == sw_comm_size(comm) && two == 2 * one);
    assert_ok(sw_comm_destroy(second));
}

int main(int argc, char **argv)
{
    const rank_test tests[] = {
        RANK_TEST(ranks_know_their_place),
        RANK_TEST(no_rank_leaves_a_barrier_before_the_last_comes),
        RANK_TEST(allgather_takes_any_size),
        RANK_TEST(broadcast_comes_from_any_root),
        RANK_TEST(sums_are_in_rank_order_and_never_overtaken),
        RANK_TEST(all_get_the_lowest_failure_and_go_on),
        RANK_TEST(differing_arguments_are_named),
        RANK_TEST(many_reads_of_windows_are_under_way_at_once),
        RANK_TEST(messages_arrive_in_order_while_callers_are_elsewhere),
        RANK_TEST(a_busy_rank_serves_its_window),
        RANK_TEST(offsets_go_past_32_bits),
        RANK_TEST(a_read_may_be_longer_than_one_transfer),
        RANK_TEST(a_second_communicator_is_apart_from_the_first),
    };
    const rank_setting settings[] = {{1, 0}, {2, 0}, {4, EVERY_WORLD}, {5, WITH_DELAYS}};
    return ranks_main(argc, argv, RANK_SUITE(tests, settings));
}
