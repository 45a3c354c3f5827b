/* Ranks are killed at drawn moments, over and over, and replaced. After every recovery each rank
 * compares all that it holds with an unbroken run of its own, exactly.
 *
 * SW_TEST_SEEDS=N multiplies the kills. */
#include <dirent.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "checkpoint/run.h"
#include "optim/optimizer.h"

#define KILLS 8
#define RANKS 4
#define MICROBATCHES 4
#define LONGEST_LIFE_US 3000

typedef struct scenario {
    const char *name;
    sw_strategy strategy;
    sw_algorithm algorithm;
    sw_dtype state_dtype;
    bool kills_twice; /* another rank dies soon after, often in the recovery */
    bool saves;
    const char *mapping;
    bool stalls; /* one replica completes a step and loses a rank, before the other writes */
} scenario;

static const scenario scenarios[] = {
    {"ddp", SW_DDP, SW_MUON, SW_F32, true, true, "SHARDWRIGHT_MAPPING=1", false},
    {"hsdp with LAMB", SW_HSDP, SW_LAMB, SW_BF16, false, false, "SHARDWRIGHT_MAPPING=1", false},
    {"hsdp with Muon", SW_HSDP, SW_MUON, SW_F32, false, false, "SHARDWRIGHT_MAPPING=0", false},
    {"hsdp a step apart", SW_HSDP, SW_LAMB, SW_F32, false, false, "SHARDWRIGHT_MAPPING=1", true},
    {"zero1", SW_ZERO1, SW_SGD, SW_F32, true, false, "SHARDWRIGHT_MAPPING=1", false},
    {"zero2", SW_ZERO2, SW_LAMB, SW_F32, true, false, "SHARDWRIGHT_MAPPING=0", false},
    {"fsdp", SW_FSDP, SW_ADAMW, SW_BF16, true, true, "SHARDWRIGHT_MAPPING=1", false},
};

static const scenario *chosen;
static toy_spec toy;

typedef struct training {
    sw_comm *comm;
    sw_model *model, *ema;
    sw_optimizer *optimizer;
    sw_state *state;
    sw_save *save;
    int64_t step;
    bool is_loaded;
} training;

static sw_status add_optimizer(training *self)
{
    sw_group_config groups[] = {SW_SGD_INIT, SW_ADAMW_INIT, SW_LAMB_INIT, SW_MUON_INIT};
    sw_optimizer_config config = SW_OPTIMIZER_CONFIG_INIT;
    config.loss_scale = 4;
    config.scale_growth_interval = 2;
    config.state_dtype = chosen->state_dtype;
    groups[SW_SGD].momentum = 0.9;
    SW_TRY(sw_optimizer_create(self->model, &config, &self->optimizer));
    SW_TRY(sw_optimizer_add_group(self->optimizer, &groups[chosen->algorithm], NULL, 0));
    return sw_optimizer_set_ema(self->optimizer, self->ema, 0.5);
}

static sw_status open_training(training *self)
{
    int size = sw_comm_size(self->comm);
    sw_model_config config = SW_MODEL_CONFIG_INIT;
    config.strategy = chosen->strategy;
    config.sum_group = 1;
    if (chosen->strategy == SW_HSDP) {
        config.shard_count = size == RANKS ? 2 : 1;
        config.replicate_count = size / config.shard_count;
    }
    SW_TRY(sw_model_create(self->comm, toy.layout, &config, &self->model));
    SW_TRY(sw_model_clone(self->model, &self->ema));
    SW_TRY(add_optimizer(self));
    SW_TRY(sw_state_create(self->comm, &self->state));
    SW_TRY(sw_state_add_model(self->state, "model", self->model));
    SW_TRY(sw_state_add_model(self->state, "ema", self->ema));
    SW_TRY(sw_state_add_optimizer(self->state, "optimizer", self->optimizer));
    return sw_state_set_file(self->state, "step", &self->step, sizeof self->step);
}

