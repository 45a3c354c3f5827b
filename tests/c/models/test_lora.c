/* Where adapters go, how they start, and what they cost. */
#include <math.h>
#include <shardwright/gradients.h>

#include "base/numbers.h"
#include "models/lora.h"
#include "models/runner.h"
#include "support/check.h"

#define WIDTH 256
#define RANK 4
#define TARGETS(...)                                                                               \
    ((sw_lora){RANK, 6, .targets = (const char *[]){__VA_ARGS__},                                  \
               .target_count = SW_COUNT_OF(((const char *[]){__VA_ARGS__}))})

static const sw_lora usual = {RANK, .alpha = 6};

static sw_status create(const char *type, int head, const sw_lora *lora, sw_arch **out)
{
    json_t *config =
        json_pack("{ss si si si si si}", "model_type", type, "vocab_size", 9, "hidden_size", WIDTH,
                  "num_hidden_layers", 4, "num_attention_heads", 4, "intermediate_size", 32);
    sw_status status = sw_arch_create(config, (sw_arch_options){.head = head, .lora = lora}, out);
    json_decref(config);
    return status;
}

static sw_arch *make(const char *type, int head, const sw_lora *lora)
{
    sw_arch *arch = NULL;
    assert_ok(create(type, head, lora, &arch));
    return arch;
}

static int find(const sw_arch *arch, const char *name)
{
    int param = sw_layout_find(sw_arch_layout(arch), name);
    if (param < 0) fail_msg("there is no %s", name);
    return param;
}

static void expect_trained(const char *type, int head, sw_lora lora, int layers, int others)
{
    sw_arch *arch = make(type, head, &lora);
    int counts[2] = {0};
    for (int param = 0; param < sw_layout_param_count(sw_arch_layout(arch)); param++)
        counts[sw_arch_is_adapter(arch, param)] +=
            !sw_layout_param(sw_arch_layout(arch), param)->frozen;
    assert_int_equal(counts[true], 2 * layers);
    assert_int_equal(counts[false], others);
    sw_arch_destroy(arch);
}

static void test_targets_choose_layers_and_only_a_classifier_trains_beside_them(void **state)
{
    (void)state;
    expect_trained("llama", SW_HEAD_NEXT_TOKEN, usual, 28, 0);
    expect_trained("llama", SW_HEAD_SEQUENCE, TARGETS("all-linear"), 28, 1);
    expect_trained("llama", SW_HEAD_NEXT_TOKEN, TARGETS("q_proj", "self_attn.q_proj"), 4, 0);
    expect_trained("llama", SW_HEAD_NEXT_TOKEN, TARGETS("model.layers.2.mlp.up_proj"), 1, 0);
    expect_trained("gpt2", SW_HEAD_NEXT_TOKEN, TARGETS("c_proj"), 8, 0);
    expect_trained("bert", SW_HEAD_MASKED_TOKEN, usual, 24, 0);
    expect_trained("bert", SW_HEAD_MASKED_TOKEN, TARGETS("all-linear"), 25, 0);
    expect_trained("bert", SW_HEAD_SEQUENCE, TARGETS("dense"), 13, 2);
}

static void expect_refusal(const char *type, int head, sw_lora lora, const char *text)
{
    sw_arch *arch = NULL;
    assert_fails(create(type, head, &lora, &arch), SW_ERR_INPUT, text);
}

static void test_other_targets_are_refused_by_name(void **state)
{
    (void)state;
    int head = SW_HEAD_NEXT_TOKEN;
    expect_refusal("llama", head, TARGETS("q_proj", "proj"), "\"proj\" is no linear layer");
    expect_refusal("llama", head, TARGETS(""), "\"\" is no linear layer");
    expect_refusal("llama", head, TARGETS("q_proj", "lora_A"), "\"lora_A\" is no linear layer");
    expect_refusal("gpt2", head, TARGETS("mlp"),
                   "among attn.c_attn, attn.c_proj, mlp.c_fc, mlp.c_proj, their");
    expect_refusal("llama", head, TARGETS("embed_tokens"), "names model.embed_tokens");
    expect_refusal("llama", head, TARGETS("lm_head"), "names lm_head");
    expect_refusal("gpt2", head, TARGETS("lm_head"), "names lm_head");
    expect_refusal("bert", SW_HEAD_TOKEN, TARGETS("classifier"), "names classifier");
    expect_refusal("llama", head, (sw_lora){RANK, .alpha = 1e-60}, "alpha");
}

static void initial_values(const sw_arch *arch, const char *name, int64_t offset, float *values)
{
    sw_arch_init_shard(arch, 5, find(arch, name), &(sw_shard){values, offset, WIDTH});
}

