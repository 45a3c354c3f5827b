/* Tensors without a master read, save and load as their rounded values. */
#include <stdlib.h>

#include "base/half.h"
#include "checkpoint/run.h"
#include "engine/param_part.h"

static void drop_some_masters(toy_spec *toy, sw_dtype dtype)
{
    for (int param = 0; param < toy->param_count; param += 2) {
        float *values = toy->weights[param];
        assert_ok(sw_layout_set_masterless(toy->layout, param, true));
        for (int64_t i = 0; dtype != SW_F32 && i < toy_elems(toy, param); i++)
            values[i] = dtype == SW_BF16 ? sw_bf16_to_f32(sw_f32_to_bf16(values[i]))
                                         : sw_f16_to_f32(sw_f32_to_f16(values[i]));
    }
}

static void expect_weights(const toy_spec *toy, sw_model *model)
{
    sw_summon *summon;
    toy_expect_forward(toy, model);
    assert_ok(sw_model_check_replicas(model));
    assert_ok(sw_summon_begin(model, SW_ALL_UNITS, 0, &summon));
    toy_expect_forward(toy, model);
    assert_ok(sw_summon_end(summon));
    for (int param = 0; param < toy->param_count; param++) {
        int64_t count = toy_elems(toy, param), first = count / 3;
        float *seen = calloc((size_t)count + 1, sizeof *seen);
        assert_ok(sw_param_read(model, param, seen));
        assert_memory_equal(seen, toy->weights[param], (size_t)count * sizeof *seen);
        if (count > 0) assert_ok(sw_param_read_part(model, param, first, count - first, seen));
        assert_memory_equal(seen, toy->weights[param] + first,
                            (size_t)(count - first) * sizeof *seen);
        free(seen);
    }
}

static sw_status transfer(sw_model *model, const sw_path *path, bool saves)
{
    sw_state *state;
    sw_checkpoint *checkpoint = NULL;
    assert_ok(sw_state_create(sw_model_comm(model), &state));
    assert_ok(sw_state_add_model(state, "model", model));
    if (!saves) assert_ok(sw_checkpoint_open(path->text, &checkpoint));
    sw_status status =
        saves ? sw_checkpoint_save(state, path->text, 0) : sw_checkpoint_load(checkpoint, state, 0);
    sw_checkpoint_close(checkpoint);
    sw_state_destroy(state);
    return status;
}

static void they_come_back_on_any_mesh(sw_comm *comm)
{
    sw_path folder = scratch_create(comm), path = path_in(&folder, "saved");
    for (int seed = 0; seed < rank_case_count(10); seed++) {
        draws dice = {toy_key((uint64_t)seed, 1, 0)};
        /* The first has tensors that cross the files' blocks. */
        toy_spec toy = seed == 0 ? toy_chain(3, 150001) : toy_draw(&dice);
        sw_model_config config = toy_draw_config(&dice, sw_comm_size(comm));
        sw_dtype dtype = config.compute_dtype = (sw_dtype)((seed + 1) % (SW_F16 + 1));
        drop_some_masters(&toy, dtype);
        sw_model *model = toy_model(&toy, comm, config);
        expect_weights(&toy, model);
        sw_model *clone;
        assert_ok(sw_model_clone(model, &clone));
        assert_ok(transfer(clone, &path, true));
        sw_model_destroy(clone);
        sw_model_destroy(model);

        config = toy_draw_config(&dice, sw_comm_size(comm));
        config.compute_dtype = roll(&dice, 4) ? dtype : SW_F32;
        assert_ok(sw_model_create(comm, toy.layout, &config, &model));
        assert_ok(transfer(model, &path, false));
        expect_weights(&toy, model);
        sw_model_destroy(model);
        toy_free(&toy);
    }
    scratch_remove(comm, &folder);
}

static void what_needs_a_master_is_refused(sw_comm *comm)
{
    sw_path folder = scratch_create(comm), path = path_in(&folder, "saved");
    toy_spec toy = toy_chain(2, 1500);
    sw_model_config config = toy_config(SW_FSDP, sw_comm_size(comm));
    config.compute_dtype = SW_BF16;
    sw_model *fine = toy_model(&toy, comm, config);
    assert_ok(transfer(fine, &path, true));
    drop_some_masters(&toy, SW_BF16);
    sw_model *model = toy_model(&toy, comm, config);
    assert_fails(transfer(model, &path, false), SW_ERR_UNSUPPORTED, "would round");
    assert_fails(sw_model_average(fine, model, 0.5), SW_ERR_MISMATCH, "p0 is masterless");
    assert_fails(sw_layout_set_frozen((sw_layout *)sw_model_layout(model), 0, false), SW_ERR_STATE,
                 "make a new model");
    sw_model_destroy(model);
    sw_model_destroy(fine);
    toy_free(&toy);
    scratch_remove(comm, &folder);
}

static void one_is_its_own_average_and_thaws_into_a_new_model(sw_comm *comm)
{
    sw_path folder = scratch_create(comm), path = path_in(&folder, "saved");
    toy_spec toy = toy_chain(2, 1500);
    sw_model_config config = toy_config(SW_FSDP, sw_comm_size(comm));
    config.compute_dtype = SW_BF16;
    drop_some_masters(&toy, SW_BF16);
    sw_model *model = toy_model(&toy, comm, config), *average, *thawed;
    assert_ok(sw_model_create(comm, toy.layout, &config, &average));
    assert_ok(sw_model_average(average, model, 0.75));
    float seen[1500];
    assert_int_equal(toy_elems(&toy, 0), SW_COUNT_OF(seen));
    assert_ok(sw_param_read(average, 0, seen));
    assert_memory_equal(seen, toy.weights[0], sizeof seen);
    sw_model_destroy(average);

    assert_ok(sw_layout_set_frozen(toy.layout, 0, false));
    assert_ok(transfer(model, &path, true));
    assert_ok(sw_model_create(comm, toy.layout, &config, &thawed));
    assert_ok(transfer(thawed, &path, false));
    assert_false(sw_layout_is_masterless(sw_model_layout(thawed), 0));
    expect_weights(&toy, thawed);
    expect_weights(&toy, model);
    sw_model_destroy(thawed);
    sw_model_destroy(model);
    toy_free(&toy);
    scratch_remove(comm, &folder);
}

int main(int argc, char **argv)
{
    const rank_test tests[] = {RANK_TEST(they_come_back_on_any_mesh),
                               RANK_TEST(what_needs_a_master_is_refused),
                               RANK_TEST(one_is_its_own_average_and_thaws_into_a_new_model)};
    const rank_setting settings[] = {{4, WITH_DELAYS}};
    return ranks_main(argc, argv, RANK_SUITE(tests, settings));
}
