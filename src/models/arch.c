#include <fnmatch.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "base/random.h"
#include "models/class_names.h"
#include "models/lora_choice.h"

static const sw_family *const families[] = {
    &sw_family_bert,  &sw_family_distilbert, &sw_family_gemma3, &sw_family_gpt2,
    &sw_family_llama, &sw_family_mistral,    &sw_family_mlp,    &sw_family_modernbert,
    &sw_family_phi3,  &sw_family_qwen2,      &sw_family_qwen3,  &sw_family_roberta};
#define FAMILY_NAMES                                                                               \
    "bert, distilbert, gemma3_text, gpt2, llama, mistral, mlp, modernbert, phi3, qwen2, qwen3 or " \
    "roberta"

struct sw_arch {
    const sw_family *family;
    void *network;
    sw_head head;
    sw_arch_facts facts;
    json_t *config;
    sw_layout *layout;
    sw_param_traits *traits;
    sw_lora *lora;
};

static const sw_family *find_family(sw_config *config)
{
    const char *model_type = sw_config_text(config, "model_type", NULL);
    if (!model_type) {
        SW_CONFIG_FAIL(config, "\"model_type\" is missing; it must be " FAMILY_NAMES);
        return NULL;
    }
    for (size_t i = 0; i < SW_COUNT_OF(families); i++)
        if (strcmp(model_type, families[i]->model_type) == 0) return families[i];
    sw_config_refuse(config, "model_type", FAMILY_NAMES);
    return NULL;
}

static const char *purpose_of(sw_head_kind kind)
{
    switch (kind) {
    case SW_HEAD_NEXT_TOKEN: return "continues text";
    case SW_HEAD_MASKED_TOKEN: return "fills masks";
    case SW_HEAD_SEQUENCE: return "classifies texts";
    default: return "classifies tokens";
    }
}

static void add_head(sw_arch *arch, sw_builder *builder)
{
    const sw_family *family = arch->family;
    sw_config *config = &builder->config;
    int named = sw_class_names_read(family, config->object, builder->facts.other_class);
    int kind = builder->options->head;
    if (kind == SW_HEAD_FROM_CONFIG)
        kind = named == SW_HEAD_FROM_CONFIG ? (int)family->usual_head : named;
    builder->facts.is_configs_head = kind == named;
    /* The classifiers of texts and of tokens give their output layers the same name. */
    bool swaps_classifier = kind != named && sw_min(kind, named) >= SW_HEAD_SEQUENCE;
    bool has_new_output = builder->options->has_new_labels || swaps_classifier;
    if (family->describe_head(config, arch->network, (sw_head_kind)kind, &arch->head.form))
        sw_head_build(&arch->head, (sw_head_kind)kind, has_new_output, builder);
    else if (config->status == SW_OK)
        config->status = SW_FAIL(SW_ERR_UNSUPPORTED, "a %s model has no head that %s",
                                 family->model_type, purpose_of((sw_head_kind)kind));
}

/* It may come after a repository's name and "--". */
static bool names_adopted_code(const sw_family *family, const json_t *config)
{
    const json_t *classes = json_object_get(config, "auto_map");
    const char *name = json_string_value(json_object_get(classes, "AutoModelForCausalLM"));
    if (!family->adopted_code || !name) return false;
    const char *dash = strrchr(name, '-');
    return strcmp(dash ? dash + 1 : name, family->adopted_code) == 0;
}

static sw_status build(sw_arch *arch, const json_t *config, const sw_arch_options *options)
{
    sw_builder builder = {.config = {.object = config, .dropout = options->dropout},
                          .options = options};
    arch->family = find_family(&builder.config);
    if (!arch->family) return SW_ERR_INPUT;
    /* Weights that aren't plain numbers, code of the model's own, and missing heads. */
    sw_config_only_empty(&builder.config, "quantization_config");
    if (!names_adopted_code(arch->family, config))
        sw_config_only_empty(&builder.config, "auto_map");
    sw_config_only_empty(&builder.config, "pruned_heads");
    sw_config_only_flag(&builder.config, "is_causal",
                        arch->family->usual_head == SW_HEAD_NEXT_TOKEN);

    if (options->lora) SW_TRY(sw_lora_copy(options->lora, &arch->lora));
    SW_TRY(sw_layout_create(&arch->layout));
    builder.layout = arch->layout;
    arch->network = arch->family->build(&builder);
    if (arch->network) add_head(arch, &builder);
    arch->traits = builder.traits;
    arch->facts = builder.facts;
    arch->facts.model_type = arch->family->model_type;
    return arch->network ? builder.config.status : SW_ERR_MEMORY;
}

