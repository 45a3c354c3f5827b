#include "models/short_run.h"

#include <inttypes.h>
#include <shardwright/gradients.h>
#include <shardwright/optim.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/numbers.h"
#include "models/runner.h"

typedef struct precision {
    const char *name;
    sw_dtype dtype, state_dtype;
    bool is_int8;
    uint64_t digest;
} precision;

/* A change that rounds differently on purpose changes the digests: copy the new ones from the
 * failure's message, and see that all levels and `make test-arm` agree. If one machine alone fails,
 * the fault is in the code. */
static const precision recorded[] = {
    [SHORT_RUN_F32] = {"fp32", SW_F32, SW_F32, false, 0x3bc7872428eb55ab},
    [SHORT_RUN_F16] = {"fp16", SW_F16, SW_F32, false, 0xf2eeb579712f4f26},
    [SHORT_RUN_BF16] = {"bf16", SW_BF16, SW_F32, false, 0xf1d290156534cc35},
    [SHORT_RUN_INT8] = {"int8", SW_BF16, SW_BF16, true, 0x949a74b996c3525f}};

/* No size is a multiple of a vector. The vocabulary is more than a product's block is deep, and a
 * sample is more than a tile of keys. */
#define VOCAB_SIZE 301
#define FEATURE_COUNT 30
#define ROW_COUNT 163
#define STEP_COUNT 3

static const char sizes[] =
    "'vocab_size': 301, 'hidden_size': 36, 'num_attention_heads': 2, "
    "'intermediate_size': 53, 'max_position_embeddings': 200, 'pad_token_id': 0";

typedef struct trial {
    const char *config;
    sw_algorithm algorithm;
    int head;
} trial;

static const trial trials[] = {
    {"'bert', 'num_hidden_layers': 1", SW_LAMB, SW_HEAD_MASKED_TOKEN},
    {"'roberta', 'num_hidden_layers': 1", SW_ADAMW, SW_HEAD_SEQUENCE},
    {"'distilbert', 'n_layers': 1, 'dim': 36, 'n_heads': 2, 'hidden_dim': 53", SW_SGD,
     SW_HEAD_TOKEN},
    {"'modernbert', 'num_hidden_layers': 2, 'local_attention': 20, 'classifier_pooling': 'mean'",
     SW_ADAMW, SW_HEAD_SEQUENCE},
    {"'gpt2', 'num_hidden_layers': 1", SW_ADAMW, SW_HEAD_NEXT_TOKEN},
    {"'llama', 'num_hidden_layers': 1, 'num_key_value_heads': 1", SW_ADAMW, SW_HEAD_NEXT_TOKEN},
    {"'mistral', 'num_hidden_layers': 1, 'num_key_value_heads': 1, 'sliding_window': 37", SW_LAMB,
     SW_HEAD_SEQUENCE},
    {"'qwen2', 'num_hidden_layers': 1, 'num_key_value_heads': 2", SW_SGD, SW_HEAD_SEQUENCE},
    {"'qwen3', 'num_hidden_layers': 1, 'num_key_value_heads': 1, 'head_dim': 64", SW_ADAMW,
     SW_HEAD_SEQUENCE},
    {"'gemma3_text', 'num_hidden_layers': 2, 'num_key_value_heads': 1, 'head_dim': 10, "
     "'sliding_window': 37, 'sliding_window_pattern': 2",
     SW_ADAMW, SW_HEAD_NEXT_TOKEN},
    {"'phi3', 'num_hidden_layers': 1, 'original_max_position_embeddings': 150, 'rope_scaling': "
     "{'type': 'longrope', 'short_factor': [1, 1, 1, 2, 2, 2, 3, 3, 3]}",
     SW_ADAMW, SW_HEAD_NEXT_TOKEN},
    {"'mlp', 'input_size': 30, 'num_labels': 7", SW_ADAMW, SW_HEAD_FROM_CONFIG}};

typedef struct run {
    sw_arch *arch;
    sw_model *model;
    sw_runner *runner;
    sw_optimizer *optimizer;
} run;

static void absorb(uint64_t *digest, const void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        *digest = (*digest ^ ((const unsigned char *)bytes)[i]) * 0x100000001b3;
}

static sw_status create_arch(const trial *which, sw_arch **out)
{
    char text[512];
    snprintf(text, sizeof text, "{%s, 'model_type': %s}", sizes, which->config);
    for (char *quote; (quote = strchr(text, '\''));) *quote = '"';
    json_t *config = json_loads(text, 0, NULL);
    sw_status status =
        sw_arch_create(config, (sw_arch_options){.dropout = 0.1, .head = which->head}, out);
    json_decref(config);
    return status;
}

static sw_status initialise(void *arch, int param, const sw_shard *shard)
{
    sw_arch_init_shard(arch, 1, param, shard);
    return SW_OK;
}

