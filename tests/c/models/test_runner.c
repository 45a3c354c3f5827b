/* The runner on a family of each kind, with a model of one rank. */
#include <math.h>
#include <shardwright/gradients.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "models/runner.h"
#include "support/check.h"
#include "support/sweeps.h"

#define VOCAB_SIZE 67
#define FEATURE_COUNT 30
#define MAX_ROWS 800
#define COMMON_SIZES                                                                               \
    "'vocab_size': 67, 'hidden_size': 48, 'num_hidden_layers': 3, "                                \
    "'num_attention_heads': 4, 'intermediate_size': 100, 'max_position_embeddings': 4096, "        \
    "'initializer_range': 0.1"

static const char bert[] = "{'model_type': 'bert', " COMMON_SIZES "}";
static const char gpt2[] = "{'model_type': 'gpt2', " COMMON_SIZES "}";
static const char llama[] = "{'model_type': 'llama', 'num_key_value_heads': 2, " COMMON_SIZES "}";
static const char gemma[] = "{'model_type': 'gemma3_text', 'head_dim': 10, 'sliding_window': 37, "
                            "'sliding_window_pattern': 2, " COMMON_SIZES "}";
static const char mlp[] =
    "{'model_type': 'mlp', 'input_size': 30, 'hidden_size': 21, 'num_labels': 67}";
static const char *const families[] = {bert, gpt2, llama, gemma, mlp};

static sw_comm *comm;

typedef struct fixture {
    sw_arch *arch;
    sw_model *model;
    sw_runner *runner;
} fixture;

static sw_status create_arch(const char *text, double dropout, sw_arch **out)
{
    char json[512];
    size_t size = strlen(text);
    for (size_t i = 0; i < size; i++) json[i] = text[i] == '\'' ? '"' : text[i];
    json_t *config = json_loadb(json, size, 0, NULL);
    sw_status status = sw_arch_create(
        config, (sw_arch_options){.dropout = dropout, .head = SW_HEAD_FROM_CONFIG}, out);
    json_decref(config);
    return status;
}

static sw_status initialise(void *arch, int param, const sw_shard *shard)
{
    sw_arch_init_shard(arch, 1, param, shard);
    return SW_OK;
}

static fixture open_fixture(const char *text, sw_dtype dtype, int thread_count)
{
    fixture made = {0};
    assert_ok(create_arch(text, 0.2, &made.arch));
    sw_model_config config = SW_MODEL_CONFIG_INIT;
    config.compute_dtype = dtype;
    config.init = initialise;
    config.init_user = made.arch;
    assert_ok(sw_model_create(comm, sw_arch_layout(made.arch), &config, &made.model));
    assert_ok(sw_runner_create(made.arch, made.model, thread_count, &made.runner));
    return made;
}

static void close_fixture(fixture *used)
{
    sw_runner_destroy(used->runner);
    sw_model_destroy(used->model);
    sw_arch_destroy(used->arch);
}

static int32_t tokens[MAX_ROWS], labels[MAX_ROWS];
static float features[MAX_ROWS * FEATURE_COUNT];
static const int64_t sample_ids[] = {40, 7, 19, 3};
static const int32_t short_offsets[] = {0, 9, 10, 10, 31};
/* More labels than the head takes at once, and a sample of several tiles. */
static const int32_t long_offsets[] = {0, 300, 301, 600, 800};

static sw_batch batch_of(const int32_t *offsets)
{
    return (sw_batch){4,
                      offsets,
                      tokens,
                      .features = features,
                      .labels = labels,
                      .sample_ids = sample_ids,
                      .seed = 3,
                      .step = 9};
}

static sw_status train(const fixture *used, const sw_batch *batch, double *loss)
{
    sw_batch_result result;
    SW_TRY(sw_microbatch_begin(used->model));
    SW_TRY(sw_runner_train(used->runner, batch, 1, &result));
    *loss = result.loss_sum;
    return sw_microbatch_end(used->model, result.loss_sum, result.label_count);
}

/* Of the bits of the loss and all gradients. */
static uint64_t digest_of_training(const fixture *used, const sw_batch *batch)
{
    double loss = 0;
    uint64_t digest = 0;
    assert_ok(train(used, batch, &loss));
    assert_true(isfinite(loss) && loss > 0);
    assert_ok(sw_gradients_finish(used->model));
    memcpy(&digest, &loss, sizeof digest);
    for (int param = 0; param < sw_layout_param_count(sw_arch_layout(used->arch)); param++) {
        sw_shard shard;
        bool present = false;
        assert_ok(sw_gradient_shard(used->model, param, &shard, &present));
        assert_true(present);
        for (size_t i = 0; i < (size_t)shard.elem_count * sizeof(float); i++)
            digest = (digest ^ ((unsigned char *)shard.data)[i]) * 0x100000001b3;
    }
    assert_ok(sw_gradients_clear(used->model));
    return digest;
}

