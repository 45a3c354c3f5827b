/* Training on through the loss of a rank. Rank 1 is killed in step 7. The others go back to their
 * last copy, and end with the weights of a run in which nothing happened.
 *
 *     shardwright run -n 3 --survive-losses --max-replacements 1 -- build/examples/lost_rank */
#include <signal.h>

#include "example.h"

#define TRY(call)                                                                                  \
    do {                                                                                           \
        sw_status tried = (call);                                                                  \
        if (tried != SW_OK) return tried;                                                          \
    } while (0)

enum {
    WEIGHTS = 1000,
    MICROBATCHES = 6,
    STEPS = 12,
    STEPS_A_COPY = 4
};

typedef struct run {
    sw_comm *comm;
    sw_layout *layout;
    sw_backup *backup;
    bool is_finished;
    /* These last for one world of ranks. */
    sw_model *model;
    sw_optimizer *optimizer;
    sw_state *state;
    int64_t step; /* -1 until the model is whole */
} run;

static sw_status build(run *self)
{
    sw_model_config config = SW_MODEL_CONFIG_INIT;
    self->step = -1;
    TRY(sw_model_create(self->comm, self->layout, &config, &self->model));
    TRY(sw_optimizer_create(self->model, NULL, &self->optimizer));
    TRY(sw_optimizer_add_group(self->optimizer, &(sw_group_config)SW_ADAMW_INIT, NULL, 0));
    TRY(sw_state_create(self->comm, &self->state));
    TRY(sw_state_add_model(self->state, "model", self->model));
    TRY(sw_state_add_optimizer(self->state, "optimizer", self->optimizer));

    int64_t step;
    sw_checkpoint *kept;
    TRY(sw_backup_open(self->backup, self->comm, &step, &kept));
    sw_status status = kept ? sw_checkpoint_load(kept, self->state, 0) : SW_OK;
    if (status == SW_OK) self->step = kept ? step : 0;
    sw_checkpoint_close(kept);
    return status;
}

static void tear_down(run *self)
{
    sw_state_destroy(self->state);
    sw_optimizer_destroy(self->optimizer);
    sw_model_destroy(self->model);
    self->state = NULL;
    self->optimizer = NULL;
    self->model = NULL;
}

/* Pulls the weights towards targets that depend on the micro-batch's number, never on the rank. */
static sw_status train_on(sw_model *model, int64_t number)
{
    float *gradient;
    TRY(sw_microbatch_begin(model));
    TRY(sw_unit_begin(model, SW_ROOT_UNIT, SW_BACKWARD));
    TRY(sw_param_gradient(model, 0, &gradient, NULL));
    const float *weights = sw_param_weights(model, 0);
    for (int i = 0; i < WEIGHTS; i++) gradient[i] += weights[i] - (float)((i + 1) * number % 17);
    TRY(sw_unit_end(model, SW_ROOT_UNIT, SW_BACKWARD));
    return sw_microbatch_end(model, 0, 1);
}

static sw_status show_result(const run *self)
{
    float weights[WEIGHTS];
    double sum = 0;
    TRY(sw_param_read(self->model, 0, weights));
    for (int i = 0; i < WEIGHTS; i++) sum += weights[i];
    if (sw_comm_rank(self->comm) == 0) printf("the weights add up to %.17g\n", sum);
    return SW_OK;
}

/* Returns at the end of the run, after a failure, or when a replacement waits to be let in. */
static sw_status train(run *self)
{
    int rank = sw_comm_rank(self->comm), size = sw_comm_size(self->comm);
    TRY(build(self));
    if (rank == 0) printf("%d ranks go on from step %d\n", size, (int)self->step);
    fflush(stdout);
    while (self->step < STEPS) {
        for (int m = rank; m < MICROBATCHES; m += size)
            TRY(train_on(self->model, self->step * MICROBATCHES + m));
        if (rank == 1 && self->step == 6 && sw_comm_generation(self->comm) == 0) raise(SIGKILL);
        TRY(sw_optimizer_step(self->optimizer, NULL));
        if (++self->step % STEPS_A_COPY == 0)
            TRY(sw_backup_copy(self->backup, self->state, self->step));

        double sightings = sw_comm_has_newcomer(self->comm);
        TRY(sw_comm_sum(self->comm, &sightings, 1));
        if (sightings > 0) return SW_OK;
    }
    TRY(show_result(self));
    TRY(sw_comm_finish(self->comm));
    self->is_finished = true;
    return SW_OK;
}

int main(void)
{
    run self = {0};
    sw_comm_config config = SW_COMM_CONFIG_INIT;
    config.survives_losses = true;
    check(sw_comm_create(&config, &self.comm));
    check(sw_backup_create(&self.backup));
    check(sw_layout_create(&self.layout));
    check(sw_layout_add_param(self.layout, SW_ROOT_UNIT, "weight", 1, (int64_t[]){WEIGHTS}, NULL));

    while (!self.is_finished) {
        sw_status status = train(&self);
        if (!sw_comm_lost_rank(self.comm)) check(status);
        if (status != SW_OK) fprintf(stderr, "%s\n", sw_last_error());
        if (!self.is_finished && self.step >= 0)
            check(sw_backup_salvage(self.backup, self.state, self.step));
        tear_down(&self);
        if (!self.is_finished) check(sw_comm_regroup(self.comm, &self.is_finished));
    }

    sw_backup_destroy(self.backup);
    sw_layout_destroy(self.layout);
    check(sw_comm_destroy(self.comm));
    return 0;
}