static void close_training(training *self)
{
    (void)sw_save_end(self->save);
    sw_state_destroy(self->state);
    sw_optimizer_destroy(self->optimizer);
    sw_model_destroy(self->ema);
    sw_model_destroy(self->model);
    *self = (training){.comm = self->comm};
}

/* Every third step overflows. */
static sw_status contribute(const training *self, int microbatch)
{
    SW_TRY(sw_microbatch_begin(self->model));
    for (int param = 0; param < toy.param_count; param++) {
        float *gradient;
        SW_TRY(sw_param_gradient(self->model, param, &gradient, NULL));
        toy_contribute(self->model, gradient, toy_elems(&toy, param),
                       toy_key((uint64_t)self->step, (uint64_t)microbatch, (uint64_t)param), true);
        if (self->step % 3 == 2) gradient[0] = INFINITY;
    }
    return sw_microbatch_end(self->model, 1, 1);
}

static sw_status take_step(training *self)
{
    for (int i = sw_comm_rank(self->comm); i < MICROBATCHES; i += sw_comm_size(self->comm))
        SW_TRY(contribute(self, i));
    sw_save_detach(self->save);
    SW_TRY(sw_optimizer_step(self->optimizer, NULL));
    self->step++;
    return sw_state_set_file(self->state, "step", &self->step, sizeof self->step);
}

static void expect_part(const void *part, sw_shard shard, const void *whole, size_t elem_bytes)
{
    if (shard.elem_count > 0 && whole)
        assert_memory_equal(part, (const char *)whole + (size_t)shard.offset * elem_bytes,
                            (size_t)shard.elem_count * elem_bytes);
}

static void expect_same_weights(sw_model *model, sw_model *unbroken, int param)
{
    sw_shard ours, whole;
    assert_ok(sw_shard_view(model, param, &ours));
    assert_ok(sw_shard_view(unbroken, param, &whole));
    expect_part(ours.data, ours, whole.data, sizeof(float));
}

static void expect_unbroken(const training *self, training *unbroken)
{
    if (!unbroken->model || unbroken->step > self->step) {
        close_training(unbroken);
        assert_ok(open_training(unbroken));
    }
    while (unbroken->step < self->step) assert_ok(take_step(unbroken));
    sw_optimizer_progress progress = SW_OPTIMIZER_PROGRESS_INIT;
    sw_optimizer_get_progress(self->optimizer, &progress);
    assert_int_equal(progress.steps_taken, self->step);
    assert_true(progress.loss_scale == sw_optimizer_loss_scale(unbroken->optimizer));
    for (int param = 0; param < toy.param_count; param++) {
        expect_same_weights(self->model, unbroken->model, param);
        expect_same_weights(self->ema, unbroken->ema, param);
        sw_param_state ours = SW_PARAM_STATE_INIT, whole = SW_PARAM_STATE_INIT;
        assert_ok(sw_optimizer_get_state(self->optimizer, param, &ours));
        assert_ok(sw_optimizer_get_state(unbroken->optimizer, param, &whole));
        assert_int_equal(ours.step_count, whole.step_count);
        for (int slot = 0; slot < ours.slot_count; slot++) {
            expect_part(ours.slots[slot].data, ours.slots[slot], whole.slots[slot].data, 4);
            expect_part(ours.halves[slot], ours.slots[slot], whole.halves[slot], 2);
        }
    }
}

typedef struct survivor {
    training run, unbroken;
    sw_backup *backup;
    const char *folder;
    int64_t safe_step; /* that this rank knows not to be lost */
    int round_count;   /* of kills, the same on all ranks */
    bool is_doomed, ends_stall;
} survivor;

static bool has_replicas(void)
{
    return chosen->strategy == SW_DDP || chosen->strategy == SW_HSDP;
}

