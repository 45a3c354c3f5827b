/* What only a device with streams can get wrong, seen through the runtime's double. */
#include <shardwright/plan.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "comm/comm.h"
#include "doubles/runtime.h"
#include "engine/model.h"
#include "support/toy.h"

#define UNITS 7
#define ELEMS 4096

static sw_optimizer *adamw_for(sw_model *model, bool offloads_state)
{
    sw_optimizer_config config = SW_OPTIMIZER_CONFIG_INIT;
    sw_optimizer *optimizer;
    config.offloads_state = offloads_state;
    assert_ok(sw_optimizer_create(model, &config, &optimizer));
    assert_ok(sw_optimizer_add_group(optimizer, &(sw_group_config)SW_ADAMW_INIT, NULL, 0));
    return optimizer;
}

/* Its gradients stay zero, so that the test itself makes no call that waits. */
static void run_microbatch(sw_model *model, double pause_s)
{
    assert_ok(sw_microbatch_begin(model));
    for (int visit = 0; visit < 2 * UNITS; visit++) {
        sw_pass pass = visit < UNITS ? SW_FORWARD : SW_BACKWARD;
        int unit = visit < UNITS ? 1 + visit : 2 * UNITS - visit;
        float *gradient;
        assert_ok(sw_unit_begin(model, unit, pass));
        if (pass == SW_BACKWARD) assert_ok(sw_param_gradient(model, unit - 1, &gradient, NULL));
        if (pass == SW_BACKWARD && pause_s > 0) sw_sleep_s(pause_s);
        assert_ok(sw_unit_end(model, unit, pass));
    }
    assert_ok(sw_microbatch_end(model, 1, 1));
}

static void take_a_step(sw_model *model, sw_optimizer *optimizer)
{
    for (int microbatch = 0; microbatch < 2; microbatch++) run_microbatch(model, 0);
    assert_ok(sw_optimizer_step(optimizer, NULL));
}

static void a_steady_step_waits_once_and_allocates_nothing(sw_comm *comm)
{
    toy_spec toy = toy_chain(UNITS, ELEMS);
    for (sw_strategy strategy = SW_DDP; strategy <= SW_HSDP; strategy++) {
        sw_model_config config = toy_config(strategy, sw_comm_size(comm));
        config.compute_dtype = SW_BF16;
        sw_model *model = toy_model(&toy, comm, config);
        sw_optimizer *optimizer = adamw_for(model, strategy == SW_FSDP);
        take_a_step(model, optimizer);
        for (int step = 0; step < 2; step++) {
            sw_double_counts before = sw_double_count();
            take_a_step(model, optimizer);
            assert_in_range(sw_double_count().wait_count - before.wait_count, 0, 1);
            assert_int_equal(sw_double_count().allocation_count, before.allocation_count);
        }
        sw_optimizer_destroy(optimizer);
        sw_model_destroy(model);
    }
    toy_free(&toy);
}

/* Once every rank has released the models of earlier tests. */
static int64_t settled_bytes(sw_comm *comm)
{
    for (int turn = 0; turn < 6; turn++) {
        assert_ok(sw_comm_catch_up(comm, "the test"));
        assert_ok(sw_comm_barrier(comm));
    }
    return sw_double_count().device_bytes;
}

/* Memory that peers reach comes in blocks of 2 MiB, which would hide what the tests count. */
static bool has_peers(const sw_comm *comm)
{
    return sw_comm_reached_size(comm) > 1;
}

static int64_t inbox_bytes(const sw_model *model)
{
    return model->reduction.scatter.shape.inbox_elems * (int64_t)sizeof(float);
}

/* Injected delays shorten the stripes, which the plan doesn't know. */
static int64_t unused_inbox_bytes(const sw_model *model)
{
    const sw_site *site = &model->site;
    sw_scatter_shape usual =
        sw_scatter_shape_of(&site->place, &site->topology, false, false, false);
    return inbox_bytes(model) ? usual.inbox_elems * (int64_t)sizeof(float) - inbox_bytes(model) : 0;
}