static void test_threads_recomputing_and_earlier_batches_change_no_bit(void **state)
{
    (void)state;
    sw_batch batch = batch_of(long_offsets), earlier = batch_of(short_offsets);
    for (size_t family = 0; family < SW_COUNT_OF(families); family++)
        for (sw_dtype dtype = SW_F32; dtype <= SW_F16; dtype++) {
            if (sweeps_are_sampled() && dtype != SW_F32 + family % 3) continue;
            fixture one = open_fixture(families[family], dtype, 1);
            fixture two = open_fixture(families[family], dtype, 2);
            fixture eight = open_fixture(families[family], dtype, 8);
            uint64_t expected = digest_of_training(&one, &batch);
            sw_runner_set_recompute(two.runner, true);
            assert_int_equal(digest_of_training(&two, &batch), expected);
            digest_of_training(&eight, &earlier);
            assert_int_equal(digest_of_training(&eight, &batch), expected);
            close_fixture(&one);
            close_fixture(&two);
            close_fixture(&eight);
        }
}

static void test_a_steady_step_allocates_nothing(void **state)
{
    (void)state;
    sw_batch batch = batch_of(long_offsets), shorter = batch_of(short_offsets);
    for (size_t family = 0; family < 2 * SW_COUNT_OF(families); family++) {
        fixture used = open_fixture(families[family / 2], SW_BF16, 2);
        sw_runner_set_recompute(used.runner, family % 2);
        sw_batch_result result;
        digest_of_training(&used, &batch);
        digest_of_training(&used, &batch);
        int64_t request_count = sw_memory_request_count();
        digest_of_training(&used, &shorter);
        assert_ok(sw_runner_evaluate(used.runner, &batch, &result));
        digest_of_training(&used, &batch);
        assert_int_equal(sw_memory_request_count(), request_count);
        close_fixture(&used);
    }
}

static double loss_of(const fixture *used, sw_batch batch)
{
    double loss = 0;
    assert_ok(train(used, &batch, &loss));
    return loss;
}

static void test_dropout_follows_the_sample_and_not_its_place(void **state)
{
    (void)state;
    for (size_t family = 0; families[family] != mlp; family++) {
        fixture used = open_fixture(families[family], SW_F32, 1);
        sw_batch batch = batch_of(short_offsets);
        double together = loss_of(&used, batch), apart = 0;
        for (int i = 0; i < batch.sample_count; i++) {
            int32_t first = short_offsets[i], offsets[] = {0, short_offsets[i + 1] - first};
            apart += loss_of(&used, (sw_batch){1, offsets, tokens + first, .labels = labels + first,
                                               .sample_ids = sample_ids + i, .seed = batch.seed,
                                               .step = batch.step});
        }
        assert_true(fabs(apart - together) < 1e-4);
        batch.step++;
        assert_true(fabs(loss_of(&used, batch) - together) > 1e-2);
        close_fixture(&used);
    }
}

static void test_the_cache_gives_the_logits_of_the_whole_text(void **state)
{
    (void)state;
    static const int32_t pieces[] = {5, 1, 1, 130, 1, 140, 1};
    for (size_t family = 1; families[family] != mlp; family++) {
        fixture used = open_fixture(families[family], SW_F32, 2);
        float cached[VOCAB_SIZE], whole[VOCAB_SIZE];
        assert_fails(sw_runner_extend_text(used.runner, tokens, 1, cached), SW_ERR_STATE,
                     "no text");
        assert_ok(sw_runner_begin_text(used.runner, 279));
        int32_t offsets[] = {0, 0};
        for (size_t i = 0; i < SW_COUNT_OF(pieces); i++) {
            assert_ok(sw_runner_extend_text(used.runner, tokens + offsets[1], pieces[i], cached));
            int32_t last = (offsets[1] += pieces[i]) - 1;
            sw_batch batch = {.sample_count = 1, .offsets = offsets, .token_ids = tokens};
            assert_ok(sw_runner_predict(used.runner, &batch, &last, 1, whole));
            for (int id = 0; id < VOCAB_SIZE; id++)
                assert_true(fabsf(cached[id] - whole[id]) < 1e-5);
        }
        assert_fails(sw_runner_extend_text(used.runner, tokens, 1, cached), SW_ERR_ARGUMENT,
                     "room for 0");
        assert_fails(sw_runner_begin_text(used.runner, 4097), SW_ERR_ARGUMENT, "4096 positions");
        close_fixture(&used);
    }
}

static int64_t activation_bytes(const sw_arch *arch, int64_t length, bool recompute)
{
    int64_t size_bytes = 0;
    sw_batch_shape shape = {1, length, length, SW_DEVICE_CPU};
    assert_ok(sw_arch_activation_bytes(arch, &shape, SW_BF16, recompute, 0, &size_bytes));
    return size_bytes;
}

