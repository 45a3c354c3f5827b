/* Runs a grid of CUDA threads on the CPU, as fibers.
 *
 * Blocks run one at a time, in a varying order. Within a block each warp runs as far ahead as the
 * barriers allow, and warps and lanes take turns in varying orders, so that a missing barrier reads
 * poison or stale values. What CUDA leaves undefined ends the process with a message. */
#ifndef SW_SHIM_GRID_H
#define SW_SHIM_GRID_H

#include <vector_types.h>

#include <stdbool.h>
#include <stddef.h>

#define SW_SHIM_WARP 32
#define SW_SHIM_MAX_THREADS 1024
#define SW_SHIM_DEFAULT_SHARED_BYTES (48 * 1024)
/* The least that a GPU of compute capability 8.0 or later lets a block ask for. */
#define SW_SHIM_MAX_SHARED_BYTES (99 * 1024)

typedef struct sw_shim_place {
    uint3 thread, block, block_size, grid_size;
    int index; /* of the thread in its block */
    void *shared;
    size_t shared_bytes;
} sw_shim_place;

/* Of the thread that is running. */
extern sw_shim_place sw_shim_here;

void sw_shim_run(uint3 grid_size, uint3 block_size, size_t shared_bytes, void (*body)(void *),
                 void *context);

void sw_shim_sync_block(void);

/* Waits for all 32 lanes, which must give the same `operation`. It is called once, on what each
 * lane gave as `mine`. */
typedef void sw_shim_operation(void *const lanes[SW_SHIM_WARP]);
void sw_shim_sync_warp(sw_shim_operation *operation, void *mine);

/* A copy of 16 bytes, or of zeros, to shared memory. It poisons its target until the thread waits.
 */
void sw_shim_copy_start(void *to, const void *from, bool present);
void sw_shim_copies_wait(void);

/* Fails unless the 16 bytes at `address` are aligned, and in the block's dynamic shared memory. */
void sw_shim_check_shared(const void *address);

__attribute__((noreturn)) void sw_shim_fail(const char *problem);

#endif
