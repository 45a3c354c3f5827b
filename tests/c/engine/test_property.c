/* Drawn layouts, meshes and ranks' behaviour, against a plain computation that every rank does for
 * itself with no engine. */
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "support/toy.h"

#define MAX_VISITS (2 * TOY_MAX_UNITS)
#define MAX_MICROBATCHES 3
#define MAX_INDEX (16 * MAX_MICROBATCHES)

/* How often a rank leaves the order that all share, or has another number of micro-batches. */
typedef enum temper {
    REGULAR,
    NOW_AND_THEN,
    ALWAYS
} temper;

static bool departs(uint64_t round_key, uint64_t key)
{
    temper round = (temper)roll(&(draws){toy_key(round_key, 0, 7)}, ALWAYS + 1);
    return round == ALWAYS || (round == NOW_AND_THEN && roll(&(draws){toy_key(key, 0, 7)}, 6) == 0);
}

/* What one micro-batch does: any units in any order, some of them twice. */
typedef struct routine {
    uint64_t key, shape_key; /* of its values, and of what it does */
    int visit_count;
    int units[MAX_VISITS];
    enum {
        BRACKETED,
        INSIDE_ROOT,
        SUBMITTED,
        LEFT_TO_THE_END,
        STYLE_COUNT
    } style;
    int label_count;
} routine;

typedef struct sums {
    float *values[TOY_MAX_PARAMS];
    float *group[TOY_MAX_PARAMS]; /* the sum of the open sum group */
    float *sizes[TOY_MAX_PARAMS]; /* the sum of the terms' magnitudes, which bounds the rounding */
    bool is_present[TOY_MAX_PARAMS];
    sw_gradient_totals totals;
} sums;

static int microbatch_count(uint64_t round_key, int rank)
{
    uint64_t own = toy_key(round_key, (uint64_t)rank + 1, 0);
    return roll(&(draws){departs(round_key, own) ? own : round_key}, MAX_MICROBATCHES + 1);
}

static routine draw_script(const toy_spec *toy, uint64_t round_key, int rank, int number)
{
    routine self = {.key = toy_key(round_key, (uint64_t)rank + 1, (uint64_t)number + 1)};
    self.shape_key =
        departs(round_key, self.key) ? self.key : toy_key(round_key, 0, (uint64_t)number + 1);
    draws dice = {self.shape_key};
    bool is_orderly = roll(&dice, 3) == 0;
    self.visit_count = is_orderly ? toy->unit_count : roll(&dice, 2 * toy->unit_count + 1);
    for (int visit = 0; visit < self.visit_count; visit++)
        self.units[visit] = is_orderly ? visit : roll(&dice, toy->unit_count);
    self.style = roll(&dice, STYLE_COUNT);
    self.label_count = roll(&dice, 9);
    return self;
}

/* 0 if the visit gives this tensor no gradient. */
static uint64_t term_key(const toy_spec *toy, const routine *script, int visit, int param)
{
    uint64_t key = toy_key(script->key, (uint64_t)visit, (uint64_t)param);
    bool is_used = toy_key(script->shape_key, (uint64_t)visit, (uint64_t)param) % 6 != 0;
    bool is_frozen = sw_layout_param(toy->layout, param)->frozen;
    return toy->uses[script->units[visit]][param] && !is_frozen && is_used ? key : 0;
}

static void expect_unit(const toy_spec *toy, const sw_model *model, int unit)
{
    for (int param = 0; param < toy->param_count; param++)
        if (toy->uses[unit][param]) toy_expect_weights(toy, model, param);
}

static void contribute(const toy_spec *toy, sw_model *model, const routine *script, int visit)
{
    for (int param = 0; param < toy->param_count; param++) {
        uint64_t key = term_key(toy, script, visit, param);
        float *gradient;
        bool is_fresh = false;
        if (key == 0) continue;
        assert_ok(sw_param_gradient(model, param, &gradient, key & 1 ? &is_fresh : NULL));
        assert_int_equal((uintptr_t)gradient % 64, 0);
        toy_contribute(model, gradient, toy_elems(toy, param), key, is_fresh);
    }
}

static void play(const toy_spec *toy, sw_model *model, const routine *script, bool is_last)
{
    bool brackets_backward = script->style == BRACKETED || script->style == INSIDE_ROOT;
    assert_ok(sw_microbatch_begin(model));
    if (is_last) assert_ok(sw_microbatch_mark_last(model));
    if (script->style == INSIDE_ROOT) assert_ok(sw_unit_begin(model, SW_ROOT_UNIT, SW_FORWARD));
    for (int visit = 0; visit < script->visit_count; visit++) {
        assert_ok(sw_unit_begin(model, script->units[visit], SW_FORWARD));
        expect_unit(toy, model, script->units[visit]);
        assert_ok(sw_unit_end(model, script->units[visit], SW_FORWARD));
    }
    for (int visit = script->visit_count - 1; visit >= 0; visit--) {
        int unit = script->units[visit];
        if (brackets_backward) assert_ok(sw_unit_begin(model, unit, SW_BACKWARD));
        contribute(toy, model, script, visit);
        if (!brackets_backward) continue;
        expect_unit(toy, model, unit);
        assert_ok(sw_unit_end(model, unit, SW_BACKWARD));
    }
    if (script->style == INSIDE_ROOT) {
        expect_unit(toy, model, SW_ROOT_UNIT);
        assert_ok(sw_unit_end(model, SW_ROOT_UNIT, SW_FORWARD));
    }
    for (int unit = 0; script->style == SUBMITTED && unit < toy->unit_count; unit++)
        assert_ok(sw_unit_submit(model, unit));
    assert_ok(sw_microbatch_end(model, toy_value(script->key, 0), script->label_count));
}

