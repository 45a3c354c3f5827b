/* The plan against the pages that training really touches, and the bytes that it sends. */
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "optim/optimizer.h"
#include "support/toy.h"

#define RANKS 4
#define UNITS 7

static int64_t resident_bytes(void *memory, size_t size_bytes)
{
    size_t page_bytes = (size_t)getpagesize(), count = (size_bytes + page_bytes - 1) / page_bytes;
    unsigned char *is_resident = calloc(count + 1, 1);
    int64_t total = 0;
    if (memory) assert_int_equal(mincore(memory, size_bytes, is_resident), 0);
    for (size_t page = 0; page < count; page++) total += (is_resident[page] & 1) * page_bytes;
    free(is_resident);
    return total;
}

static int64_t window_bytes(const sw_window *window)
{
    return resident_bytes(window->memory, window->size_bytes) /
           (window->mapping ? window->sharer_count : 1);
}

static int64_t shard_bytes(const sw_model *model)
{
    return window_bytes(&model->store.master) + window_bytes(&model->store.compute_copy);
}

static sw_plan measure(const sw_optimizer *optimizer)
{
    const sw_model *model = optimizer->model;
    sw_plan used = {.weight_bytes = shard_bytes(model),
                    .gradient_bytes = window_bytes(&model->reduction.sum.window),
                    .ema_bytes = shard_bytes(optimizer->average)};
    for (int slot = 0; slot < 2; slot++)
        used.optimizer_bytes += resident_bytes(optimizer->slots[slot],
                                               (size_t)model->site.place.trainable.local_elems * 4);
    /* What a strategy holds on to is state, and what it reuses is a buffer. */
    *(model->cache.arena.size ? &used.buffer_bytes : &used.weight_bytes) +=
        window_bytes(&model->cache.window);
    *(model->reduction.staging.arena.size ? &used.buffer_bytes : &used.gradient_bytes) +=
        window_bytes(&model->reduction.staging.window);
    return used;
}

static int64_t bytes_sent_by_all(sw_comm *comm)
{
    sw_comm_stats stats = SW_COMM_STATS_INIT;
    assert_ok(sw_comm_barrier(comm));
    sw_comm_get_stats(comm, &stats);
    double total = (double)stats.bytes_sent;
    assert_ok(sw_comm_sum(comm, &total, 1));
    return (int64_t)total;
}

static void check_plan(sw_comm *comm, const toy_spec *toy, sw_model_config config, int slot_count)
{
    sw_plan_config question = SW_PLAN_CONFIG_INIT;
    question.rank_count = RANKS;
    question.maps_memory = sw_comm_maps_memory(comm);
    question.optimizer_slots = slot_count;
    question.ema = true;
    sw_group_config groups[] = {SW_SGD_INIT, SW_SGD_INIT, SW_ADAMW_INIT};
    sw_plan plan = SW_PLAN_INIT;
    sw_optimizer *optimizer;
    groups[1].momentum = 0.9;
    config.microbatches_per_step = 2 * RANKS;
    assert_ok(sw_plan_compute(toy->layout, &config, &question, &plan));

    sw_model *model = toy_model(toy, comm, config), *average;
    assert_ok(sw_model_clone(model, &average));
    assert_ok(sw_optimizer_create(model, NULL, &optimizer));
    assert_ok(sw_optimizer_add_group(optimizer, &groups[slot_count], NULL, 0));
    assert_ok(sw_optimizer_set_ema(optimizer, average, 0.5));
    int64_t traffic = 0;
    for (int step = 0; step < 2; step++) {
        traffic = bytes_sent_by_all(comm);
        toy_microbatch(toy, model, 0);
        toy_microbatch(toy, model, 1);
        assert_ok(sw_optimizer_step(optimizer, NULL));
    }
    traffic = (bytes_sent_by_all(comm) - traffic) / RANKS;

    sw_plan used = measure(optimizer);
    assert_int_equal(used.weight_bytes, plan.weight_bytes);
    assert_int_equal(used.gradient_bytes, plan.gradient_bytes);
    assert_int_equal(used.optimizer_bytes, plan.optimizer_bytes);
    assert_int_equal(used.ema_bytes, plan.ema_bytes);
    assert_in_range(used.buffer_bytes, 0, plan.buffer_bytes);
    /* Units that are still in the cache when a pass turns round aren't fetched again. */
    int64_t most = sw_comm_maps_memory(comm) ? 0 : plan.traffic_bytes;
    assert_in_range(traffic, sw_drops_weights(&model->site.topology) ? most / 2 : most, most);
    sw_optimizer_destroy(optimizer);
    sw_model_destroy(average);
    sw_model_destroy(model);
}

static void the_plan_is_exact(sw_comm *comm)
{
    /* Every shard is whole pages in every type, so nothing is rounded. */
    toy_spec toy = toy_chain(UNITS, RANKS * getpagesize() / 2);
    assert_int_equal(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0), 0);
    assert_ok(sw_layout_set_frozen(toy.layout, 2, true));
    for (int number = 0; number < 2 * (SW_HSDP + 1); number++) {
        sw_model_config config = toy_config((sw_strategy)(number / 2), RANKS);
        config.reduce = number % 2 ? SW_REDUCE_FAST : SW_REDUCE_EXACT;
        config.compute_dtype = number % 3 ? SW_BF16 : SW_F32;
        check_plan(comm, &toy, config, (number + 1) % 3);
    }
    toy_free(&toy);
}

int main(int argc, char **argv)
{
    const rank_test tests[] = {RANK_TEST(the_plan_is_exact)};
    const rank_setting settings[] = {{RANKS, WITH_DELAYS | SHM_ONLY}};
    return ranks_main(argc, argv, RANK_SUITE(tests, settings));
}
