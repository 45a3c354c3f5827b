/* Our side of bench/checkpoint.py: `shardwright run -n N -- checkpoint_ranks CONFIG.json`.
 * It reads lines of "ACTION PATH", and answers each with the seconds for which a training loop
 * would have been held up. */
#include <shardwright/shardwright.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/json.h"
#include "models/arch.h"

/* Stands for a forward and backward pass. */
#define STEP_S 0.5

static void must(sw_status status)
{
    if (status == SW_OK) return;
    fprintf(stderr, "%s\n", sw_last_error());
    exit(1);
}

static sw_status fill_shard(void *arch, int param, const sw_shard *shard)
{
    sw_arch_init_shard(arch, 0, param, shard);
    return SW_OK;
}

/* One step, so that the optimizer's state is in memory and isn't zeros. */
static void take_step(sw_model *model, sw_optimizer *optimizer)
{
    must(sw_gradients_finish(model));
    for (int param = 0; param < sw_layout_param_count(sw_model_layout(model)); param++) {
        sw_shard weights, gradient;
        bool is_present;
        must(sw_shard_view(model, param, &weights));
        must(sw_gradient_shard(model, param, &gradient, &is_present));
        memcpy(gradient.data, weights.data, (size_t)weights.elem_count * sizeof(float));
        must(sw_gradient_set_present(model, param, true));
    }
    sw_step_result result = SW_STEP_RESULT_INIT;
    must(sw_optimizer_step(optimizer, &result));
    must(result.applied ? SW_OK : sw_set_error(SW_ERR_STATE, "the step was skipped"));
}

static double pass_a_step(sw_comm *comm)
{
    must(sw_comm_barrier(comm)); /* a step waits for the slowest rank too */
    double started_s = sw_now_s();
    sw_sleep_s(STEP_S);
    return sw_now_s() - started_s;
}

/* Returns the time that was left to the training. */
static double save_in_background(sw_comm *comm, const sw_state *state, const char *path,
                                 unsigned flags)
{
    sw_save *save;
    double free_s = 0;
    must(sw_save_begin(state, path, 0, flags, &save));
    for (bool is_done = false; !is_done;) {
        free_s += pass_a_step(comm);
        sw_save_detach(save);
        must(sw_save_poll(save, &is_done));
    }
    must(sw_save_end(save));
    return free_s;
}

static void load(sw_comm *comm, const sw_state *state, const char *path, bool verifies_first)
{
    sw_checkpoint *checkpoint;
    must(sw_checkpoint_open(path, &checkpoint));
    if (verifies_first) must(sw_checkpoint_verify(checkpoint, comm));
    must(sw_checkpoint_load(checkpoint, state, 0));
    sw_checkpoint_close(checkpoint);
}

static void serve(sw_comm *comm, const sw_state *state)
{
    for (;;) {
        sw_path line = {""};
        if (sw_comm_rank(comm) == 0 && !fgets(line.text, sizeof line.text, stdin)) line.text[0] = 0;
        must(sw_comm_broadcast(comm, &line, sizeof line, 0));
        const char *action = strtok(line.text, " "), *path = strtok(NULL, "\n");
        if (!action || !path) return;

        double started_s = sw_now_s();
        if (strcmp(action, "save") == 0) must(sw_checkpoint_save(state, path, 0));
        if (strcmp(action, "background") == 0)
            started_s += save_in_background(comm, state, path, SW_SAVE_BACKGROUND);
        if (strcmp(action, "lazy") == 0)
            started_s += save_in_background(comm, state, path, SW_SAVE_LAZY);
        if (strcmp(action, "load") == 0) load(comm, state, path, false);
        if (strcmp(action, "resume") == 0) load(comm, state, path, true);
        if (sw_comm_rank(comm) == 0) printf("%f\n", sw_now_s() - started_s);
        fflush(stdout);
    }
}

int main(int argc, char **argv)
{
    sw_comm_config comm_config = SW_COMM_CONFIG_INIT;
    sw_model_config model_config = SW_MODEL_CONFIG_INIT;
    sw_optimizer_config optimizer_config = SW_OPTIMIZER_CONFIG_INIT;
    json_t *config;
    sw_arch *arch;
    sw_comm *comm;
    sw_model *model;
    sw_optimizer *optimizer;
    sw_state *state;
    must(sw_json_read(argv[argc - 1], &config));
    must(sw_arch_create(config, SW_ARCH_OPTIONS_INIT, &arch));
    comm_config.thread_count = 1;
    model_config.init = fill_shard;
    model_config.init_user = arch;
    optimizer_config.averaging = SW_AVERAGE_UNCOUNTED;

    must(sw_comm_create(&comm_config, &comm));
    must(sw_model_create(comm, sw_arch_layout(arch), &model_config, &model));
    must(sw_optimizer_create(model, &optimizer_config, &optimizer));
    must(sw_optimizer_add_group(optimizer, &(sw_group_config)SW_ADAMW_INIT, NULL, 0));
    take_step(model, optimizer);
    must(sw_state_create(comm, &state));
    must(sw_state_add_model(state, "model", model));
    must(sw_state_add_optimizer(state, "optimizer", optimizer));
    serve(comm, state);

    sw_state_destroy(state);
    sw_optimizer_destroy(optimizer);
    sw_model_destroy(model);
    must(sw_comm_destroy(comm));
    sw_arch_destroy(arch);
    json_decref(config);
    return 0;
}