static void add_plainly(const toy_spec *toy, const routine *script, sums *to)
{
    for (int param = 0; param < toy->param_count; param++) {
        int64_t count = toy_elems(toy, param);
        float *own = calloc((size_t)count + 1, sizeof *own);
        for (int visit = script->visit_count - 1; visit >= 0; visit--) {
            uint64_t key = term_key(toy, script, visit, param);
            for (int64_t i = 0; key && i < count; i++) own[i] += toy_value(key, i);
            to->is_present[param] |= key != 0;
        }
        for (int64_t i = 0; i < count; i++) {
            to->group[param][i] += own[i];
            to->sizes[param][i] += fabsf(own[i]);
        }
        free(own);
    }
    to->totals.loss_sum += toy_value(script->key, 0); /* exact: the terms have few digits */
    to->totals.label_count += script->label_count;
    to->totals.microbatch_count++;
}

static void close_group(const toy_spec *toy, sums *to)
{
    for (int param = 0; param < toy->param_count; param++) {
        for (int64_t i = 0; i < toy_elems(toy, param); i++) {
            to->values[param][i] += to->group[param][i];
            to->group[param][i] = 0;
        }
    }
}

static void run_round(const toy_spec *toy, sw_model *model, uint64_t key, sums *wanted)
{
    sw_comm *comm = sw_model_comm(model);
    int own_rank = sw_comm_rank(comm), own_count = microbatch_count(key, own_rank);
    for (int number = 0; number < own_count; number++) {
        routine script = draw_script(toy, key, own_rank, number);
        play(toy, model, &script, number + 1 == own_count && script.shape_key % 4 != 0);
        if (script.shape_key % 5 == 0) toy_expect_forward(toy, model);
    }
    assert_ok(sw_gradients_finish(model));

    int64_t own[MAX_MICROBATCHES], all[MAX_INDEX];
    for (int number = 0; number < MAX_MICROBATCHES; number++)
        own[number] = number < own_count ? sw_microbatch_index(model, number) : -1;
    assert_ok(sw_comm_allgather(comm, own, sizeof own, all));
    int count = sw_comm_size(comm) * MAX_MICROBATCHES;
    for (int index = 0; index < count; index++) {
        if (index % sw_max(sw_model_sum_group(model), 1) == 0) close_group(toy, wanted);
        for (int at = 0; at < count; at++) {
            if (all[at] != index) continue;
            routine script = draw_script(toy, key, at / MAX_MICROBATCHES, at % MAX_MICROBATCHES);
            add_plainly(toy, &script, wanted);
        }
    }
    close_group(toy, wanted);
}

static void expect_gradient(const toy_spec *toy, sw_model *model, const sums *wanted)
{
    const sw_gradient_totals *totals = sw_gradients_totals(model);
    assert_memory_equal(totals, &wanted->totals, sizeof *totals);
    bool is_exact = sw_model_mesh(model)->reduce == SW_REDUCE_EXACT;
    float rounding = is_exact ? 0 : (float)totals->microbatch_count * FLT_EPSILON;
    double squares = 0, norm;
    for (int param = 0; param < toy->param_count; param++) {
        sw_shard shard;
        bool is_present;
        assert_ok(sw_gradient_shard(model, param, &shard, &is_present));
        assert_int_equal(is_present, wanted->is_present[param]);
        int64_t own_count = is_present ? shard.elem_count : 0;
        float *got = probe_read(sw_model_comm(model), shard.data, (size_t)own_count * sizeof *got);
        for (int64_t i = 0; i < own_count; i++) {
            int64_t at = shard.offset + i;
            if (!(fabsf(got[i] - wanted->values[param][at]) <= rounding * wanted->sizes[param][at]))
                fail_msg("element %" PRId64 " of parameter %d has the gradient %a, not %a", at,
                         param, got[i], wanted->values[param][at]);
        }
        free(got);
        for (int64_t i = 0, count = toy_elems(toy, param); i < count; i++)
            squares += (double)wanted->values[param][i] * wanted->values[param][i];
    }
    assert_ok(sw_gradients_norm(model, &norm));
    assert_true(fabs(norm - sqrt(squares)) <= (is_exact ? 1e-11 : 1e-5) * norm);
}