static void test_activations_grow_linearly_and_shrink_with_recomputing(void **state)
{
    (void)state;
    for (size_t family = 0; families[family] != mlp; family++) {
        sw_arch *arch = NULL;
        assert_ok(create_arch(families[family], 0.1, &arch));
        int64_t long_bytes = activation_bytes(arch, 2560, false);
        assert_true(long_bytes <= 10 * activation_bytes(arch, 256, false));
        assert_true(activation_bytes(arch, 2560, true) < long_bytes * 2 / 3);
        sw_arch_destroy(arch);
    }
}

static void test_batches_out_of_range_are_refused(void **state)
{
    (void)state;
    fixture used = open_fixture(bert, SW_F32, 1);
    sw_batch_result result;
    int32_t ids[] = {1, VOCAB_SIZE}, marks[] = {SW_NO_LABEL, -1}, offsets[] = {0, 2};
    sw_batch batch = {.sample_count = 1, .offsets = offsets, .token_ids = ids, .labels = marks};
    assert_fails(sw_runner_evaluate(used.runner, &batch, &result), SW_ERR_ARGUMENT, "token id 67");
    ids[1] = 0;
    assert_fails(sw_runner_evaluate(used.runner, &batch, &result), SW_ERR_ARGUMENT, "label -1");
    marks[1] = SW_NO_LABEL;
    assert_ok(sw_runner_evaluate(used.runner, &batch, &result));
    assert_int_equal(result.label_count, 0);
    offsets[1] = 4097;
    assert_fails(sw_runner_evaluate(used.runner, &batch, &result), SW_ERR_ARGUMENT, "4097 tokens");
    assert_fails(sw_runner_begin_text(used.runner, 1), SW_ERR_ARGUMENT, "bert");
    close_fixture(&used);
}

static sw_status do_everything(sw_model *model)
{
    fixture used = {.model = model};
    sw_batch batch = batch_of(short_offsets);
    sw_batch_result result;
    float logits[VOCAB_SIZE];
    int64_t size_bytes = 0;
    sw_status status = create_arch(llama, 0.1, &used.arch);
    if (status == SW_OK)
        status = sw_arch_activation_bytes(used.arch, &(sw_batch_shape){1, 8, 8, SW_DEVICE_CPU},
                                          SW_F32, true, 1, &size_bytes);
    if (status == SW_OK) status = sw_runner_create(used.arch, model, 2, &used.runner);
    if (status == SW_OK) status = sw_runner_evaluate(used.runner, &batch, &result);
    if (status == SW_OK) status = sw_runner_begin_text(used.runner, 8);
    if (status == SW_OK) status = sw_runner_extend_text(used.runner, tokens, 8, logits);
    sw_runner_destroy(used.runner);
    sw_arch_destroy(used.arch);
    return status;
}

static void test_each_failed_allocation_is_reported_and_leaks_nothing(void **state)
{
    (void)state;
    fixture used = open_fixture(llama, SW_F32, 1);
    assert_ok(do_everything(used.model));
    int64_t live_count = sw_memory_live_count();
    for (int64_t nth = 1;; nth++) {
        int64_t failing = sw_memory_request_count() + nth;
        sw_memory_fail_nth(nth);
        sw_status status = do_everything(used.model);
        sw_memory_fail_nth(0);
        bool fired = sw_memory_request_count() >= failing;
        assert_int_equal(status, fired ? SW_ERR_MEMORY : SW_OK);
        assert_int_equal(sw_memory_live_count(), live_count);
        if (!fired) break;
    }
    close_fixture(&used);
}

static int set_up(void **state)
{
    (void)state;
    for (int i = 0; i < MAX_ROWS; i++) {
        tokens[i] = (i * i + 3 * i) % VOCAB_SIZE;
        labels[i] = i % 3 == 1 ? SW_NO_LABEL : i * 5 % VOCAB_SIZE;
    }
    for (size_t i = 0; i < SW_COUNT_OF(features); i++) features[i] = sinf((float)i);
    return sw_comm_create(NULL, &comm);
}

static int tear_down(void **state)
{
    (void)state;
    return sw_comm_destroy(comm);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_threads_recomputing_and_earlier_batches_change_no_bit),
        cmocka_unit_test(test_a_steady_step_allocates_nothing),
        cmocka_unit_test(test_dropout_follows_the_sample_and_not_its_place),
        cmocka_unit_test(test_the_cache_gives_the_logits_of_the_whole_text),
        cmocka_unit_test(test_activations_grow_linearly_and_shrink_with_recomputing),
        cmocka_unit_test(test_batches_out_of_range_are_refused),
        cmocka_unit_test(test_each_failed_allocation_is_reported_and_leaks_nothing)};
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