/* transformers loads weights in the type that the config names, under either of two keys. */
bool sw_set_config_dtype(json_t *config, sw_dtype dtype)
{
    static const char *const names[] = {
        [SW_F32] = "float32", [SW_BF16] = "bfloat16", [SW_F16] = "float16"};
    return json_object_set_new(config, "dtype", json_string(names[dtype])) == 0 &&
           json_object_set_new(config, "torch_dtype", json_string(names[dtype])) == 0;
}

static sw_status copy_config(sw_arch *arch, const json_t *config)
{
    json_t *copy = arch->config = json_deep_copy(config);
    bool failed = !sw_set_config_dtype(copy, SW_F32);
    if (names_adopted_code(arch->family, config)) json_object_del(copy, "auto_map");
    if (arch->family->class_stem)
        failed |= json_object_set_new(
                      copy, "architectures",
                      sw_class_names_make(arch->family, arch->facts.head, &arch->head.form)) != 0;
    return failed ? SW_FAIL(SW_ERR_MEMORY, "out of memory while copying the config") : SW_OK;
}

sw_status sw_arch_create(const json_t *config, sw_arch_options options, sw_arch **out)
{
    double dropout = options.dropout;
    *out = NULL;
    if (dropout != SW_DROPOUT_FROM_CONFIG && !(dropout >= 0 && dropout < 1))
        return SW_FAIL(SW_ERR_ARGUMENT, "dropout is %g, and must be from 0 to below 1", dropout);
    if (!json_is_object(config)) return SW_FAIL(SW_ERR_INPUT, "the config is not a JSON object");
    sw_arch *arch = sw_calloc(1, sizeof *arch);
    sw_status status = arch ? build(arch, config, &options) : SW_ERR_MEMORY;
    if (status == SW_OK && arch->lora)
        status = sw_lora_finish(arch->lora, arch->layout, arch->traits);
    if (status == SW_OK) status = copy_config(arch, config);
    if (status == SW_OK)
        *out = arch;
    else
        sw_arch_destroy(arch);
    return status;
}

void sw_arch_destroy(sw_arch *arch)
{
    if (!arch) return;
    sw_free(arch->lora);
    sw_free(arch->traits);
    sw_layout_destroy(arch->layout);
    json_decref(arch->config);
    sw_free(arch->network);
    sw_free(arch);
}

const sw_arch_facts *sw_arch_get_facts(const sw_arch *arch)
{
    return &arch->facts;
}

const json_t *sw_arch_config(const sw_arch *arch)
{
    return arch->config;
}

const sw_layout *sw_arch_layout(const sw_arch *arch)
{
    return arch->layout;
}

sw_status sw_arch_set_frozen(sw_arch *arch, int param, bool frozen)
{
    return sw_layout_set_frozen(arch->layout, param, frozen);
}

sw_status sw_arch_set_masterless(sw_arch *arch, int param, bool masterless)
{
    return sw_layout_set_masterless(arch->layout, param, masterless);
}

const sw_lora *sw_arch_lora(const sw_arch *arch)
{
    return arch->lora;
}

const sw_adapted_layer *sw_arch_adapted_layer(const sw_arch *arch, int param)
{
    const sw_adapted_layer *layer = &arch->traits[param].adapted;
    return layer->scale != 0 ? layer : NULL;
}

sw_outputs sw_arch_forward(const sw_arch *arch, sw_tape *tape, const sw_inputs *inputs)
{
    sw_tensor x = arch->family->forward(tape, arch->network, inputs);
    return (sw_outputs){sw_head_forward(&arch->head, tape, x, inputs->samples, inputs->places),
                        arch->head.output};
}

sw_param_role sw_arch_param_role(const sw_arch *arch, int param)
{
    return arch->traits[param].role;
}

