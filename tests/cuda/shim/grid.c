#include "grid.h"

#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fiber.h"

#define POISON 0xff /* a NaN in every floating-point type */
#define COPY_BYTES 16
#define MAX_COPIES 128

typedef enum thread_state {
    READY,
    AT_WARP,
    AT_BLOCK,
    ENDED
} thread_state;

typedef struct pending_copy {
    void *to;
    const void *from;
} pending_copy;

typedef struct thread {
    thread_state state;
    uint3 position;
    sw_shim_operation *operation;
    int copy_count;
    pending_copy copies[MAX_COPIES];
} thread;

sw_shim_place sw_shim_here;

static pthread_mutex_t one_grid = PTHREAD_MUTEX_INITIALIZER;
static thread threads[SW_SHIM_MAX_THREADS];
static void *operands[SW_SHIM_MAX_THREADS];
static _Alignas(128) unsigned char shared[SW_SHIM_MAX_SHARED_BYTES + 1024];
static void (*kernel)(void *);
static void *kernel_context;

void sw_shim_fail(const char *problem)
{
    uint3 block = sw_shim_here.block;
    fprintf(stderr, "CUDA emulation: %s (block %u,%u,%u, thread %d)\n", problem, block.x, block.y,
            block.z, sw_shim_here.index);
    abort();
}

/* A rotation of 0 to count - 1, forwards or backwards. */
typedef struct order {
    uint64_t count, first;
    bool backwards;
} order;

static order draw_order(uint64_t count)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (order){count, (state >> 16) % count, state >> 63};
}

static uint64_t order_at(order turns, uint64_t turn)
{
    return (turns.first + (turns.backwards ? turns.count - turn : turn)) % turns.count;
}

static uint3 position_of(uint64_t index, uint3 size)
{
    return (uint3){(unsigned)(index % size.x), (unsigned)(index / size.x % size.y),
                   (unsigned)(index / size.x / size.y)};
}

static void pause_as(thread_state state)
{
    threads[sw_shim_here.index].state = state;
    sw_fiber_yield();
}

static void serve(void)
{
    for (;;) {
        kernel(kernel_context);
        if (threads[sw_shim_here.index].copy_count) sw_shim_fail("a copy was never waited for");
        pause_as(ENDED);
    }
}

/* Until each lane has ended or is at the block's barrier. */
static void run_warp(int first, int count)
{
    for (;;) {
        int waiting = 0, start = (int)draw_order(SW_SHIM_WARP).first;
        for (int turn = 0; turn < SW_SHIM_WARP; turn++) {
            int index = first + (turn ^ start);
            if (index >= first + count || threads[index].state > AT_WARP) continue;
            sw_shim_here.index = index;
            sw_shim_here.thread = threads[index].position;
            sw_fiber_resume(index, serve);
            waiting += threads[index].state == AT_WARP;
        }
        if (!waiting) return;
        if (waiting < SW_SHIM_WARP) sw_shim_fail("only some lanes reached a warp's operation");
        for (int index = first; index < first + count; index++)
            if (threads[index].operation != threads[first].operation)
                sw_shim_fail("lanes met in different operations");
        if (threads[first].operation) threads[first].operation(operands + first);
    }
}

static void run_block(int thread_count)
{
    size_t guard_bytes = sizeof shared - SW_SHIM_MAX_SHARED_BYTES;
    if (sw_shim_here.shared_bytes) memset(shared, POISON, sw_shim_here.shared_bytes + guard_bytes);
    for (int ended = 0; ended < thread_count;) {
        for (int index = 0; index < thread_count; index++) threads[index].state = READY;
        order warps = draw_order((uint64_t)(thread_count + SW_SHIM_WARP - 1) / SW_SHIM_WARP);
        for (uint64_t turn = 0; turn < warps.count; turn++) {
            int first = (int)order_at(warps, turn) * SW_SHIM_WARP, rest = thread_count - first;
            run_warp(first, rest < SW_SHIM_WARP ? rest : SW_SHIM_WARP);
        }
        for (int index = 0; index < thread_count; index++) ended += threads[index].state == ENDED;
        if (ended && ended < thread_count) sw_shim_fail("only some threads reached a barrier");
    }
    for (size_t i = 0; sw_shim_here.shared_bytes && i < guard_bytes; i++)
        if (shared[sw_shim_here.shared_bytes + i] != POISON)
            sw_shim_fail("a write went past the block's shared memory");
}

void sw_shim_run(uint3 grid_size, uint3 block_size, size_t shared_bytes, void (*body)(void *),
                 void *context)
{
    pthread_mutex_lock(&one_grid);
    kernel = body;
    kernel_context = context;
    sw_shim_here = (sw_shim_place){.block_size = block_size,
                                   .grid_size = grid_size,
                                   .shared = shared,
                                   .shared_bytes = shared_bytes};
    int thread_count = (int)(block_size.x * block_size.y * block_size.z);
    for (int index = 0; index < thread_count; index++)
        threads[index].position = position_of((uint64_t)index, block_size);
    order blocks = draw_order((uint64_t)grid_size.x * grid_size.y * grid_size.z);
    for (uint64_t turn = 0; turn < blocks.count; turn++) {
        sw_shim_here.block = position_of(order_at(blocks, turn), grid_size);
        run_block(thread_count);
    }
    pthread_mutex_unlock(&one_grid);
}

void sw_shim_sync_block(void)
{
    pause_as(AT_BLOCK);
}

void sw_shim_sync_warp(sw_shim_operation *operation, void *mine)
{
    threads[sw_shim_here.index].operation = operation;
    operands[sw_shim_here.index] = mine;
    pause_as(AT_WARP);
}

void sw_shim_check_shared(const void *address)
{
    uintptr_t offset = (uintptr_t)address - (uintptr_t)shared;
    if (offset % COPY_BYTES || offset >= sw_shim_here.shared_bytes)
        sw_shim_fail("an address is misaligned, or not in shared memory");
}

void sw_shim_copy_start(void *to, const void *from, bool present)
{
    static const char zeros[COPY_BYTES];
    thread *self = &threads[sw_shim_here.index];
    sw_shim_check_shared(to);
    if ((uintptr_t)from % COPY_BYTES) sw_shim_fail("a copy's source is misaligned");
    if (self->copy_count == MAX_COPIES) sw_shim_fail("too many copies are in flight");
    memset(to, POISON, COPY_BYTES);
    self->copies[self->copy_count++] = (pending_copy){to, present ? from : zeros};
}

void sw_shim_copies_wait(void)
{
    thread *self = &threads[sw_shim_here.index];
    for (int i = 0; i < self->copy_count; i++)
        memcpy(self->copies[i].to, self->copies[i].from, COPY_BYTES);
    self->copy_count = 0;
}
