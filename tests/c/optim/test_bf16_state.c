/* Moments in bf16: what their rounding keeps, and how they are shown. */
#include <math.h>
#include <stdlib.h>

#include "base/half.h"
#include "support/toy.h"

#define ELEMS 16384
#define PARAMS 2

typedef struct fixture {
    toy_spec toy;
    sw_model *model;
    sw_optimizer *optimizer;
} fixture;

static fixture set_up(sw_comm *comm, sw_group_config group, uint64_t seed)
{
    sw_optimizer_config config = SW_OPTIMIZER_CONFIG_INIT;
    config.averaging = SW_AVERAGE_UNCOUNTED;
    config.state_dtype = SW_BF16;
    config.seed = seed;
    fixture self = {.toy = toy_chain(PARAMS, ELEMS)};
    self.model = toy_model(&self.toy, comm, toy_config(SW_DDP, 1));
    assert_ok(sw_optimizer_create(self.model, &config, &self.optimizer));
    assert_ok(sw_optimizer_add_group(self.optimizer, &group, NULL, 0));
    return self;
}

static void tear_down(fixture *self)
{
    sw_optimizer_destroy(self->optimizer);
    sw_model_destroy(self->model);
    toy_free(&self->toy);
}

static void step(const fixture *self, float value)
{
    assert_ok(sw_microbatch_begin(self->model));
    for (int param = 0; param < PARAMS; param++) {
        float *gradient;
        assert_ok(sw_param_gradient(self->model, param, &gradient, NULL));
        for (int i = 0; i < ELEMS; i++) gradient[i] = value;
    }
    assert_ok(sw_microbatch_end(self->model, 0, 0));
    assert_ok(sw_optimizer_step(self->optimizer, NULL));
}

static const uint16_t *slot_of(const fixture *self, int param, int slot)
{
    sw_param_state state = SW_PARAM_STATE_INIT;
    assert_ok(sw_optimizer_get_state(self->optimizer, param, &state));
    assert_null(state.slots[slot].data);
    assert_int_equal(state.slots[slot].elem_count, ELEMS);
    return state.halves[slot];
}

/* Of the values over `unit`, less 1. */
static double moment_of_errors(const uint16_t *halves, double unit, int power)
{
    double sum = 0;
    for (int i = 0; i < ELEMS; i++) sum += pow(sw_bf16_to_f32(halves[i]) / unit - 1, power);
    return sum / ELEMS;
}

/* Both moments are then the last gradient, or its square. */
static sw_group_config forgetful_adam(void)
{
    sw_group_config group = SW_ADAMW_INIT;
    group.beta1 = group.beta2 = 0;
    return group;
}

static void a_value_goes_to_each_neighbour_as_often_as_it_is_near(sw_comm *comm)
{
    fixture f = set_up(comm, forgetful_adam(), 1);
    const float shares[] = {0, 0.01F, 0.25F, -0.5F, 0.9F, -0.99F};
    for (size_t k = 0; k < SW_COUNT_OF(shares); k++) {
        float share = fabsf(shares[k]);
        step(&f, copysignf(1 + share * 0x1p-7F, shares[k]));
        const uint16_t *first = slot_of(&f, 0, 0);
        double raised = 0;
        for (int i = 0; i < ELEMS; i++) {
            int distance = first[i] - sw_f32_to_bf16(copysignf(1, shares[k]));
            assert_in_range(distance, 0, 1);
            raised += distance;
        }
        assert_true(fabs(raised - share * ELEMS) <= 4 * sqrt(share * (1.0 - share) * ELEMS));
    }
    tear_down(&f);
}

static void the_second_moment_rises_and_decays_where_the_nearest_value_would_stay(sw_comm *comm)
{
    sw_group_config group = SW_ADAMW_INIT;
    fixture f = set_up(comm, group, 2);
    double exact = 0;
    float nearest = 0;
    for (int turn = 1; turn <= 2000; turn++) {
        float gradient = turn <= 1000 ? 1 : 0.1F;
        step(&f, gradient);
        exact = group.beta2 * exact + (1 - group.beta2) * gradient * gradient;
        nearest = sw_bf16_to_f32(sw_f32_to_bf16(0.999F * nearest + 0.001F * gradient * gradient));
        if (turn == 1000) assert_true(nearest < exact / 2);
        if (turn % 1000 != 0) continue;
        assert_true(fabs(moment_of_errors(slot_of(&f, 0, 1), exact, 1)) < 0.002);
        /* A step adds a variance of at most its change times a last place. */
        assert_true(moment_of_errors(slot_of(&f, 0, 1), exact, 2) < turn * 0.001 * 0x1p-7);
    }
    tear_down(&f);
}

/* Both are of values halfway between 1 and the next. */
static void expect_unrelated(const uint16_t *a, const uint16_t *b)
{
    int same = 0;
    for (int i = 0; i < ELEMS / 2; i++) same += a[i] == b[i];
    assert_in_range(same, ELEMS / 4 - 200, ELEMS / 4 + 200);
}

static void each_seed_step_tensor_slot_and_block_rounds_in_its_own_way(sw_comm *comm)
{
    static uint16_t first[ELEMS];
    const float halfway = 1 + 0x1p-8F;
    fixture f = set_up(comm, forgetful_adam(), 3), other = set_up(comm, forgetful_adam(), 4);
    step(&f, halfway);
    step(&other, halfway);
    memcpy(first, slot_of(&f, 0, 0), sizeof first);
    expect_unrelated(first, slot_of(&other, 0, 0));
    expect_unrelated(first, slot_of(&f, 1, 0));
    expect_unrelated(first, first + SW_BLOCK_ELEMS);
    step(&f, halfway);
    expect_unrelated(first, slot_of(&f, 0, 0));

    assert_ok(sw_optimizer_set_step_count(f.optimizer, 0, 0));
    step(&f, halfway);
    assert_memory_equal(first, slot_of(&f, 0, 0), sizeof first);
    assert_ok(sw_optimizer_set_step_count(f.optimizer, 0, 0));
    step(&f, sqrtf(halfway));
    expect_unrelated(first, slot_of(&f, 0, 1));
    tear_down(&other);
    tear_down(&f);
}

static void what_cannot_be_stored_or_shown_is_refused(sw_comm *comm)
{
    fixture f = set_up(comm, forgetful_adam(), 0);
    sw_param_state older = SW_PARAM_STATE_INIT;
    older.struct_size = offsetof(sw_param_state, halves);
    assert_fails(sw_optimizer_get_state(f.optimizer, 0, &older), SW_ERR_UNSUPPORTED, "bf16");
    sw_optimizer_config config = SW_OPTIMIZER_CONFIG_INIT;
    config.state_dtype = SW_F16;
    sw_optimizer *optimizer;
    assert_fails(sw_optimizer_create(f.model, &config, &optimizer), SW_ERR_ARGUMENT, "state_dtype");
    tear_down(&f);
}

int main(int argc, char **argv)
{
    const rank_test tests[] = {
        RANK_TEST(a_value_goes_to_each_neighbour_as_often_as_it_is_near),
        RANK_TEST(the_second_moment_rises_and_decays_where_the_nearest_value_would_stay),
        RANK_TEST(each_seed_step_tensor_slot_and_block_rounds_in_its_own_way),
        RANK_TEST(what_cannot_be_stored_or_shown_is_refused),
    };
    const rank_setting settings[] = {{1, SHM_ONLY}};
    return ranks_main(argc, argv, RANK_SUITE(tests, settings));
}
