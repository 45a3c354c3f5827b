#include "checkpoint/run.h"

#include <dirent.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "comm/comm.h"

#define MICROBATCHES 3

static void create_optimizer(toy_run *self, sw_algorithm algorithm)
{
    sw_group_config groups[] = {SW_SGD_INIT, SW_ADAMW_INIT, SW_LAMB_INIT, SW_MUON_INIT};
    sw_optimizer_config config = SW_OPTIMIZER_CONFIG_INIT;
    config.schedule = SW_SCHEDULE_LINEAR;
    config.total_steps = 10;
    config.loss_scale = 4;
    config.scale_growth_interval = 3;
    groups[SW_SGD].momentum = 0.9;
    groups[SW_SGD].dampening = 0.5; /* which sets a parameter's first step apart */
    assert_ok(sw_optimizer_create(self->model, &config, &self->optimizer));
    for (int param = 0; param < self->toy->param_count && algorithm == SW_MUON; param++)
        if (sw_layout_param(self->toy->layout, param)->ndim == 2 && toy_elems(self->toy, param) > 0)
            assert_ok(sw_optimizer_add_group(self->optimizer, &groups[SW_MUON], &param, 1));
    const sw_group_config *rest = &groups[algorithm == SW_MUON ? SW_ADAMW : algorithm];
    assert_ok(sw_optimizer_add_group(self->optimizer, rest, NULL, 0));
    assert_ok(sw_optimizer_set_ema(self->optimizer, self->ema, 0.5));
}

static size_t bytes_of(sw_shard shard)
{
    return (size_t)shard.elem_count * sizeof(float);
}

toy_run *run_open(const toy_spec *toy, sw_comm *comm, sw_model_config config,
                  sw_algorithm algorithm)
{
    toy_run *self = calloc(1, sizeof *self);
    *self = (toy_run){.toy = toy, .comm = comm, .model = toy_model(toy, comm, config)};
    const sw_device *device = sw_comm_device(comm);
    assert_ok(sw_model_clone(self->model, &self->ema));
    create_optimizer(self, algorithm);

    assert_ok(sw_state_create(comm, &self->state));
    assert_ok(
        sw_state_add_tensor(self->state, "model", "flags", "U8", 1, &(int64_t){3}, self->flags));
    assert_ok(sw_state_add_tensor(self->state, "extra", "step", "I64", 0, NULL, &self->step));
    assert_ok(sw_state_add_model(self->state, "model", self->model));
    assert_ok(sw_state_add_model(self->state, "ema", self->ema));
    assert_ok(sw_state_add_optimizer(self->state, "optimizer", self->optimizer));
    assert_ok(sw_state_set_file(self->state, "state.json", "{\"best\": Infinity}", 18));
    for (int param = 0; param < toy->param_count; param += 2) {
        sw_shard shard;
        assert_ok(sw_shard_view(self->model, param, &shard));
        if (shard.elem_count) self->traces[param] = device->alloc(device, bytes_of(shard));
        assert_ok(
            sw_state_add_shard(self->state, "trace", self->model, param, self->traces[param]));
    }
    return self;
}

void run_close(toy_run *self)
{
    const sw_device *device = sw_comm_device(self->comm);
    for (int param = 0; param < self->toy->param_count; param++) {
        sw_shard shard;
        assert_ok(sw_shard_view(self->model, param, &shard));
        device->free(device, self->traces[param], bytes_of(shard));
    }
    sw_state_destroy(self->state);
    sw_optimizer_destroy(self->optimizer);
    sw_model_destroy(self->ema);
    sw_model_destroy(self->model);
    free(self);
}

static void contribute(const toy_run *self, int microbatch)
{
    assert_ok(sw_microbatch_begin(self->model));
    for (int param = self->step == 3; param < self->toy->param_count; param++) {
        if (sw_layout_param(self->toy->layout, param)->frozen) continue;
        uint64_t key = toy_key((uint64_t)self->step, (uint64_t)microbatch, (uint64_t)param);
        float *gradient;
        assert_ok(sw_param_gradient(self->model, param, &gradient, NULL));
        int64_t count = toy_elems(self->toy, param);
        toy_contribute(self->model, gradient, count, key, true);
        if (self->step == 2 && count > 0)
            probe_write(self->comm, gradient, &(float){INFINITY}, sizeof(float));
    }
    assert_ok(sw_microbatch_end(self->model, 1, 1));
}

void run_until(toy_run *self, int64_t step)
{
    const sw_device *device = sw_comm_device(self->comm);
    while (self->step < step) {
        self->step++;
        for (int i = sw_comm_rank(self->comm); i < MICROBATCHES; i += sw_comm_size(self->comm))
            contribute(self, i);
        assert_ok(sw_optimizer_step(self->optimizer, NULL));
        self->flags[self->step % 3] += (uint8_t)self->step;
        for (int param = 0; param < self->toy->param_count; param++) {
            sw_shard shard;
            assert_ok(sw_shard_view(self->model, param, &shard));
            if (self->traces[param])
                device->add(device, SW_COMPUTE, self->traces[param],
                            &(sw_terms){1, .at = {shard.data}}, shard.elem_count);
        }
    }
}