/* The host reserves room for whole models and never touches it, which a GPU can't afford. */
static void a_rank_holds_its_shards_and_a_few_units(sw_comm *comm)
{
    int64_t size = sw_comm_size(comm), unit_bytes = ELEMS * sizeof(float);
    if (!sw_comm_injects_delays(comm)) return; /* without, a small model gets room for all units */
    if (has_peers(comm)) return;
    int64_t before = settled_bytes(comm), shard_bytes = UNITS * unit_bytes / size;
    toy_spec toy = toy_chain(UNITS, ELEMS);
    sw_model *model = toy_model(&toy, comm, toy_config(SW_FSDP, 1));
    sw_optimizer *optimizer = adamw_for(model, true);
    take_a_step(model, optimizer);
    /* Weights and their gradient; four units each of cache and staging; the adder's slots; the
     * inbox. */
    int64_t most =
        2 * shard_bytes + 8 * unit_bytes + 8 * unit_bytes / size + inbox_bytes(model) + 1024;
    int64_t offloaded = sw_double_count().device_bytes;
    assert_in_range(offloaded - before, 2 * shard_bytes, most);
    sw_optimizer *resident = adamw_for(model, false);
    assert_in_range(sw_double_count().device_bytes - offloaded, 2 * shard_bytes,
                    2 * shard_bytes + 8);
    sw_optimizer_destroy(resident);
    sw_optimizer_destroy(optimizer);
    sw_model_destroy(model);
    toy_free(&toy);
}

static void offloaded_shards_leave_the_gpu_a_few_units(sw_comm *comm)
{
    int64_t size = sw_comm_size(comm), unit_bytes = ELEMS * sizeof(float);
    if (has_peers(comm)) return;
    toy_spec toy = toy_chain(UNITS, ELEMS);
    int64_t taken[2];
    for (int offloads = 0; offloads < 2; offloads++) {
        sw_model_config config = toy_config(SW_FSDP, 1);
        config.offloads_shards = offloads;
        sw_model *model = toy_model(&toy, comm, config);
        sw_optimizer *optimizer = adamw_for(model, offloads);
        toy_expect_forward(&toy, model);
        take_a_step(model, optimizer);
        taken[offloads] = settled_bytes(comm);
        /* A rank alone otherwise computes on its shards where they lie. */
        if (offloads && size == 1) taken[offloads] -= (int64_t)model->cache.arena.size * 4;
        assert_false(offloads && model->store.is_whole);
        sw_optimizer_destroy(optimizer);
        sw_model_destroy(model);
        taken[offloads] -= settled_bytes(comm);
    }
    int64_t state_bytes = UNITS * unit_bytes / size * 4; /* weights, gradient and two moments */
    assert_in_range(taken[0] - taken[1], state_bytes, state_bytes + 1024);
    toy_free(&toy);
}

static void expect_the_planned_bytes(sw_comm *comm, const toy_spec *toy, sw_model_config config)
{
    sw_plan_config question = SW_PLAN_CONFIG_INIT;
    sw_plan plan = SW_PLAN_INIT;
    question.rank_count = sw_comm_size(comm);
    question.device = SW_DEVICE_CUDA;
    question.ema = true;
    if (config.offloads_shards) question.optimizer_slots = 0;
    assert_ok(sw_plan_compute(toy->layout, &config, &question, &plan));
    int64_t planned = plan.weight_bytes + plan.gradient_bytes + plan.optimizer_bytes +
                      plan.ema_bytes + plan.buffer_bytes;

    sw_model *model = toy_model(toy, comm, config), *average;
    assert_ok(sw_model_clone(model, &average));
    sw_optimizer *optimizer = adamw_for(model, config.offloads_shards);
    toy_microbatch(toy, model, 0);
    toy_expect_forward(toy, average);
    planned -= unused_inbox_bytes(model);
    assert_ok(sw_optimizer_step(optimizer, NULL));
    int64_t held = settled_bytes(comm);
    sw_optimizer_destroy(optimizer);
    sw_model_destroy(average);
    sw_model_destroy(model);
    assert_in_range(held - settled_bytes(comm), planned, planned + planned / 100);
}

