/* The cells of shared memory, with one process in the part of all ranks. */
#include <pthread.h>
#include <stdlib.h>

#include "base/memory.h"
#include "comm/transport/cells.h"
#include "support/toy.h"

#define RANKS 24
#define LONGEST_WRITE 700

typedef struct host {
    sw_doorbell doorbells[RANKS];
    sw_cells views[RANKS];
    size_t written[RANKS][RANKS], read[RANKS][RANKS]; /* [from][to] */
    void *shared;
    size_t shared_bytes;
} host;

static host *host_create(bool is_read_by_peer)
{
    sw_cell_sizes sizes = {128, 16, 4, 4, is_read_by_peer};
    host *self = calloc(1, sizeof *self);
    self->shared_bytes = sw_cells_shared_bytes(sizes, RANKS);
    self->shared = sw_pages_alloc(self->shared_bytes);
    for (int rank = 0; rank < RANKS; rank++)
        sw_cells_init(&self->views[rank], sizes, rank, RANKS, self->shared, self->doorbells);
    return self;
}

static void host_destroy(host *self)
{
    sw_pages_free(self->shared, self->shared_bytes);
    free(self);
}

static char byte_of(int from, int to, size_t at)
{
    return (char)(at * 31 + at / 251 + (size_t)from * 101 + (size_t)to * 7);
}

static size_t write_some(host *self, int from, int to, size_t size)
{
    char bytes[LONGEST_WRITE];
    for (size_t i = 0; i < size; i++) bytes[i] = byte_of(from, to, self->written[from][to] + i);
    size_t count = sw_cells_write(&self->views[from], to, bytes, size);
    self->written[from][to] += count;
    return count;
}

static size_t read_some(host *self, int from, int to, size_t size)
{
    char bytes[LONGEST_WRITE];
    size_t count = sw_cells_read(&self->views[to], &from, bytes, size);
    for (size_t i = 0; i < count; i++)
        assert_int_equal(bytes[i], byte_of(from, to, self->read[from][to]++));
    return count;
}

static void streams_keep_their_order(void **state)
{
    (void)state;
    for (int by_peer = 0; by_peer < 2; by_peer++) {
        host *self = host_create(by_peer);
        draws dice = {1};
        for (int turn = 0; turn < 100000; turn++) {
            int from = roll(&dice, RANKS), to = roll(&dice, RANKS);
            size_t size = (size_t)roll(&dice, roll(&dice, 2) ? 40 : LONGEST_WRITE);
            (roll(&dice, 3) ? read_some : write_some)(self, from, to, size);
        }
        for (int pair = 0; pair < RANKS * RANKS; pair++)
            while (read_some(self, pair / RANKS, pair % RANKS, LONGEST_WRITE) > 0) continue;
        assert_true(self->written[1][2] > 0);
        assert_memory_equal(self->read, self->written, sizeof self->read);
        host_destroy(self);
    }
}

static void ranks_that_never_read_leave_cells_for_the_others(void **state)
{
    (void)state;
    host *self = host_create(true);
    for (int stopped = 2; stopped < 13; stopped++)
        while (write_some(self, 0, stopped, LONGEST_WRITE) > 0) continue;
    for (int turn = 0; turn < 100; turn++) {
        assert_int_equal(write_some(self, 0, 1, 128), 128);
        assert_int_equal(read_some(self, 0, 1, LONGEST_WRITE), 128);
    }
    host_destroy(self);
}

enum {
    WRITERS = 3,
    STREAM_BYTES = 300000
};

typedef struct writer {
    host *host;
    int rank;
    pthread_t thread;
} writer;

/* A lost ring would leave it asleep for good. */
static void sleep_unless_rung(sw_doorbell *bell, uint32_t rings)
{
    while (bell->rings == rings) sw_doorbell_sleep(bell, rings, 3600);
}

static void *write_stream(void *context)
{
    const writer *self = context;
    draws dice = {(uint64_t)self->rank};
    for (size_t rest = STREAM_BYTES; rest > 0;) {
        uint32_t rings = self->host->doorbells[self->rank].rings;
        size_t size = (size_t)sw_min((int64_t)rest, 1 + roll(&dice, roll(&dice, 4) ? 20 : 600));
        size_t count = write_some(self->host, self->rank, 0, size);
        if (count == 0) sleep_unless_rung(&self->host->doorbells[self->rank], rings);
        rest -= count;
    }
    return NULL;
}

static void writers_and_a_reader_wake_each_other(void **state)
{
    (void)state;
    host *self = host_create(false);
    writer writers[WRITERS];
    for (int i = 0; i < WRITERS; i++) {
        writers[i] = (writer){.host = self, .rank = 1 + i};
        assert_int_equal(pthread_create(&writers[i].thread, NULL, write_stream, &writers[i]), 0);
    }
    for (size_t rest = (size_t)WRITERS * STREAM_BYTES; rest > 0;) {
        uint32_t rings = self->doorbells[0].rings;
        size_t count = read_some(self, 0, 0, 100);
        if (count == 0) sleep_unless_rung(&self->doorbells[0], rings);
        rest -= count;
    }
    for (int i = 0; i < WRITERS; i++) pthread_join(writers[i].thread, NULL);
    assert_memory_equal(self->read, self->written, sizeof self->read);
    host_destroy(self);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(streams_keep_their_order),
        cmocka_unit_test(ranks_that_never_read_leave_cells_for_the_others),
        cmocka_unit_test(writers_and_a_reader_wake_each_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