static sw_status create_optimizer(run *self, sw_algorithm algorithm, sw_dtype state_dtype)
{
    sw_optimizer_config config = SW_OPTIMIZER_CONFIG_INIT;
    config.state_dtype = state_dtype;
    config.max_grad_norm = 1;
    config.schedule = SW_SCHEDULE_COSINE;
    config.total_steps = STEP_COUNT + 2;
    sw_group_config groups[] = {
        [SW_SGD] = SW_SGD_INIT, [SW_ADAMW] = SW_ADAMW_INIT, [SW_LAMB] = SW_LAMB_INIT};
    groups[algorithm].lr = 0.02;
    SW_TRY(sw_optimizer_create(self->model, &config, &self->optimizer));
    return sw_optimizer_add_group(self->optimizer, &groups[algorithm], NULL, 0);
}

static sw_status train_on(const run *self, sw_batch batch)
{
    sw_batch_result result;
    SW_TRY(sw_microbatch_begin(self->model));
    SW_TRY(sw_runner_train(self->runner, &batch, 1, &result));
    return sw_microbatch_end(self->model, result.loss_sum, result.label_count);
}

/* The second micro-batch is a single token, whose products have a loop of their own. */
static sw_status take_step(const run *self, int step, uint64_t *digest)
{
    static const int32_t offsets[] = {0, 1, 141, ROW_COUNT};
    static const int64_t sample_ids[] = {40, 7, 19};
    int32_t tokens[ROW_COUNT], labels[ROW_COUNT];
    float features[SW_COUNT_OF(sample_ids) * FEATURE_COUNT];
    for (int i = 0; i < ROW_COUNT; i++) {
        tokens[i] = 1 + (i * i + 3 * i + step) % (VOCAB_SIZE - 1);
        labels[i] = (int32_t)((i * 5 + step) % sw_arch_get_facts(self->arch)->class_count);
    }
    for (size_t i = 0; i < SW_COUNT_OF(features); i++) features[i] = (float)(tokens[i] - 150) / 77;
    sw_batch batch = {SW_COUNT_OF(sample_ids),
                      offsets,
                      tokens,
                      .features = features,
                      .labels = labels,
                      .sample_ids = sample_ids,
                      .seed = 3,
                      .step = (uint64_t)step};
    SW_TRY(train_on(self, batch));
    batch.sample_count = 1;
    SW_TRY(train_on(self, batch));
    sw_step_result result = SW_STEP_RESULT_INIT;
    SW_TRY(sw_optimizer_step(self->optimizer, &result));
    if (!result.applied) return SW_FAIL(SW_ERR_NUMERIC, "step %d was not applied", step);
    const double logged[] = {result.loss, result.grad_norm, result.lr};
    absorb(digest, logged, sizeof logged);
    return SW_OK;
}

static sw_status train(run *self, sw_comm *comm, const trial *which, const precision *in,
                       int thread_count, uint64_t *digest)
{
    SW_TRY(create_arch(which, &self->arch));
    const sw_layout *layout = sw_arch_layout(self->arch);
    sw_model_config config = SW_MODEL_CONFIG_INIT;
    config.compute_dtype = in->dtype;
    config.init = initialise;
    config.init_user = self->arch;
    SW_TRY(sw_model_create(comm, layout, &config, &self->model));
    SW_TRY(sw_runner_create(self->arch, self->model, thread_count, &self->runner));
    sw_runner_set_int8(self->runner, in->is_int8);
    SW_TRY(create_optimizer(self, which->algorithm, in->state_dtype));
    for (int step = 0; step < STEP_COUNT; step++) SW_TRY(take_step(self, step, digest));
    for (int param = 0; param < sw_layout_param_count(layout); param++) {
        sw_shard shard;
        SW_TRY(sw_shard_view(self->model, param, &shard));
        absorb(digest, shard.data, (size_t)shard.elem_count * sizeof(float));
    }
    return SW_OK;
}

sw_status short_run_check(short_run_kind kind, int thread_count)
{
    const precision *in = &recorded[kind];
    sw_comm *comm;
    uint64_t digest = 0;
    SW_TRY(sw_comm_create(NULL, &comm));
    sw_status status = SW_OK;
    for (size_t i = 0; status == SW_OK && i < SW_COUNT_OF(trials); i++) {
        run self = {0};
        status = train(&self, comm, &trials[i], in, thread_count, &digest);
        if (status != SW_OK) status = SW_FAIL_WITHIN(status, "%s", trials[i].config);
        sw_optimizer_destroy(self.optimizer);
        sw_runner_destroy(self.runner);
        sw_model_destroy(self.model);
        sw_arch_destroy(self.arch);
    }
    sw_comm_destroy(comm);
    if (status != SW_OK || digest == in->digest) return status;
    return SW_FAIL(SW_ERR_MISMATCH,
                   "the digest in %s is 0x%016" PRIx64 ", not 0x%016" PRIx64
                   ". If rounding was meant to change, put it into `recorded` in "
                   "tests/c/models/short_run.c",
                   in->name, digest, in->digest);
}
