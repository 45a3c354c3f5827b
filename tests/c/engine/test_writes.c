/* No stale weights: a write is seen by the next read, and never by an earlier one. */
#include <stdlib.h>

#include "base/clock.h"
#include "engine/model.h"
#include "support/toy.h"

static void set_shard(toy_spec *toy, sw_model *model, const sw_shard *shard, int param,
                      uint64_t key)
{
    for (int64_t i = 0; i < toy_elems(toy, param); i++) toy->weights[param][i] = toy_value(key, i);
    probe_write(sw_model_comm(model), shard->data, toy->weights[param] + shard->offset,
                (size_t)shard->elem_count * sizeof(float));
}

static void write_bare(toy_spec *toy, sw_model *model, int param, uint64_t key)
{
    sw_shard shard;
    assert_ok(sw_shard_edit(model, param, &shard));
    set_shard(toy, model, &shard, param, key);
}

static void write_in_an_edit(toy_spec *toy, sw_model *model, int param, uint64_t key)
{
    int other = (param + 1) % toy->param_count;
    sw_shard first, second;
    assert_ok(sw_edit_begin(model));
    assert_ok(sw_shard_edit(model, param, &first));
    assert_ok(sw_edit_begin(model));
    assert_ok(sw_shard_edit(model, other, &second));
    set_shard(toy, model, &second, other, key + 1);
    assert_ok(sw_edit_end(model));
    set_shard(toy, model, &first, param, key);
    assert_ok(sw_edit_end(model));
}

static void write_in_a_summon(toy_spec *toy, sw_model *model, int param, uint64_t key)
{
    sw_summon *summon;
    assert_ok(sw_summon_begin(model, sw_layout_param(toy->layout, param)->unit,
                              SW_SUMMON_WRITE_BACK, &summon));
    sw_shard whole = {sw_summon_weights(summon, param), 0, toy_elems(toy, param)};
    set_shard(toy, model, &whole, param, key);
    assert_ok(sw_summon_end(summon));
}

static void read_somehow(const toy_spec *toy, sw_model *model, draws *dice)
{
    int way = roll(dice, 5), param = roll(dice, toy->param_count);
    int unit = sw_layout_param(toy->layout, param)->unit;
    size_t size_bytes = (size_t)toy_elems(toy, param) * sizeof(float);
    if (way == 0) {
        toy_expect_forward(toy, model);
    } else if (way == 1) {
        float *whole = malloc(size_bytes + 1);
        assert_ok(sw_param_read(model, param, whole));
        assert_memory_equal(whole, toy->weights[param], size_bytes);
        free(whole);
    } else if (way == 2) {
        sw_summon *summon;
        assert_ok(sw_summon_begin(model, unit, 0, &summon));
        probe_expect(sw_model_comm(model), sw_summon_weights(summon, param), toy->weights[param],
                     size_bytes, param);
        assert_ok(sw_summon_end(summon));
    } else {
        /* A slow reader gives the others time to run ahead to their next write. */
        assert_ok(sw_unit_begin(model, unit, SW_FORWARD));
        if (way == 4) sw_sleep_s(5e-4);
        toy_expect_weights(toy, model, param);
        assert_ok(sw_unit_end(model, unit, SW_FORWARD));
    }
}

/* All ranks write alike, each reads as much or as little as it likes, and none ever synchronises.
 */
static void reads_see_exactly_the_writes_before_them(sw_comm *comm)
{
    void (*const writers[])(toy_spec *, sw_model *, int, uint64_t) = {write_bare, write_in_an_edit,
                                                                      write_in_a_summon};
    for (int number = 0; number < rank_case_count(5); number++) {
        draws common = {toy_key((uint64_t)number, (uint64_t)sw_comm_size(comm), 0)};
        draws own = {toy_key(common.state, (uint64_t)sw_comm_rank(comm), 0)};
        toy_spec toy = number % 2 ? toy_draw(&common) : toy_chain(7, 1500);
        sw_model *model = toy_model(&toy, comm, toy_draw_config(&common, sw_comm_size(comm)));
        for (int turn = 0; toy.param_count > 0 && turn < 30; turn++) {
            int param = roll(&common, toy.param_count);
            writers[roll(&common, SW_COUNT_OF(writers))](&toy, model, param, common.state);
            for (int reads = roll(&own, 4); reads > 0; reads--) read_somehow(&toy, model, &own);
        }
        toy_expect_forward(&toy, model);
        sw_model_destroy(model);
        toy_free(&toy);
    }
}

static void an_average_is_seen_with_no_call_in_between(sw_comm *comm)
{
    for (sw_strategy strategy = SW_DDP; strategy <= SW_HSDP; strategy++) {
        toy_spec toy = toy_chain(3, 1100), wanted = toy_chain(3, 1100);
        sw_model_config config = toy_config(strategy, sw_comm_size(comm));
        config.compute_dtype = (sw_dtype)(strategy % 3);
        sw_model *model = toy_model(&toy, comm, config), *average;
        assert_ok(sw_model_clone(model, &average));
        for (int turn = 0; turn < 3; turn++) {
            toy_expect_forward(&wanted, average);
            write_bare(&toy, model, turn, (uint64_t)turn);
            assert_ok(sw_model_average(average, model, 0.75));
            for (int param = 0; param < toy.param_count; param++)
                for (int64_t i = 0; i < toy_elems(&toy, param); i++)
                    wanted.weights[param][i] =
                        0.75F * wanted.weights[param][i] + 0.25F * toy.weights[param][i];
        }
        toy_expect_forward(&wanted, average);
        toy_expect_forward(&toy, model);
        sw_model_destroy(average);
        sw_model_destroy(model);
        toy_free(&toy);
        toy_free(&wanted);
    }
}