bool sw_arch_param_is_in_head(const sw_arch *arch, int param)
{
    return param >= arch->head.first_param;
}

bool sw_arch_param_decays(const sw_arch *arch, int param)
{
    return sw_arch_param_role(arch, param) != SW_ROLE_VECTOR;
}

/* Draws each value that is too far out again, from streams that depend on no cut. */
static void truncate_normal(const sw_param_traits *traits, uint64_t seed, const sw_shard *shard)
{
    for (int64_t i = 0; i < shard->elem_count; i++)
        for (uint64_t draw = 1; fabsf(shard->data[i]) > traits->cutoff * traits->stddev; draw++)
            sw_random_fill_normal(sw_random_make(seed, SW_RANDOM_INIT, traits->site, draw, 0),
                                  shard->offset + i, 1, traits->stddev, &shard->data[i]);
}

void sw_arch_init_shard(const sw_arch *arch, uint64_t seed, int param, const sw_shard *shard)
{
    const sw_param_traits *traits = &arch->traits[param];
    sw_random random = sw_random_make(seed, SW_RANDOM_INIT, traits->site, 0, 0);
    if (traits->bound != 0) {
        for (int64_t i = 0; i < shard->elem_count; i++)
            shard->data[i] =
                traits->bound * (2 * sw_random_uniform(random, (uint64_t)(shard->offset + i)) - 1);
        return;
    }
    if (traits->stddev == 0) {
        for (int64_t i = 0; i < shard->elem_count; i++) shard->data[i] = traits->mean;
        return;
    }
    sw_random_fill_normal(random, shard->offset, shard->elem_count, traits->stddev, shard->data);
    if (traits->cutoff > 0) truncate_normal(traits, seed, shard);
    int64_t width = sw_layout_param(arch->layout, param)->shape[1];
    int64_t row_start = traits->zero_row * width - shard->offset;
    for (int64_t i = sw_max(row_start, 0); i < sw_min(row_start + width, shard->elem_count); i++)
        shard->data[i] = 0;
}

/* Adds `name`, and if it is one of a LayerNorm's, the spelling that came from TensorFlow. */
static void add_spellings(sw_spellings *spellings, const char *name)
{
    snprintf(spellings->names[spellings->count++], SW_NAME_CAPACITY, "%s", name);
    const char *norm = strstr(name, "LayerNorm.");
    if (norm)
        snprintf(spellings->names[spellings->count++], SW_NAME_CAPACITY, "%.*sLayerNorm.%s",
                 (int)(norm - name), name, strstr(norm, ".weight") ? "gamma" : "beta");
}

static void add_with_and_without_prefix(sw_spellings *spellings, const sw_family *family,
                                        const char *name)
{
    size_t prefix_length = strlen(family->base_prefix);
    add_spellings(spellings, name);
    if (prefix_length > 0 && strncmp(name, family->base_prefix, prefix_length) == 0)
        add_spellings(spellings, name + prefix_length);
}

void sw_arch_param_spellings(const sw_arch *arch, int param, sw_spellings *spellings)
{
    const sw_param_traits *traits = &arch->traits[param];
    *spellings = (sw_spellings){
        .optional = traits->optional, .is_fresh = traits->is_fresh, .tied_name = traits->alias};
    add_with_and_without_prefix(spellings, arch->family,
                                sw_layout_param(arch->layout, param)->name);
    if (traits->alias) add_spellings(spellings, traits->alias);
}

bool sw_arch_carried_spellings(const sw_arch *arch, int index, sw_spellings *spellings)
{
    const char *const *names = arch->head.form.carried_names;
    if (!names) return false;
    for (int i = 0; i <= index; i++)
        if (!names[i]) return false;
    *spellings = (sw_spellings){.optional = true};
    add_with_and_without_prefix(spellings, arch->family, names[index]);
    return true;
}

bool sw_arch_is_buffer(const char *name)
{
    static const char *const patterns[] = {"*.attn.bias", "*.attn.masked_bias",
                                           "*.rotary_emb.inv_freq", "*embeddings.position_ids"};
    for (size_t i = 0; i < SW_COUNT_OF(patterns); i++)
        if (fnmatch(patterns[i], name, 0) == 0) return true;
    return false;
}
