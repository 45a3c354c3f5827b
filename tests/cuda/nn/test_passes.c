/* Whole passes of the runner on the doubles. */
#include <math.h>
#include <shardwright/gradients.h>

#include "doubles/runtime.h"
#include "models/runner.h"
#include "nn/ops.h"
#include "support/check.h"

#define CLASS_COUNT 19
#define FEATURE_COUNT 6
#define MAX_ROWS (SW_GPU_HEAD_ROWS + 100)

static int32_t ids[MAX_ROWS];
static float features[MAX_ROWS * FEATURE_COUNT];

typedef struct fixture {
    sw_comm *comm;
    sw_arch *arch;
    sw_model *model;
    sw_runner *runner;
} fixture;

static sw_status initialise(void *arch, int param, const sw_shard *shard)
{
    sw_arch_init_shard(arch, 1, param, shard);
    return SW_OK;
}

/* Takes `config`. */
static fixture open_fixture(sw_device_kind device, sw_dtype dtype, json_t *config)
{
    fixture made = {0};
    sw_comm_config comm = SW_COMM_CONFIG_INIT;
    comm.device = device;
    assert_ok(sw_comm_create(&comm, &made.comm));
    assert_ok(sw_arch_create(config, (sw_arch_options){.dropout = 0.1, .head = SW_HEAD_FROM_CONFIG},
                             &made.arch));
    json_decref(config);
    sw_model_config model = SW_MODEL_CONFIG_INIT;
    model.compute_dtype = dtype;
    model.init = initialise;
    model.init_user = made.arch;
    assert_ok(sw_model_create(made.comm, sw_arch_layout(made.arch), &model, &made.model));
    assert_ok(sw_runner_create(made.arch, made.model, 1, &made.runner));
    return made;
}

static void close_fixture(fixture *used)
{
    sw_runner_destroy(used->runner);
    sw_model_destroy(used->model);
    sw_arch_destroy(used->arch);
    assert_ok(sw_comm_destroy(used->comm));
}

static double train(const fixture *used, const sw_batch *batch)
{
    sw_batch_result result;
    assert_ok(sw_microbatch_begin(used->model));
    assert_ok(sw_runner_train(used->runner, batch, 1, &result));
    assert_ok(sw_microbatch_end(used->model, result.loss_sum, result.label_count));
    return result.loss_sum;
}

static void test_a_steady_pass_neither_allocates_nor_synchronises(void **unused)
{
    (void)unused;
    const char *const families[] = {"bert", "gpt2", "llama"};
    const sw_batch batch = {2, (const int32_t[]){0, 9, 14}, ids, .labels = ids};
    for (int i = 0; i < 3; i++) {
        json_t *config =
            json_pack("{sssisisisisisi}", "model_type", families[i], "vocab_size", CLASS_COUNT,
                      "hidden_size", 16, "num_hidden_layers", 2, "num_attention_heads", 2,
                      "intermediate_size", 24, "max_position_embeddings", 16);
        fixture used = open_fixture(SW_DEVICE_CUDA, SW_BF16, config);
        train(&used, &batch);
        double loss = train(&used, &batch);
        sw_double_counts before = sw_double_count();
        assert_true(train(&used, &batch) == loss);
        assert_int_equal(sw_double_count().allocation_count, before.allocation_count);
        assert_int_equal(sw_double_count().wait_count, before.wait_count);
        close_fixture(&used);
        assert_int_equal(sw_double_count().device_bytes, 0);
    }
}

/* Gives the loss, and the gradient of the first layer's weights. */
static double train_mlp(sw_device_kind device, float gradient[FEATURE_COUNT * 8])
{
    json_t *config = json_pack("{sssisisi}", "model_type", "mlp", "input_size", FEATURE_COUNT,
                               "hidden_size", 8, "num_labels", CLASS_COUNT);
    fixture used = open_fixture(device, SW_F32, config);
    double loss = train(&used, &(sw_batch){MAX_ROWS, .features = features, .labels = ids});
    sw_shard shard;
    bool present = false;
    assert_ok(sw_gradients_finish(used.model));
    assert_ok(sw_gradient_shard(used.model, 0, &shard, &present));
    assert_int_equal(shard.elem_count, FEATURE_COUNT * 8);
    assert_ok(sw_comm_download(used.comm, gradient, shard.data, sizeof(float) * FEATURE_COUNT * 8));
    close_fixture(&used);
    return loss;
}

static void test_more_labels_than_the_output_layer_takes_at_once(void **unused)
{
    (void)unused;
    float ours[FEATURE_COUNT * 8], theirs[FEATURE_COUNT * 8], largest = 0;
    double loss = train_mlp(SW_DEVICE_CUDA, ours);
    assert_true(fabs(loss / train_mlp(SW_DEVICE_CPU, theirs) - 1) < 1e-6);
    for (int i = 0; i < FEATURE_COUNT * 8; i++) largest = fmaxf(largest, fabsf(theirs[i]));
    for (int i = 0; i < FEATURE_COUNT * 8; i++)
        assert_true(fabsf(ours[i] - theirs[i]) < 1e-5F * largest);
}

int main(void)
{
    for (int i = 0; i < MAX_ROWS; i++) ids[i] = i * i % CLASS_COUNT;
    for (int i = 0; i < MAX_ROWS * FEATURE_COUNT; i++) features[i] = sinf((float)i);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_steady_pass_neither_allocates_nor_synchronises),
        cmocka_unit_test(test_more_labels_than_the_output_layer_takes_at_once)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