static void the_plan_counts_what_frozen_tensors_take(sw_comm *comm)
{
    if (has_peers(comm)) return;
    /* Injected delays would shrink the buffers of a model with more units. */
    toy_spec toy = toy_chain(4, (int64_t)16 * ELEMS);
    for (int param = 1; param < toy.param_count; param++)
        assert_ok(sw_layout_set_frozen(toy.layout, param, true));
    for (sw_strategy strategy = SW_DDP; strategy <= SW_HSDP; strategy++) {
        sw_model_config config = toy_config(strategy, sw_comm_size(comm));
        config.compute_dtype = strategy % 2 ? SW_BF16 : SW_F32;
        expect_the_planned_bytes(comm, &toy, config);
        config.offloads_shards = true;
        expect_the_planned_bytes(comm, &toy, config);
    }
    toy_free(&toy);
}

static int64_t training_bytes(sw_comm *comm, const toy_spec *toy, sw_model_config config)
{
    sw_model *model = toy_model(toy, comm, config);
    sw_optimizer *optimizer = adamw_for(model, false);
    toy_microbatch(toy, model, 0);
    assert_ok(sw_optimizer_step(optimizer, NULL));
    sw_plan_config question = SW_PLAN_CONFIG_INIT;
    sw_plan plan = SW_PLAN_INIT;
    question.rank_count = sw_comm_size(comm);
    question.device = SW_DEVICE_CUDA;
    assert_ok(sw_plan_compute(toy->layout, &config, &question, &plan));
    int64_t held = settled_bytes(comm) + unused_inbox_bytes(model);
    sw_optimizer_destroy(optimizer);
    sw_model_destroy(model);
    return held - settled_bytes(comm) - plan.buffer_bytes;
}

static void frozen_tensors_between_trained_ones_take_room_for_weights_alone(sw_comm *comm)
{
    if (has_peers(comm)) return;
    const int64_t large = (int64_t)48 * ELEMS, small = SW_BLOCK_ELEMS;
    toy_spec toy = toy_empty();
    int unit = toy_add_unit(&toy, SW_ROOT_UNIT);
    for (int param = 0; param < 5; param++) {
        toy_add_param(&toy, unit, 1, param % 2 ? &large : &small);
        assert_ok(sw_layout_set_frozen(toy.layout, param, param % 2));
    }
    sw_model_config config = toy_config(SW_DDP, sw_comm_size(comm));
    config.compute_dtype = SW_F32;
    int64_t weights = 2 * large * (int64_t)sizeof(float);
    assert_in_range(training_bytes(comm, &toy, config), weights, weights + weights / 20);
    for (int param = 1; param < 5; param += 2)
        assert_ok(sw_layout_set_masterless(toy.layout, param, true));
    config.compute_dtype = SW_BF16;
    assert_in_range(training_bytes(comm, &toy, config), weights / 2, weights / 2 + weights / 20);
    toy_free(&toy);
}

static bool is_gone(void *path)
{
    return access(path, F_OK) != 0;
}

#define BARRIER_PATH "/tmp/sw-barrier-XXXXXX"

/* Another library's barrier, which is over when rank 0 removes the file. */
static void make_barrier(sw_comm *comm, char *path)
{
    if (sw_comm_rank(comm) == 0) close(mkstemp(path));
    assert_ok(sw_comm_broadcast(comm, path, sizeof BARRIER_PATH, 0));
}

/* The others' compute streams are stuck and their callers wait for them, as in an NCCL barrier.
 * They serve all the same, also right after a step, and while the service thread frees a model.
 * Peers needn't even be able to call their driver. */