/* A sum over elements, so that it doesn't matter where shards are cut. */
static uint64_t shard_digest(sw_comm *comm, uint64_t key, const float *memory, sw_shard shard)
{
    if (!memory) return 0;
    float *data = probe_read(comm, memory, bytes_of(shard));
    uint64_t sum = 0;
    for (int64_t i = 0; i < shard.elem_count; i++) {
        uint32_t bits;
        memcpy(&bits, &data[i], sizeof bits);
        sum += toy_key(key, (uint64_t)(shard.offset + i), bits);
    }
    free(data);
    return sum;
}

uint64_t run_digest(const toy_run *self)
{
    sw_optimizer_progress progress = SW_OPTIMIZER_PROGRESS_INIT;
    sw_optimizer_get_progress(self->optimizer, &progress);
    uint64_t whole = toy_key((uint64_t)progress.steps_taken, (uint64_t)(progress.loss_scale * 1024),
                             (uint64_t)progress.steps_since_scale_change);
    whole = toy_key(whole, (uint64_t)self->step,
                    toy_key(self->flags[0], self->flags[1], self->flags[2]));
    uint64_t mine = 0, all[SW_MAX_LOCAL_RANKS];
    for (int param = 0; param < self->toy->param_count; param++) {
        sw_param_state state = SW_PARAM_STATE_INIT;
        sw_shard weights, average;
        assert_ok(sw_optimizer_get_state(self->optimizer, param, &state));
        assert_ok(sw_shard_view(self->model, param, &weights));
        assert_ok(sw_shard_view(self->ema, param, &average));
        const float *tensors[] = {weights.data, average.data, self->traces[param],
                                  state.slots[0].data, state.slots[1].data};
        for (size_t i = 0; i < SW_COUNT_OF(tensors); i++)
            mine += shard_digest(self->comm, toy_key(0, (uint64_t)param, i), tensors[i], weights);
        whole = toy_key(whole, 0, (uint64_t)state.step_count);
    }
    /* Each rank adds up its own replica, so that every replica is checked. */
    const sw_mesh *mesh = sw_model_mesh(self->model);
    assert_ok(sw_comm_allgather(self->comm, &mine, sizeof mine, all));
    for (int shard = 0; shard < mesh->shard_count; shard++)
        whole += all[mesh->replica_index * mesh->shard_count + shard];
    return whole;
}

void run_load(toy_run *self, const char *path)
{
    sw_checkpoint *checkpoint;
    assert_ok(sw_checkpoint_open(path, &checkpoint));
    assert_ok(sw_checkpoint_load(checkpoint, self->state, 0));
    sw_checkpoint_close(checkpoint);
}

void run_resume(toy_run *self, const char *folder)
{
    sw_checkpoint *checkpoint;
    assert_ok(sw_checkpoint_open_newest(self->comm, folder, &checkpoint));
    assert_non_null(checkpoint);
    assert_ok(sw_checkpoint_load(checkpoint, self->state, 0));
    sw_checkpoint_close(checkpoint);
}

sw_path scratch_create(sw_comm *comm)
{
    /* In memory where possible: thousands of syncs would take a disk minutes. */
    sw_path folder;
    assert_ok(sw_path_format(&folder, "%s/sw-test-XXXXXX",
                             access("/dev/shm", W_OK) ? "/tmp" : "/dev/shm"));
    if (sw_comm_rank(comm) == 0) assert_non_null(mkdtemp(folder.text));
    assert_ok(sw_comm_broadcast(comm, folder.text, strlen(folder.text), 0));
    return folder;
}

void scratch_remove(sw_comm *comm, const sw_path *folder)
{
    assert_ok(sw_comm_barrier(comm));
    assert_ok(sw_comm_agree(comm, sw_comm_rank(comm) == 0 ? sw_path_remove(folder->text) : SW_OK));
}

sw_path path_in(const sw_path *folder, const char *name)
{
    sw_path path;
    assert_ok(sw_path_format(&path, "%s/%s", folder->text, name));
    return path;
}

sw_path listing_of(const sw_path *folder)
{
    sw_path listing = {""};
    struct dirent **entries;
    int count = scandir(folder->text, &entries, NULL, alphasort);
    assert_true(count >= 0);
    for (int i = 0; i < count; i++) {
        size_t length = strlen(listing.text);
        if (sw_path_is_plain_name(entries[i]->d_name))
            snprintf(listing.text + length, sizeof listing.text - length, "%s ",
                     entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    return listing;
}
