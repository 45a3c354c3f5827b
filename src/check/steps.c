/* Known weights and gradients through a model of the engine, as in the steps of a run. */
#include <shardwright/gradients.h>

#include <stdio.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "check/pattern.h"
#include "check/trials.h"
#include "comm/comm.h"

#define UNIT_COUNT 3 /* each has one parameter, whose number is the unit's less one */
#define STEP_COUNT 2 /* the engine learns the order in the first, and runs ahead in the second */
#define SHARD_ELEMS (1 << 13)
#define MOST_ELEMS (1 << 22)
#define TIMED_PASSES 4

typedef struct dummy {
    const sw_roll *roster;
    const sw_device *device;
    sw_model *model;
    int64_t elem_count; /* of a parameter */
    float *host;        /* as many */
    int step;
    double gather_s, reduce_s; /* of the last step's timed passes */
    sw_status verdict; /* a rank that finds a wrong value goes on, since the others depend on it */
} dummy;

typedef sw_status (*step_fn)(dummy *self);

static int source_of(const dummy *self, int param, int rank)
{
    return (rank * STEP_COUNT + self->step) * UNIT_COUNT + param;
}

static sw_status write_weights(dummy *self)
{
    SW_TRY(sw_edit_begin(self->model));
    for (int param = 0; param < UNIT_COUNT; param++) {
        sw_shard shard;
        SW_TRY(sw_shard_edit(self->model, param, &shard));
        if (shard.elem_count == 0) continue;
        sw_pattern_fill(self->host, source_of(self, param, 0), shard.offset, shard.elem_count);
        self->device->upload(self->device, shard.data, self->host,
                             (size_t)shard.elem_count * sizeof(float));
    }
    return sw_edit_end(self->model);
}

static sw_status check_weights(dummy *self, int param)
{
    SW_TRY(self->device->download(self->device, self->host, sw_param_weights(self->model, param),
                                  (size_t)self->elem_count * sizeof(float)));
    return sw_pattern_check(self->host, source_of(self, param, 0), self->elem_count);
}

static sw_status gather(dummy *self)
{
    SW_TRY(write_weights(self));
    SW_TRY(sw_microbatch_begin(self->model));
    for (int param = 0; param < UNIT_COUNT; param++) {
        SW_TRY(sw_unit_begin(self->model, param + 1, SW_FORWARD));
        if (self->verdict == SW_OK) self->verdict = check_weights(self, param);
        SW_TRY(sw_unit_end(self->model, param + 1, SW_FORWARD));
    }
    SW_TRY(sw_microbatch_end(self->model, 0, 1));
    return sw_gradients_finish(self->model);
}

/* So small that the sum over ranks is exact in any order. */
static uint32_t term_of(const dummy *self, int param, int rank, int64_t index)
{
    return sw_pattern_at(source_of(self, param, rank), index) / (uint32_t)self->roster->rank_count;
}

static sw_status submit_gradient(dummy *self, int param)
{
    float *gradient;
    SW_TRY(sw_param_gradient(self->model, param, &gradient, NULL));
    for (int64_t i = 0; i < self->elem_count; i++)
        self->host[i] = (float)term_of(self, param, self->roster->rank, i);
    self->device->upload(self->device, gradient, self->host,
                         (size_t)self->elem_count * sizeof(float));
    return sw_unit_submit(self->model, param + 1);
}

static sw_status check_sum(dummy *self, int param)
{
    sw_shard shard;
    bool is_present;
    SW_TRY(sw_gradient_shard(self->model, param, &shard, &is_present));
    if (!is_present) return SW_FAIL(SW_ERR_MISMATCH, "no gradient arrived");
    if (shard.elem_count == 0) return SW_OK;
    SW_TRY(self->device->download(self->device, self->host, shard.data,
                                  (size_t)shard.elem_count * sizeof(float)));
    for (int64_t i = 0; i < shard.elem_count; i++) {
        uint32_t sum = 0;
        for (int rank = 0; rank < self->roster->rank_count; rank++)
            sum += term_of(self, param, rank, shard.offset + i);
        SW_TRY(sw_pattern_expect(shard.offset + i, self->host[i], (float)sum));
    }
    return SW_OK;
}

static sw_status reduce(dummy *self)
{
    SW_TRY(sw_microbatch_begin(self->model));
    for (int param = UNIT_COUNT; param-- > 0;) SW_TRY(submit_gradient(self, param));
    SW_TRY(sw_microbatch_end(self->model, 0, 1));
    SW_TRY(sw_gradients_finish(self->model));
    for (int param = 0; self->verdict == SW_OK && param < UNIT_COUNT; param++)
        self->verdict = check_sum(self, param);
    return sw_gradients_clear(self->model);
}

static sw_status describe(const dummy *self, sw_layout **layout)
{
    static const char *const names[UNIT_COUNT] = {"first", "second", "third"};
    SW_TRY(sw_layout_create(layout));
    for (int param = 0, unit; param < UNIT_COUNT; param++) {
        SW_TRY(sw_layout_add_unit(*layout, SW_ROOT_UNIT, names[param], &unit));
        SW_TRY(sw_layout_add_param(*layout, unit, names[param], 1, &self->elem_count, NULL));
    }
    return SW_OK;
}