static void evaluate_alone(sw_comm *comm, bool offloads_shards)
{
    char path[] = BARRIER_PATH;
    bool is_first = sw_comm_rank(comm) == 0;
    make_barrier(comm, path);
    toy_spec toy = toy_chain(UNITS, ELEMS);
    sw_model_config config = toy_config(SW_FSDP, 1);
    config.offloads_shards = offloads_shards;
    sw_model *model = toy_model(&toy, comm, config), *spare;
    sw_shard shard;
    assert_ok(sw_model_clone(model, &spare));
    assert_ok(sw_edit_begin(model));
    assert_ok(sw_shard_edit(model, 2, &shard));
    memset(toy.weights[2], 0, ELEMS * sizeof(float));
    probe_write(comm, shard.data, toy.weights[2], (size_t)shard.elem_count * sizeof(float));
    assert_ok(sw_edit_end(model));
    if (is_first) toy_expect_forward(&toy, model);
    sw_model_destroy(spare);
    if (is_first) {
        for (int turn = 0; turn < 2; turn++) toy_expect_forward(&toy, model);
        probe_settle();
        unlink(path);
    } else {
        assert_int_equal(sw_double_enqueue(sw_comm_stream(comm), is_gone, path), cudaSuccess);
        (has_peers(comm) ? sw_double_load_kernel : sw_double_wait_for_device)();
    }
    sw_model_destroy(model);
    toy_free(&toy);
}

static void one_rank_evaluates_while_the_others_wait_on_their_gpus(sw_comm *comm)
{
    evaluate_alone(comm, false);
    evaluate_alone(comm, true);
}

/* The others go on to a barrier and a new kernel while rank 0 is still in its backward pass. */
static void a_slow_rank_needs_no_driver_of_those_that_have_flushed(sw_comm *comm)
{
    toy_spec toy = toy_chain(UNITS, ELEMS);
    for (sw_strategy strategy = SW_DDP; strategy <= SW_HSDP; strategy++) {
        sw_model *model = toy_model(&toy, comm, toy_config(strategy, sw_comm_size(comm)));
        char path[] = BARRIER_PATH;
        bool is_slow = sw_comm_rank(comm) == 0;
        make_barrier(comm, path);
        run_microbatch(model, is_slow ? 0.01 : 0);
        assert_ok(sw_microbatch_flush(model));
        if (is_slow) unlink(path);
        assert_int_equal(sw_double_enqueue(sw_comm_stream(comm), is_gone, path), cudaSuccess);
        sw_double_load_kernel();
        assert_ok(sw_gradients_finish(model));
        sw_model_destroy(model);
    }
    toy_free(&toy);
}

static void contribute(sw_model *model, int unit_count)
{
    float *gradient;
    assert_ok(sw_microbatch_begin(model));
    for (int unit = 1; unit <= unit_count; unit++) {
        assert_ok(sw_param_gradient(model, unit - 1, &gradient, NULL));
        assert_ok(sw_unit_submit(model, unit));
    }
    assert_ok(sw_microbatch_end(model, 1, 1));
    assert_ok(sw_microbatch_flush(model));
}

static void nor_does_a_rank_that_uses_one_more_unit(sw_comm *comm)
{
    toy_spec toy = toy_chain(UNITS, ELEMS);
    sw_model *model = toy_model(&toy, comm, toy_config(SW_FSDP, 1));
    char path[] = BARRIER_PATH;
    bool uses_more = sw_comm_rank(comm) == 0;
    make_barrier(comm, path);
    contribute(model, uses_more ? 3 : 2);
    if (uses_more) unlink(path);
    assert_int_equal(sw_double_enqueue(sw_comm_stream(comm), is_gone, path), cudaSuccess);
    sw_double_load_kernel();
    assert_ok(sw_gradients_finish(model));
    sw_model_destroy(model);
    toy_free(&toy);
}

static void a_flush_gives_way_to_ranks_that_wait_for_it(sw_comm *comm)
{
    toy_spec toy = toy_chain(UNITS, ELEMS);
    sw_model *model = toy_model(&toy, comm, toy_config(SW_FSDP, 1));
    if (sw_comm_rank(comm) % 2) contribute(model, 1);
    assert_ok(sw_comm_barrier(comm));
    assert_ok(sw_gradients_finish(model));
    assert_int_equal(sw_gradients_totals(model)->microbatch_count, sw_comm_size(comm) / 2);
    sw_model_destroy(model);
    toy_free(&toy);
}

static int64_t transfers_in_a_step(sw_comm *comm, sw_model *model, sw_optimizer *optimizer)
{
    sw_comm_stats before = SW_COMM_STATS_INIT, after = SW_COMM_STATS_INIT;
    sw_comm_get_stats(comm, &before);
    take_a_step(model, optimizer);
    sw_comm_get_stats(comm, &after);
    return after.transfers_sent - before.transfers_sent;
}

