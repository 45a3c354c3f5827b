#include "engine/roles.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "comm/state.h"

sw_status player_step(player *self)
{
    SW_TRY(sw_microbatch_begin(self->model));
    for (int param = 0; param < self->toy.param_count; param++) {
        float *gradient;
        SW_TRY(sw_unit_begin(self->model, param + 1, SW_FORWARD));
        SW_TRY(sw_param_gradient(self->model, param, &gradient, NULL));
        SW_TRY(sw_comm_upload(self->comm, gradient, &(float){1}, sizeof(float)));
        SW_TRY(sw_unit_end(self->model, param + 1, SW_FORWARD));
    }
    SW_TRY(sw_microbatch_end(self->model, 1, 1));
    return sw_optimizer_step(self->optimizer, NULL);
}

static void print_warning(void *user, const char *message)
{
    const player *self = user;
    printf("warning: %s\n", message);
    if (self->on_warning) self->on_warning();
}

static bool is_interrupted(void *self)
{
    return ((const player *)self)->is_interrupted;
}

static sw_status set_up(player *self, const role *part, const world *where)
{
    sw_comm_config config = SW_COMM_CONFIG_INIT;
    config.warn = print_warning;
    config.interrupted = is_interrupted;
    config.user = self;
    SW_TRY(world_join(where, &config, &self->comm));
    self->rank = sw_comm_rank(self->comm);
    SW_TRY(sw_model_create(self->comm, self->toy.layout, NULL, &self->model));
    SW_TRY(sw_optimizer_create(self->model, NULL, &self->optimizer));
    SW_TRY(sw_optimizer_add_group(self->optimizer, &(sw_group_config)SW_SGD_INIT, NULL, 0));
    SW_TRY(player_step(self));
    /* Only now, since starting may take longer than that on a busy machine. */
    sw_comm_lock(self->comm);
    if (part->timeout_s > 0) self->comm->config.timeout_s = part->timeout_s;
    sw_comm_unlock(self->comm);
    return SW_OK;
}

static int play(const role *part, const world *where)
{
    player self = {.toy = toy_chain(3, 5000)};
    sw_status status = set_up(&self, part, where);
    double start_s = sw_now_s();
    if (status == SW_OK) status = part->play(&self);
    if (status != SW_OK) printf("error: %s (status %d)\n", sw_last_error(), status);
    bool had_failed = status != SW_OK;
    if (had_failed && sw_comm_should_report(self.comm)) printf("reported\n");
    sw_optimizer_destroy(self.optimizer);
    sw_model_destroy(self.model);
    status = sw_comm_destroy(self.comm);
    if (status != SW_OK && !had_failed) printf("error: %s (status %d)\n", sw_last_error(), status);
    if (sw_now_s() > start_s + 10) printf("late\n");
    toy_free(&self.toy);
    return had_failed || status != SW_OK;
}

void roles_play_if_asked(int argc, char **argv, const role *roles, size_t count)
{
    world_launch_if_asked(argc, argv);
    if (argc < 4 || strcmp(argv[1], "--role") != 0) return;
    rank_enable_assertions();
    for (size_t i = 0; i < count; i++)
        if (strcmp(argv[2], roles[i].name) == 0) exit(play(&roles[i], world_named(argv[3])));
    fail_msg("there is no role %s", argv[2]);
}