static sw_status take_steps_of(dummy *self, sw_strategy strategy, step_fn take_step)
{
    const sw_roll *roster = self->roster;
    sw_comm *comm = roster->comm;
    self->host = sw_calloc((size_t)self->elem_count, sizeof(float));
    sw_model_config config = SW_MODEL_CONFIG_INIT;
    config.strategy = strategy;
    sw_layout *layout = NULL;
    sw_status status = self->host ? describe(self, &layout) : SW_ERR_MEMORY;
    if (status == SW_OK) status = sw_model_create(comm, layout, &config, &self->model);
    for (; status == SW_OK && self->step < STEP_COUNT; self->step++) status = take_step(self);
    if (status != SW_OK) sw_comm_abort(comm, status);
    if (status == SW_OK) status = sw_roll_agree(roster, self->verdict);
    sw_model_destroy(self->model);
    sw_layout_destroy(layout);
    sw_free(self->host);
    return status == SW_OK ? SW_OK : SW_FAIL_WITHIN(status, "under %s", sw_strategy_name(strategy));
}

static sw_status take_steps(const sw_roll *roster, sw_strategy strategy, step_fn take_step)
{
    dummy self = {roster, sw_comm_device(roster->comm),
                  .elem_count = sw_min((int64_t)SHARD_ELEMS * roster->rank_count, MOST_ELEMS)};
    return take_steps_of(&self, strategy, take_step);
}

sw_status sw_try_all_gather(sw_trial *trial)
{
    snprintf(trial->details, sizeof trial->details, "weights, under fsdp");
    return take_steps(trial->roster, SW_FSDP, gather);
}

sw_status sw_try_reduction(sw_trial *trial)
{
    const sw_roll *roster = trial->roster;
    int host_count = sw_comm_host_count(roster->comm);
    bool suits_hsdp =
        host_count > 1 && host_count * sw_comm_host_size(roster->comm) == roster->rank_count;
    snprintf(trial->details, sizeof trial->details, "gradients, under fsdp%s",
             suits_hsdp ? " and hsdp" : "");
    SW_TRY(take_steps(roster, SW_FSDP, reduce));
    return suits_hsdp ? take_steps(roster, SW_HSDP, reduce) : SW_OK;
}

/* Speeds, with nothing written or checked by the host. */

static sw_status only_gather(dummy *self)
{
    sw_shard shard;
    SW_TRY(sw_edit_begin(self->model));
    for (int param = 0; param < UNIT_COUNT; param++)
        SW_TRY(sw_shard_edit(self->model, param, &shard));
    SW_TRY(sw_edit_end(self->model));
    for (int unit = 1; unit <= UNIT_COUNT; unit++) {
        SW_TRY(sw_unit_begin(self->model, unit, SW_FORWARD));
        SW_TRY(sw_unit_end(self->model, unit, SW_FORWARD));
    }
    return SW_OK;
}

static sw_status only_reduce(dummy *self)
{
    float *gradient;
    SW_TRY(sw_microbatch_begin(self->model));
    for (int param = UNIT_COUNT; param-- > 0;) {
        SW_TRY(sw_param_gradient(self->model, param, &gradient, NULL));
        SW_TRY(sw_unit_submit(self->model, param + 1));
    }
    SW_TRY(sw_microbatch_end(self->model, 0, 1));
    SW_TRY(sw_gradients_finish(self->model));
    return sw_gradients_clear(self->model);
}

static sw_status time_passes(dummy *self, step_fn pass, double *seconds)
{
    sw_comm *comm = self->roster->comm;
    SW_TRY(sw_comm_barrier(comm));
    double started_s = sw_now_s();
    for (int i = 0; i < (self->step == 0 ? 1 : TIMED_PASSES); i++) SW_TRY(pass(self));
    SW_TRY(sw_comm_catch_up(comm, "check"));
    SW_TRY(sw_comm_barrier(comm));
    *seconds = sw_now_s() - started_s;
    return SW_OK;
}

static sw_status time_both(dummy *self)
{
    SW_TRY(time_passes(self, only_gather, &self->gather_s));
    return time_passes(self, only_reduce, &self->reduce_s);
}

sw_status sw_try_gpu_speeds(sw_trial *trial)
{
    const sw_roll *roster = trial->roster;
    dummy self = {roster, sw_comm_device(roster->comm), .elem_count = MOST_ELEMS};
    SW_TRY(take_steps_of(&self, SW_FSDP, time_both));
    double gigabytes = 1e-9 * TIMED_PASSES * UNIT_COUNT * MOST_ELEMS * sizeof(float) *
                       (roster->rank_count - 1) / roster->rank_count;
    snprintf(
        trial->details, sizeof trial->details,
        "by %s, a rank gets %.3g GB/s of weights and %.3g GB/s of gradients, in units of 16 MiB",
        sw_comm_carrier(roster->comm), gigabytes / self.gather_s, gigabytes / self.reduce_s);
    return SW_OK;
}