/* A collective counts as one transfer. A unit takes two all-gathers at most, and a few stripes. */
static void a_regular_step_is_collectives_alone(sw_comm *comm)
{
    if (has_peers(comm) || sw_comm_size(comm) == 1) return;
    toy_spec toy = toy_chain(UNITS, ELEMS + 300);
    for (sw_reduce reduce = SW_REDUCE_EXACT; reduce <= SW_REDUCE_FAST; reduce++) {
        sw_model_config config = toy_config(SW_FSDP, 1);
        config.reduce = reduce;
        sw_model *model = toy_model(&toy, comm, config);
        sw_optimizer *optimizer = adamw_for(model, false);
        int64_t most = 2 * UNITS * (reduce == SW_REDUCE_FAST ? 3 : 5);
        /* On a busy machine a rank may be late, and the others then read for a step. */
        int64_t fewest = INT64_MAX;
        for (int step = 0; step < 50 && fewest > most; step++) {
            int64_t count = transfers_in_a_step(comm, model, optimizer);
            assert_ok(sw_comm_broadcast(comm, &count, sizeof count, 0));
            fewest = sw_min(fewest, count);
        }
        assert_in_range(fewest, 2 * 2 * UNITS, most);
        sw_optimizer_destroy(optimizer);
        sw_model_destroy(model);
    }
    toy_free(&toy);
}

static void a_closed_window_is_freed_once_its_peers_have_unmapped_it(sw_comm *comm)
{
    int64_t before = settled_bytes(comm);
    toy_spec toy = toy_chain(UNITS, ELEMS);
    sw_model_destroy(toy_model(&toy, comm, toy_config(SW_FSDP, 1)));
    assert_in_range(settled_bytes(comm), 0, before);
    toy_free(&toy);
}

static bool takes_a_while(void *context)
{
    double *end_s = context;
    if (*end_s == 0) *end_s = sw_now_s() + 3e-3;
    return sw_now_s() > *end_s;
}

/* Units that were fetched ahead in vain are evicted while the copy of this rank's own part is
 * still on the stream. Their sizes differ, so that part may lie where a peer's is to arrive. */
static void a_slow_gpu_meets_wrong_guesses(sw_comm *comm)
{
    enum {
        VISITS = 150
    };
    double ends_s[VISITS] = {0};
    draws dice = {(uint64_t)sw_comm_rank(comm)};
    toy_spec toy = toy_empty();
    for (int64_t unit = 1; unit < TOY_MAX_UNITS; unit++)
        toy_add_param(&toy, toy_add_unit(&toy, SW_ROOT_UNIT), 1,
                      &(int64_t){(4 + 3 * unit) * SW_BLOCK_ELEMS});
    sw_model *model = toy_model(&toy, comm, toy_config(SW_FSDP, 1));
    for (int visit = 0; visit < VISITS; visit++) {
        int param = roll(&dice, toy.param_count);
        sw_double_enqueue(sw_comm_stream(comm), takes_a_while, &ends_s[visit]);
        assert_ok(sw_unit_begin(model, param + 1, SW_FORWARD));
        toy_expect_weights(&toy, model, param);
        assert_ok(sw_unit_end(model, param + 1, SW_FORWARD));
    }
    probe_settle();
    sw_model_destroy(model);
    toy_free(&toy);
}