/* Follows the plain gradient, so that the weights stay exact after a fast reduction too. */
static void descend(toy_spec *toy, sw_model *model, const sums *gradient)
{
    assert_ok(sw_edit_begin(model));
    for (int param = 0; param < toy->param_count; param++) {
        sw_shard shard;
        if (!gradient->is_present[param]) continue;
        const float *values = gradient->values[param];
        assert_ok(sw_shard_edit(model, param, &shard));
        for (int64_t i = 0; i < toy_elems(toy, param); i++) toy->weights[param][i] -= values[i];
        probe_write(sw_model_comm(model), shard.data, toy->weights[param] + shard.offset,
                    (size_t)shard.elem_count * sizeof(float));
    }
    assert_ok(sw_edit_end(model));
    assert_ok(sw_gradients_clear(model));
}

static void run_step(toy_spec *toy, sw_model *model, uint64_t key)
{
    sums wanted = {0};
    for (int param = 0; param < toy->param_count; param++) {
        wanted.values[param] = calloc((size_t)toy_elems(toy, param) + 1, sizeof(float));
        wanted.group[param] = calloc((size_t)toy_elems(toy, param) + 1, sizeof(float));
        wanted.sizes[param] = calloc((size_t)toy_elems(toy, param) + 1, sizeof(float));
    }
    /* A second round adds to a finished gradient. */
    for (int round = 0; round < 1 + (key % 3 == 0); round++) {
        run_round(toy, model, toy_key(key, (uint64_t)round, 0), &wanted);
        expect_gradient(toy, model, &wanted);
    }
    descend(toy, model, &wanted);
    for (int param = 0; param < toy->param_count; param++) {
        free(wanted.values[param]);
        free(wanted.group[param]);
        free(wanted.sizes[param]);
    }
}

static void train(toy_spec *toy, sw_comm *comm, sw_model_config config, uint64_t key,
                  int step_count)
{
    sw_model *model = toy_model(toy, comm, config);
    for (int step = 0; step < step_count; step++)
        run_step(toy, model, toy_key(key, (uint64_t)step, 0));
    toy_expect_forward(toy, model);
    assert_ok(sw_model_check_replicas(model));
    sw_model_destroy(model);
    toy_free(toy);
}

/* Groups that fit a rank, a replica or a host, that straddle them, and that never fill. */
static void draw_sum_group(draws *dice, int rank_count, sw_model_config *config)
{
    int shard_count = config->replicate_count ? rank_count / config->replicate_count : 1;
    int choices[] = {SW_SUM_GROUP_AUTO,
                     2,
                     MAX_MICROBATCHES,
                     2 * MAX_MICROBATCHES,
                     shard_count * MAX_MICROBATCHES,
                     2 + roll(dice, rank_count * MAX_MICROBATCHES)};
    config->sum_group = choices[roll(dice, SW_COUNT_OF(choices))];
    config->microbatches_per_step = rank_count * MAX_MICROBATCHES;
    config->deals_microbatches = config->sum_group == SW_SUM_GROUP_AUTO || roll(dice, 4) > 0;
}

static void train_drawn_cases(sw_comm *comm, sw_reduce reduce, bool has_sum_group)
{
    int size = sw_comm_size(comm);
    for (int number = 0; number < rank_case_count(24 / size + 2); number++) {
        draws dice = {toy_key(toy_key((uint64_t)number, (uint64_t)size, reduce + 2 * has_sum_group),
                              sw_comm_maps_memory(comm), (uint64_t)sw_comm_transport(comm)[0])};
        toy_spec toy = toy_draw(&dice);
        sw_model_config config = toy_draw_config(&dice, size);
        config.reduce = reduce;
        if (has_sum_group) draw_sum_group(&dice, size, &config);
        train(&toy, comm, config, dice.state, 3);
    }
}

static void exact_gives_the_bits_of_one_process(sw_comm *comm)
{
    train_drawn_cases(comm, SW_REDUCE_EXACT, false);
}

static void so_does_any_sum_group(sw_comm *comm)
{
    train_drawn_cases(comm, SW_REDUCE_EXACT, true);
}

static void fast_differs_only_by_rounding(sw_comm *comm)
{
    train_drawn_cases(comm, SW_REDUCE_FAST, false);
}

static void tensors_may_be_longer_than_any_buffer_on_their_way(sw_comm *comm)
{
    if (sw_comm_size(comm) != 2) return;
    toy_spec toy = toy_chain(1, 600001);
    train(&toy, comm, toy_config(SW_FSDP, 2), 1, 1);
}

int main(int argc, char **argv)
{
    const rank_test tests[] = {RANK_TEST(exact_gives_the_bits_of_one_process),
                               RANK_TEST(so_does_any_sum_group),
                               RANK_TEST(fast_differs_only_by_rounding),
                               RANK_TEST(tensors_may_be_longer_than_any_buffer_on_their_way)};
    const rank_setting settings[] = {
        {1, SHM_ONLY}, {2, 0}, {3, WITH_DELAYS | SHM_ONLY}, {4, WITH_DELAYS}, {8, SHM_ONLY}};
    return ranks_main(argc, argv, RANK_SUITE(tests, settings));
}
