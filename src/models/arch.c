#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "base/random.h"
#include "models/family.h"

static const sw_family *const families[] = {&sw_family_bert, &sw_family_gpt2, &sw_family_llama,
                                            &sw_family_mlp};
#define FAMILY_NAMES "bert, gpt2, llama or mlp"

struct sw_arch {
    const sw_family *family;
    void *network;
    sw_arch_facts facts;
    json_t *config;
    sw_layout *layout;
    sw_param_traits *traits;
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

/* By the ending, since wrappers and ports put their own names first: FSDPLlamaForCausalLM. */
static bool is_own_class(const sw_family *family, const char *name)
{
    size_t length = strlen(name);
    for (const char *const *ending = family->class_endings; *ending; ending++)
        if (length >= strlen(*ending) && strcasecmp(name + length - strlen(*ending), *ending) == 0)
            return true;
    return false;
}

static void note_other_class(sw_arch *arch, const json_t *config)
{
    const json_t *classes = json_object_get(config, "architectures");
    size_t count = json_is_array(classes) ? json_array_size(classes) : 1;
    for (size_t i = 0; arch->family->class_endings && i < count; i++) {
        const char *name =
            json_string_value(json_is_array(classes) ? json_array_get(classes, i) : classes);
        if (name && !is_own_class(arch->family, name))
            snprintf(arch->facts.other_class, sizeof arch->facts.other_class, "%s", name);
    }
}

static sw_status build(sw_arch *arch, const json_t *config, double dropout)
{
    sw_builder builder = {.config = {.object = config, .dropout = dropout}};
    arch->family = find_family(&builder.config);
    if (!arch->family) return SW_ERR_INPUT;
    /* Weights that aren't plain numbers, code of the model's own, and missing heads. */
    sw_config_only_empty(&builder.config, "quantization_config");
    sw_config_only_empty(&builder.config, "auto_map");
    sw_config_only_empty(&builder.config, "pruned_heads");

    SW_TRY(sw_layout_create(&arch->layout));
    builder.layout = arch->layout;
    arch->network = arch->family->build(&builder);
    arch->traits = builder.traits;
    arch->facts = builder.facts;
    arch->facts.model_type = arch->family->model_type;
    note_other_class(arch, config);
    return arch->network ? builder.config.status : SW_ERR_MEMORY;
}

/* transformers loads weights in the type that the config names, under either of two keys. */
static sw_status copy_config(sw_arch *arch, const json_t *config)
{
    const char *class_name = arch->family->class_name;
    json_t *copy = arch->config = json_deep_copy(config);
    bool failed = json_object_set_new(copy, "dtype", json_string("float32")) != 0;
    failed |= json_object_set_new(copy, "torch_dtype", json_string("float32")) != 0;
    if (class_name)
        failed |= json_object_set_new(copy, "architectures", json_pack("[s]", class_name)) != 0;
    return failed ? SW_FAIL(SW_ERR_MEMORY, "out of memory while copying the config") : SW_OK;
}

sw_status sw_arch_create(const json_t *config, double dropout, sw_arch **out)
{
    *out = NULL;
    if (dropout != SW_DROPOUT_FROM_CONFIG && !(dropout >= 0 && dropout < 1))
        return SW_FAIL(SW_ERR_ARGUMENT, "dropout is %g, and must be from 0 to below 1", dropout);
    if (!json_is_object(config)) return SW_FAIL(SW_ERR_INPUT, "the config is not a JSON object");
    sw_arch *arch = sw_calloc(1, sizeof *arch);
    sw_status status = arch ? build(arch, config, dropout) : SW_ERR_MEMORY;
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

sw_status sw_arch_freeze(sw_arch *arch, int param)
{
    return sw_layout_set_frozen(arch->layout, param, true);
}

sw_status sw_arch_set_masterless(sw_arch *arch, int param, bool masterless)
{
    return sw_layout_set_masterless(arch->layout, param, masterless);
}

sw_outputs sw_arch_forward(const sw_arch *arch, sw_tape *tape, const sw_inputs *inputs)
{
    return arch->family->forward(tape, arch->network, inputs);
}

sw_param_role sw_arch_param_role(const sw_arch *arch, int param)
{
    return arch->traits[param].role;
}

bool sw_arch_param_decays(const sw_arch *arch, int param)
{
    return sw_arch_param_role(arch, param) != SW_ROLE_VECTOR;
}

void sw_arch_init_shard(const sw_arch *arch, uint64_t seed, int param, const sw_shard *shard)
{
    const sw_param_traits *traits = &arch->traits[param];
    if (traits->role == SW_ROLE_VECTOR) {
        for (int64_t i = 0; i < shard->elem_count; i++) shard->data[i] = traits->mean;
        return;
    }
    sw_random random = sw_random_make(seed, SW_RANDOM_INIT, (uint64_t)param, 0, 0);
    sw_random_fill_normal(random, shard->offset, shard->elem_count, traits->stddev, shard->data);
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
    *spellings = (sw_spellings){.optional = traits->optional, .tied_name = traits->alias};
    add_with_and_without_prefix(spellings, arch->family,
                                sw_layout_param(arch->layout, param)->name);
    if (traits->alias) add_spellings(spellings, traits->alias);
}

bool sw_arch_carried_spellings(const sw_arch *arch, int index, sw_spellings *spellings)
{
    const char *const *names = arch->family->carried_names;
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