/* A rank with no micro-batch still has the last gradient in use when the next one is ready. */
static void an_idle_rank_keeps_its_gradient_until_it_has_used_it(sw_comm *comm)
{
    double end_s = 0;
    toy_spec toy = toy_chain(1, ELEMS);
    sw_model_config config = toy_config(SW_DDP, sw_comm_size(comm));
    config.reduce = SW_REDUCE_FAST;
    sw_model *model = toy_model(&toy, comm, config);
    for (uint64_t round = 0; round < 2; round++) {
        float wanted[ELEMS];
        sw_shard shard;
        bool is_present;
        if (sw_comm_rank(comm) == 0) toy_microbatch(&toy, model, round);
        assert_ok(sw_gradients_finish(model));
        assert_ok(sw_gradient_shard(model, 0, &shard, &is_present));
        if (round == 0 && sw_comm_rank(comm) > 0) {
            end_s = sw_now_s() + 0.3;
            sw_double_enqueue(sw_comm_stream(comm), takes_a_while, &end_s);
        }
        for (int64_t i = 0; i < ELEMS; i++) wanted[i] = 0 + toy_value(toy_key(round, 0, 0), i);
        probe_expect(comm, shard.data, wanted, sizeof wanted, 0);
        assert_ok(sw_gradients_clear(model));
    }
    probe_settle();
    sw_model_destroy(model);
    toy_free(&toy);
}

static sw_model *after_a_step_of_muon(const toy_spec *toy, sw_comm *comm)
{
    sw_model *model = toy_model(toy, comm, toy_config(SW_FSDP, 1));
    sw_optimizer *optimizer;
    assert_ok(sw_optimizer_create(model, NULL, &optimizer));
    assert_ok(sw_optimizer_add_group(optimizer, &(sw_group_config)SW_MUON_INIT, NULL, 0));
    if (sw_comm_rank(comm) == 0) toy_microbatch(toy, model, 1);
    assert_ok(sw_optimizer_step(optimizer, NULL));
    sw_optimizer_destroy(optimizer);
    return model;
}

/* Each matrix has a part on every rank, at another place, and a rank takes more than one. */
static void muon_collects_what_the_owners_have_finished(sw_comm *comm)
{
    toy_spec toy = toy_empty();
    for (int64_t unit = 0; unit < TOY_MAX_UNITS; unit++)
        toy_add_param(&toy, unit ? toy_add_unit(&toy, SW_ROOT_UNIT) : SW_ROOT_UNIT, 2,
                      (int64_t[]){4 + 4 * unit, SW_BLOCK_ELEMS});
    sw_comm *alone = rank_alone(1);
    sw_model *model = after_a_step_of_muon(&toy, comm), *on_cpu = after_a_step_of_muon(&toy, alone);
    for (int param = 0; param < toy.param_count; param++)
        assert_ok(sw_param_read(on_cpu, param, toy.weights[param]));
    toy_expect_forward(&toy, model);
    sw_model_destroy(model);
    sw_model_destroy(on_cpu);
    assert_ok(sw_comm_destroy(alone));
    toy_free(&toy);
}

/* Nothing but the library orders the caller's two streams. */
static void the_caller_may_change_streams(sw_comm *comm)
{
    cudaStream_t side;
    float values[ELEMS];
    const sw_device *device = sw_comm_device(comm);
    float *memory = device->alloc(device, sizeof values);
    assert_int_equal(cudaStreamCreateWithPriority(&side, cudaStreamNonBlocking, 0), cudaSuccess);
    for (int turn = 0; turn < 40; turn++) {
        values[0] = (float)turn;
        probe_write(comm, memory, values, sizeof *values);
        assert_ok(sw_comm_set_stream(comm, turn % 2 ? NULL : side));
        assert_ptr_equal(sw_comm_stream(comm), turn % 2 ? NULL : side);
        assert_ok(sw_comm_download(comm, values + 1, memory, sizeof *values));
        assert_true(values[1] == (float)turn);
    }
    device->free(device, memory, sizeof values);
    assert_int_equal(cudaStreamDestroy(side), cudaSuccess);
}

static void *allocate_counted(void *count, size_t size_bytes, void *stream)
{
    void *memory;
    if (size_bytes > 1 << 20 || cudaMallocAsync(&memory, size_bytes, stream) != cudaSuccess)
        return NULL;
    ++*(_Atomic int *)count;
    return memory;
}

static void release_counted(void *count, void *memory, void *stream)
{
    --*(_Atomic int *)count;
    assert_int_equal(cudaFreeAsync(memory, stream), cudaSuccess);
}

