#include "base/pool.h"

#include <sched.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/thread.h"

/* A thread looks for work this long before it sleeps. Ops follow each other closely, but threads
 * end their shares of a product some hundred microseconds apart, and the first should stay awake.
 */
#define SPIN_S 1e-3

typedef struct worker {
    sw_pool *pool;
    int index;
    pthread_t thread;
} worker;

struct sw_pool {
    int thread_count; /* the caller and the workers that were started */
    worker *workers;
    pthread_mutex_t lock;
    pthread_cond_t job_posted, job_left;
    _Atomic int64_t job_number; /* changes under the lock */
    _Atomic int64_t busy_count; /* the same */
    bool stopping;
    sw_task_fn run; /* NULL once the job takes no more workers */
    void *context;
    int64_t task_count;
    _Atomic int64_t next_task;
};

static void run_tasks(sw_pool *pool, sw_task_fn run, int index)
{
    for (int64_t task; (task = pool->next_task++) < pool->task_count;)
        run(pool->context, task, index);
}

static void *worker_main(void *argument)
{
    worker *self = argument;
    sw_pool *pool = self->pool;
    for (int64_t seen = 0;;) {
        for (double end = sw_now_s() + SPIN_S; pool->job_number == seen && sw_now_s() < end;)
            sched_yield();
        pthread_mutex_lock(&pool->lock);
        while (pool->job_number == seen) pthread_cond_wait(&pool->job_posted, &pool->lock);
        seen = pool->job_number;
        sw_task_fn run = pool->run;
        bool stopping = pool->stopping;
        if (run) pool->busy_count++;
        pthread_mutex_unlock(&pool->lock);
        if (stopping) return NULL;
        if (!run) continue;

        run_tasks(pool, run, self->index);
        pthread_mutex_lock(&pool->lock);
        if (--pool->busy_count == 0) pthread_cond_signal(&pool->job_left);
        pthread_mutex_unlock(&pool->lock);
    }
}

sw_status sw_pool_create(int thread_count, sw_pool **out)
{
    *out = NULL;
    if (thread_count < 1 || thread_count > SW_MAX_THREADS)
        return SW_FAIL(SW_ERR_ARGUMENT, "%d threads asked for; the range is 1 to %d", thread_count,
                       SW_MAX_THREADS);
    sw_pool *pool = sw_calloc(1, sizeof *pool);
    if (!pool) return SW_ERR_MEMORY;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->job_posted, NULL);
    pthread_cond_init(&pool->job_left, NULL);
    pool->thread_count = 1;
    pool->workers = sw_calloc((size_t)thread_count, sizeof *pool->workers);
    sw_status status = pool->workers ? SW_OK : SW_ERR_MEMORY;
    while (status == SW_OK && pool->thread_count < thread_count) {
        worker *next = &pool->workers[pool->thread_count];
        next->pool = pool;
        next->index = pool->thread_count;
        status = sw_thread_start(&next->thread, "sw-worker", worker_main, next);
        if (status == SW_OK) pool->thread_count++;
    }
    if (status != SW_OK) {
        sw_pool_destroy(pool);
        return status;
    }
    *out = pool;
    return SW_OK;
}

void sw_pool_destroy(sw_pool *pool)
{
    if (!pool) return;
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pool->job_number++;
    pthread_cond_broadcast(&pool->job_posted);
    pthread_mutex_unlock(&pool->lock);
    for (int i = 1; i < pool->thread_count; i++) pthread_join(pool->workers[i].thread, NULL);
    pthread_cond_destroy(&pool->job_left);
    pthread_cond_destroy(&pool->job_posted);
    pthread_mutex_destroy(&pool->lock);
    sw_free(pool->workers);
    sw_free(pool);
}

int sw_pool_thread_count(const sw_pool *pool)
{
    return pool->thread_count;
}

void sw_pool_run(sw_pool *pool, int64_t task_count, sw_task_fn run, void *context)
{
    if (pool->thread_count == 1 || task_count <= 1) {
        for (int64_t task = 0; task < task_count; task++) run(context, task, 0);
        return;
    }
    pthread_mutex_lock(&pool->lock);
    pool->run = run;
    pool->context = context;
    pool->task_count = task_count;
    pool->next_task = 0;
    pool->job_number++;
    pthread_cond_broadcast(&pool->job_posted);
    pthread_mutex_unlock(&pool->lock);

    run_tasks(pool, run, 0);

    /* Only workers that joined are waited for, so more threads than cores cost little. */
    for (double end = sw_now_s() + SPIN_S; pool->busy_count > 0 && sw_now_s() < end;) sched_yield();
    pthread_mutex_lock(&pool->lock);
    pool->run = NULL;
    while (pool->busy_count > 0) pthread_cond_wait(&pool->job_left, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
}
