/* The input is an adapter_config.json. What is taken of it must survive being written again. */
#include "../harness.h"

#include "train/source/peft_config.h"

#define MAX_TARGETS 16

void fuzz_seeds(void)
{
    static const char *const seeds[] = {
        "{\"peft_type\": \"LORA\", \"task_type\": \"CAUSAL_LM\", \"r\": 4, \"lora_alpha\": 8,"
        " \"lora_dropout\": 0.1, \"target_modules\": [\"q_proj\", \"1.mlp.up_proj\"],"
        " \"base_model_name_or_path\": \"a/b\", \"revision\": \"c\", \"use_rslora\": true}",
        "{\"peft_type\": \"LORA\", \"auto_mapping\": {\"base_model_class\": \"LlamaModel\"},"
        " \"target_modules\": \".*\", \"modules_to_save\": [\"norm\"], \"bias\": \"none\","
        " \"init_lora_weights\": \"gaussian\", \"layers_to_transform\": [0], \"use_dora\": false}"};
    for (size_t i = 0; i < 2; i++) fuzz_add_seed(-1, seeds[i], strlen(seeds[i]));
}

static void write_again(const sw_arch *arch, const sw_peft_config *config)
{
    json_t *made;
    sw_peft_config again;
    FUZZ_EXPECT_OK(
        sw_peft_config_make(arch, config->base ? config->base : "", config->saved_modules, &made));
    FUZZ_EXPECT_OK(sw_peft_config_parse(made, "made", &again));
    FUZZ_EXPECT(again.lora.rank == config->lora.rank && again.lora.alpha == config->lora.alpha);
    const sw_layout *layout = sw_arch_layout(arch);
    for (int param = 0; param < sw_layout_param_count(layout); param++)
        FUZZ_EXPECT(sw_arch_is_adapter(arch, param) ||
                    sw_peft_names_module(again.targets, sw_layout_param(layout, param)->name,
                                         false) == (sw_arch_adapted_layer(arch, param) != NULL));
    json_decref(made);
}

static void use(const sw_peft_config *config)
{
    const char *targets[MAX_TARGETS];
    sw_lora lora = config->lora;
    lora.targets = targets;
    for (size_t i = 0; i < json_array_size(config->targets) && i < MAX_TARGETS; i++)
        targets[lora.target_count++] = json_string_value(json_array_get(config->targets, i));
    json_t *model =
        json_pack("{ss si si}", "model_type", "llama", "num_hidden_layers", 2, "vocab_size", 8);
    sw_arch_options options = SW_ARCH_OPTIONS_INIT;
    options.lora = &lora;
    sw_arch *arch;
    if (sw_arch_create(model, options, &arch) == SW_OK) write_again(arch, config);
    sw_arch_destroy(arch);
    json_decref(model);
}

void fuzz_one(const char *data, size_t size)
{
    sw_peft_config config;
    fuzz_write("adapter_config.json", data, size);
    sw_status status = sw_peft_config_read(fuzz_folder(), &config);
    if (status != SW_ERR_UNSUPPORTED && fuzz_accepts(status)) use(&config);
    json_decref(config.json);
}