static void memory_comes_from_the_callers_pool_and_its_lack_is_explained(sw_comm *comm)
{
    _Atomic int count = 0;
    sw_comm *second;
    sw_model *model;
    sw_comm_config config = SW_COMM_CONFIG_INIT;
    config.disable_mapping = true; /* what peers reach can't come from a pool */
    config.device = SW_DEVICE_CUDA;
    config.device_index = sw_comm_device_index(comm);
    config.allocate = allocate_counted;
    config.user = (void *)&count;
    assert_fails(sw_comm_create(&config, &second), SW_ERR_ARGUMENT, "must be given together");
    config.release = release_counted;
    assert_ok(sw_comm_create(&config, &second));

    toy_spec large = toy_chain(1, (int64_t)sw_comm_size(comm) << 19), toy = toy_chain(UNITS, ELEMS);
    assert_fails(sw_model_create(second, large.layout, NULL, &model), SW_ERR_MEMORY,
                 ".0 MiB, with ");
    assert_non_null(strstr(sw_last_error(), "--strategy fsdp"));
    model = toy_model(&toy, second, toy_config(SW_FSDP, 1));
    toy_expect_forward(&toy, model);
    assert_true(count > 0);
    sw_model_destroy(model);
    assert_ok(sw_comm_destroy(second));
    assert_int_equal(count, 0);
    toy_free(&large);
    toy_free(&toy);
}

static void a_wrong_device_is_refused_on_all_ranks(sw_comm *comm)
{
    sw_comm *second;
    sw_comm_config config = SW_COMM_CONFIG_INIT;
    bool is_last = sw_comm_rank(comm) == sw_comm_size(comm) - 1;
    config.device = SW_DEVICE_CUDA;
    config.device_index = is_last ? 99 : sw_comm_device_index(comm);
    assert_fails(sw_comm_create(&config, &second), SW_ERR_ARGUMENT, "there is no GPU 99");
    if (sw_comm_size(comm) == 1) return;
    if (is_last) config.device = SW_DEVICE_CPU;
    assert_fails(sw_comm_create(&config, &second), SW_ERR_MISMATCH, "but cpu on rank");
}

static void the_local_rank_picks_the_gpu(sw_comm *comm)
{
    bool has_own = strcmp(sw_comm_carrier(comm), "nccl") == 0;
    assert_int_equal(sw_comm_device_kind(comm), SW_DEVICE_CUDA);
    assert_int_equal(sw_comm_device_index(comm), has_own ? sw_comm_local_rank(comm) : 0);
}

int main(int argc, char **argv)
{
    const rank_test tests[] = {
        RANK_TEST(the_local_rank_picks_the_gpu),
        RANK_TEST(a_rank_holds_its_shards_and_a_few_units),
        RANK_TEST(offloaded_shards_leave_the_gpu_a_few_units),
        RANK_TEST(the_plan_counts_what_frozen_tensors_take),
        RANK_TEST(frozen_tensors_between_trained_ones_take_room_for_weights_alone),
        RANK_TEST(a_steady_step_waits_once_and_allocates_nothing),
        RANK_TEST(one_rank_evaluates_while_the_others_wait_on_their_gpus),
        RANK_TEST(a_slow_rank_needs_no_driver_of_those_that_have_flushed),
        RANK_TEST(nor_does_a_rank_that_uses_one_more_unit),
        RANK_TEST(a_flush_gives_way_to_ranks_that_wait_for_it),
        RANK_TEST(a_regular_step_is_collectives_alone),
        RANK_TEST(a_closed_window_is_freed_once_its_peers_have_unmapped_it),
        RANK_TEST(a_slow_gpu_meets_wrong_guesses),
        RANK_TEST(an_idle_rank_keeps_its_gradient_until_it_has_used_it),
        RANK_TEST(muon_collects_what_the_owners_have_finished),
        RANK_TEST(the_caller_may_change_streams),
        RANK_TEST(memory_comes_from_the_callers_pool_and_its_lack_is_explained),
        RANK_TEST(a_wrong_device_is_refused_on_all_ranks),
    };
    const rank_setting settings[] = {{1, SHM_ONLY}, {4, WITH_DELAYS | SHM_ONLY}};
    return ranks_main(argc, argv, RANK_SUITE(tests, settings));
}