static void an_average_of_another_layout_is_refused(sw_comm *comm)
{
    toy_spec toy = toy_chain(2, 300), other = toy_chain(2, 301);
    sw_model *model = toy_model(&toy, comm, toy_config(SW_FSDP, 1));
    sw_model *longer = toy_model(&other, comm, toy_config(SW_FSDP, 1));
    sw_model *unsharded = toy_model(&toy, comm, toy_config(SW_DDP, 1));
    assert_fails(sw_model_average(longer, model, 0.5), SW_ERR_MISMATCH,
                 "p0 [301] in unit 1 in one model but p0 [300]");
    assert_fails(sw_model_average(unsharded, model, 0.5), SW_ERR_MISMATCH, "the meshes differ");
    assert_fails(sw_model_average(model, model, 0.5), SW_ERR_ARGUMENT, "the same one");
    sw_model_destroy(unsharded);
    sw_model_destroy(longer);
    sw_model_destroy(model);
    toy_free(&toy);
    toy_free(&other);
}

static void a_rank_cannot_read_and_write_at_once(sw_comm *comm)
{
    toy_spec toy = toy_chain(2, 300);
    sw_model *model = toy_model(&toy, comm, toy_config(SW_FSDP, 1));
    sw_shard shard;
    assert_ok(sw_unit_begin(model, 1, SW_FORWARD));
    assert_fails(sw_shard_edit(model, 1, &shard), SW_ERR_STATE, "before sw_unit_end of u1");
    assert_ok(sw_unit_end(model, 1, SW_FORWARD));
    assert_null(sw_param_weights(model, 0));
    assert_ok(sw_edit_begin(model));
    assert_fails(sw_unit_begin(model, 1, SW_FORWARD), SW_ERR_STATE, "before sw_edit_end");
    assert_ok(sw_edit_end(model));
    assert_fails(sw_edit_end(model), SW_ERR_STATE, "no edit is open");
    toy_expect_forward(&toy, model);
    sw_model_destroy(model);
    toy_free(&toy);
}

static void one_rank_reads_on_after_the_others_have_released_the_model(sw_comm *comm)
{
    toy_spec toy = toy_chain(7, 1500);
    sw_model *model = toy_model(&toy, comm, toy_config(SW_FSDP, 1));
    write_bare(&toy, model, 3, 1);
    if (sw_comm_rank(comm) != 0) sw_model_destroy(model);
    assert_ok(sw_comm_barrier(comm));
    if (sw_comm_rank(comm) == 0) {
        for (int turn = 0; turn < 3; turn++) toy_expect_forward(&toy, model);
        sw_model_destroy(model);
    }
    toy_free(&toy);
}

static bool reads_directly(sw_comm *comm, const sw_model *model)
{
    sw_comm_lock(comm);
    bool is_broken = sw_vote_is_broken(&model->shard_vote);
    sw_comm_unlock(comm);
    return is_broken;
}

static void finish_a_round(const toy_spec *toy, sw_model *model)
{
    toy_microbatch(toy, model, 1);
    assert_ok(sw_gradients_finish(model));
}

static void a_teacher_rejoins_the_regular_schedule_once_it_is_idle(sw_comm *comm)
{
    toy_spec toy = toy_chain(3, 1000);
    sw_model *student = toy_model(&toy, comm, toy_config(SW_FSDP, 1)), *teacher;
    assert_ok(sw_model_clone(student, &teacher));
    bool votes = teacher->shard_vote.kind == SW_VOTE_BREAKABLE, is_first = sw_comm_rank(comm) == 0;
    if (is_first) assert_ok(sw_unit_begin(teacher, 1, SW_FORWARD));
    finish_a_round(&toy, student);
    if (is_first && !teacher->store.is_whole) assert_true(reads_directly(comm, teacher));
    if (is_first) assert_ok(sw_unit_end(teacher, 1, SW_FORWARD));
    finish_a_round(&toy, student);
    assert_int_equal(reads_directly(comm, teacher), !votes);
    assert_ok(sw_comm_barrier(comm));
    toy_expect_forward(&toy, teacher);
    sw_model_destroy(teacher);
    sw_model_destroy(student);
    toy_free(&toy);
}

int main(int argc, char **argv)
{
    const rank_test tests[] = {
        RANK_TEST(reads_see_exactly_the_writes_before_them),
        RANK_TEST(an_average_is_seen_with_no_call_in_between),
        RANK_TEST(an_average_of_another_layout_is_refused),
        RANK_TEST(a_rank_cannot_read_and_write_at_once),
        RANK_TEST(one_rank_reads_on_after_the_others_have_released_the_model),
        RANK_TEST(a_teacher_rejoins_the_regular_schedule_once_it_is_idle),
    };
    const rank_setting settings[] = {{2, SHM_ONLY}, {4, WITH_DELAYS}};
    return ranks_main(argc, argv, RANK_SUITE(tests, settings));
}
