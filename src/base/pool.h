/* Threads that share out numbered tasks. Unlike OpenMP's, they can live in a process that has
 * another OpenMP runtime, as PyTorch's has, and ThreadSanitizer understands them.
 * Which thread gets a task is not fixed, so cut work into tasks without regard to their number. */
#ifndef SW_BASE_POOL_H
#define SW_BASE_POOL_H

#include "base/error.h"

#define SW_MAX_THREADS 1024

typedef struct sw_pool sw_pool;

/* `worker` is below the thread count, and picks scratch memory. The caller is worker 0. */
typedef void (*sw_task_fn)(void *context, int64_t task, int worker);

sw_status sw_pool_create(int thread_count, sw_pool **out);
void sw_pool_destroy(sw_pool *pool);
int sw_pool_thread_count(const sw_pool *pool);

/* Returns when tasks 0 to task_count - 1 are done. A task must not call it. */
void sw_pool_run(sw_pool *pool, int64_t task_count, sw_task_fn run, void *context);

#endif