static void test_adapters_start_as_peft_s_and_leave_the_base_as_it_was(void **state)
{
    (void)state;
    sw_arch *plain = make("llama", SW_HEAD_SEQUENCE, NULL);
    sw_arch *adapted = make("llama", SW_HEAD_SEQUENCE, &usual);
    float values[WIDTH], others[WIDTH], squares = 0;
    initial_values(plain, "score.weight", 0, values);
    initial_values(adapted, "score.weight", 0, others);
    assert_memory_equal(values, others, sizeof values);

    initial_values(adapted, "model.layers.1.self_attn.v_proj.lora_B.weight", 0, values);
    assert_memory_equal(values, (float[WIDTH]){0}, sizeof values);
    initial_values(adapted, "model.layers.1.self_attn.v_proj.lora_A.weight", 0, values);
    for (int i = 0; i < WIDTH; i++) {
        assert_true(fabsf(values[i]) <= 1 / sqrtf(WIDTH));
        squares += values[i] * values[i];
    }
    assert_float_equal(squares, 1.0 / 3, 0.06);
    initial_values(adapted, "model.layers.1.self_attn.v_proj.lora_A.weight", 3, others);
    assert_memory_equal(values + 3, others, sizeof values - 3 * sizeof *values);
    initial_values(adapted, "model.layers.1.self_attn.k_proj.lora_A.weight", 0, others);
    assert_memory_not_equal(values, others, sizeof values);
    sw_arch_destroy(adapted);
    sw_arch_destroy(plain);
}

static int64_t activation_bytes(sw_lora lora)
{
    sw_arch *arch = make("llama", SW_HEAD_NEXT_TOKEN, &lora);
    int64_t size_bytes = 0;
    assert_ok(sw_arch_activation_bytes(arch, &(sw_batch_shape){64, 512, 512, SW_DEVICE_CPU}, SW_F32,
                                       false, 1, &size_bytes));
    sw_arch_destroy(arch);
    return size_bytes;
}

static void test_nothing_is_kept_below_the_lowest_adapter(void **state)
{
    (void)state;
    assert_true(activation_bytes(TARGETS("3.mlp.up_proj")) <
                activation_bytes(TARGETS("0.mlp.up_proj")) / 2);
}

static sw_status initialise_with_ones_in_b(void *arch, int param, const sw_shard *shard)
{
    sw_arch_init_shard(arch, 1, param, shard);
    const sw_adapted_layer *layer = sw_arch_adapted_layer(arch, param);
    for (int64_t i = 0; layer && layer->b == param && i < shard->elem_count; i++)
        shard->data[i] = 1;
    return SW_OK;
}

/* With one token, the gradient of an A is zero just where its input was dropped. */
static void test_layers_with_one_input_drop_different_elements(void **state)
{
    (void)state;
    sw_arch *arch = make("llama", SW_HEAD_NEXT_TOKEN, &(sw_lora){RANK, 6, .dropout = 0.25});
    sw_model_config config = SW_MODEL_CONFIG_INIT;
    config.init = initialise_with_ones_in_b;
    config.init_user = arch;
    sw_comm *comm = NULL;
    sw_model *model = NULL;
    sw_runner *runner = NULL;
    assert_ok(sw_comm_create(NULL, &comm));
    assert_ok(sw_model_create(comm, sw_arch_layout(arch), &config, &model));
    assert_ok(sw_runner_create(arch, model, 1, &runner));
    sw_batch batch = {1, (int32_t[]){0, 1}, (int32_t[]){3}, .labels = (int32_t[]){4},
                      .sample_ids = (int64_t[]){0}};
    sw_batch_result result;
    assert_ok(sw_microbatch_begin(model));
    assert_ok(sw_runner_train(runner, &batch, 1, &result));
    assert_ok(sw_microbatch_end(model, result.loss_sum, result.label_count));
    assert_ok(sw_gradients_finish(model));

    sw_shard gate, up;
    bool present = false;
    int gate_param = find(arch, "model.layers.2.mlp.gate_proj.lora_A.weight");
    int up_param = find(arch, "model.layers.2.mlp.up_proj.lora_A.weight");
    assert_ok(sw_gradient_shard(model, gate_param, &gate, &present));
    assert_ok(sw_gradient_shard(model, up_param, &up, &present));
    int in_gate = 0, in_both = 0;
    for (int i = 0; i < WIDTH; i++) {
        in_gate += gate.data[i] == 0;
        in_both += gate.data[i] == 0 && up.data[i] == 0;
    }
    assert_in_range(in_gate, WIDTH / 4 - 21, WIDTH / 4 + 21); /* three deviations */
    assert_in_range(in_both, WIDTH / 16 - 12, WIDTH / 16 + 12);
    sw_runner_destroy(runner);
    sw_model_destroy(model);
    assert_ok(sw_comm_destroy(comm));
    sw_arch_destroy(arch);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_targets_choose_layers_and_only_a_classifier_trains_beside_them),
        cmocka_unit_test(test_other_targets_are_refused_by_name),
        cmocka_unit_test(test_adapters_start_as_peft_s_and_leave_the_base_as_it_was),
        cmocka_unit_test(test_nothing_is_kept_below_the_lowest_adapter),
        cmocka_unit_test(test_layers_with_one_input_drop_different_elements)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