static sw_status recover(survivor *self)
{
    training *run = &self->run;
    sw_checkpoint *checkpoint;
    int64_t step;
    const char *text;
    SW_TRY(sw_backup_open(self->backup, run->comm, &step, &checkpoint));
    assert_true(step >= self->safe_step);
    assert_ok(sw_checkpoint_file(checkpoint, "step", &text, NULL));
    assert_memory_equal(text, &step, sizeof step);
    run->step = step;
    sw_status status = open_training(run);
    if (status == SW_OK) status = sw_checkpoint_load(checkpoint, run->state, 0);
    sw_checkpoint_close(checkpoint);
    return status;
}

static void die_in(survivor *self, int delay_us)
{
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    struct itimerspec when = {.it_value.tv_nsec = 1000L * (1 + delay_us)};
    assert_int_equal(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
    assert_int_equal(timer_settime(timer, 0, &when, NULL), 0);
    self->is_doomed = true;
}

static void stall_before_the_write(void *context)
{
    const training *run = context;
    if (!run->optimizer->may_be_behind) sw_comm_defer(run->comm, stall_before_the_write, context);
    while (run->optimizer->may_be_behind && !sw_comm_lost_rank(run->comm)) sw_sleep_s(1e-3);
}

static void set_up_stall(survivor *self)
{
    training *run = &self->run;
    self->round_count++;
    self->safe_step = run->step + 1;
    self->ends_stall = sw_comm_rank(run->comm) >= RANKS - 2;
    if (sw_comm_rank(run->comm) == 0) sw_comm_defer(run->comm, stall_before_the_write, run);
}

/* The last rank dies once its partner has completed the step too. */
static void end_stall(survivor *self)
{
    self->ends_stall = false;
    if (sw_comm_rank(self->run.comm) < RANKS - 1) {
        assert_int_equal(mkdir(self->folder, 0700), 0);
        return;
    }
    while (rmdir(self->folder) != 0) sw_sleep_s(1e-3);
    raise(SIGKILL);
}

static void draw_victims(survivor *self)
{
    draws dice = {toy_key((uint64_t)self->round_count++, (uint64_t)(chosen - scenarios), 0)};
    int first = roll(&dice, RANKS), delay_us = roll(&dice, LONGEST_LIFE_US);
    int second = chosen->kills_twice ? roll(&dice, RANKS) : first;
    int later_us = delay_us + roll(&dice, 10 * LONGEST_LIFE_US);
    int rank = sw_comm_rank(self->run.comm);
    if (rank == first || rank == second) die_in(self, rank == first ? delay_us : later_us);
}

static sw_status keep_safe(survivor *self)
{
    training *run = &self->run;
    if (has_replicas()) {
        sw_backup_clear(self->backup);
        /* A rank outside the intact replica may be a step ahead of it. */
        self->safe_step = run->step - (chosen->strategy == SW_HSDP);
    } else if (run->step % 2 == 1) {
        SW_TRY(sw_backup_copy(self->backup, run->state, run->step));
        self->safe_step = run->step;
    }
    if (!chosen->saves || run->step % 4 != 0) return SW_OK;
    sw_status status = sw_save_end(run->save);
    run->save = NULL;
    SW_TRY(status);
    return sw_save_begin(run->state, self->folder, 0, SW_SAVE_LAZY, &run->save);
}

/* Returns SW_OK at the end, or for a newcomer. */
static sw_status train(survivor *self, bool *is_done)
{
    training *run = &self->run;
    SW_TRY(sw_comm_generation(run->comm) > 0 ? recover(self) : open_training(run));
    run->is_loaded = true;
    expect_unbroken(run, &self->unbroken);
    SW_TRY(sw_comm_broadcast(run->comm, &self->round_count, sizeof self->round_count, 0));
    for (int taken_count = 1;; taken_count++) {
        SW_TRY(take_step(run));
        if (self->ends_stall) end_stall(self);
        SW_TRY(keep_safe(self));
        double news[] = {sw_comm_has_newcomer(run->comm), self->is_doomed};
        SW_TRY(sw_comm_sum(run->comm, news, 2));
        if (news[0] > 0) return SW_OK;
        /* By the second step there is a copy that all ranks hold. */
        if (news[1] > 0 || sw_comm_size(run->comm) < RANKS || taken_count < 2) continue;
        *is_done = self->round_count >= rank_case_count(KILLS);
        if (*is_done) return SW_OK;
        (chosen->stalls ? set_up_stall : draw_victims)(self);
    }
}

static int count_descriptors(void)
{
    int count = 0;
    DIR *folder = opendir("/proc/self/fd");
    assert_non_null(folder);
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

static int be_a_rank(const char *folder)
{
    rank_enable_assertions();
    int descriptor_count = count_descriptors();
    survivor self = {.unbroken.comm = rank_alone(1), .folder = folder};
    sw_comm_config config = SW_COMM_CONFIG_INIT;
    config.survives_losses = true;
    config.thread_count = 1;
    assert_ok(sw_comm_create(&config, &self.run.comm));
    assert_ok(sw_backup_create(&self.backup));
    training *run = &self.run;
    for (bool is_done = false, is_finished; !is_done;) {
        if (train(&self, &is_done) != SW_OK && !sw_comm_lost_rank(run->comm))
            fail_msg("%s", sw_last_error());
        if (run->is_loaded) {
            expect_unbroken(run, &self.unbroken); /* whatever call has failed */
            assert_ok(sw_backup_salvage(self.backup, run->state, run->step));
        }
        close_training(run);
        if (!is_done) assert_ok(sw_comm_regroup(run->comm, &is_finished));
    }
    assert_ok(sw_comm_finish(run->comm));
    if (sw_comm_rank(run->comm) == 0) printf("%d rounds of kills\n", self.round_count);
    sw_backup_destroy(self.backup);
    close_training(&self.unbroken);
    assert_ok(sw_comm_destroy(self.unbroken.comm));
    assert_ok(sw_comm_destroy(run->comm));
    toy_free(&toy);
    assert_int_equal(sw_memory_live_count(), 0);
    assert_true(count_descriptors() <= descriptor_count);
    return 0;
}

static int be_the_launcher(char **argv)
{
    sw_launch_config config = SW_LAUNCH_CONFIG_INIT;
    sw_launch_result result = SW_LAUNCH_RESULT_INIT;
    argv[1] = "--rank";
    config.rank_count = RANKS;
    config.argv = argv;
    config.survives_losses = true;
    config.max_replacements = 4 * rank_case_count(KILLS);
    assert_ok(sw_launch(&config, &result));
    return result.exit_status;
}

static void ranks_are_lost_and_replaced(void **state)
{
    const scenario *self = *state;
    sw_comm *alone = rank_alone(1);
    sw_path folder = scratch_create(alone), path = path_in(&folder, "latest");
    job ranks = {0};
    job_add(&ranks, WORDS(self->mapping, own_program(), "--survive", self->name, path.text));
    job_start(&ranks);
    job_finish(&ranks);
    job_expect_status(&ranks, 0);
    job_expect_text(&ranks, "rounds of kills");
    scratch_remove(alone, &folder);
    assert_ok(sw_comm_destroy(alone));
}

int main(int argc, char **argv)
{
    struct CMUnitTest tests[SW_COUNT_OF(scenarios)];
    for (size_t i = 0; i < SW_COUNT_OF(scenarios); i++) {
        tests[i] = (struct CMUnitTest){scenarios[i].name, ranks_are_lost_and_replaced,
                                       .initial_state = (void *)&scenarios[i]};
        if (argc == 4 && strcmp(argv[2], scenarios[i].name) == 0) chosen = &scenarios[i];
    }
    if (argc == 2) cmocka_set_test_filter(argv[1]);
    if (!chosen) return cmocka_run_group_tests(tests, NULL, NULL);
    if (strcmp(argv[1], "--survive") == 0) return be_the_launcher(argv);
    toy = toy_empty();
    for (int i = 0; i < 2; i++)
        toy_add_param(&toy, toy_add_unit(&toy, 0), 2, (int64_t[]){4 + i, 150});
    return be_a_rank(argv[3]);
}
