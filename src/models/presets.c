/* Models that need no files. */
#include <string.h>

#include "base/json.h"
#include "models/arch.h"

static const char bert_tiny[] =
    "{\"model_type\": \"bert\", \"num_hidden_layers\": 2, \"hidden_size\": 128,"
    " \"num_attention_heads\": 2, \"intermediate_size\": 512, \"max_position_embeddings\": 512,"
    " \"type_vocab_size\": 2, \"hidden_act\": \"gelu\", \"hidden_dropout_prob\": 0.1,"
    " \"attention_probs_dropout_prob\": 0.1, \"layer_norm_eps\": 1e-12,"
    " \"initializer_range\": 0.02, \"pad_token_id\": 0}";

static const char mlp[] = "{\"model_type\": \"mlp\", \"input_size\": 784, \"hidden_size\": 128,"
                          " \"num_labels\": 10, \"hidden_act\": \"relu\"}";

static const char *preset_text(const char *name)
{
    if (strcmp(name, "bert-tiny") == 0) return bert_tiny;
    return strcmp(name, "mlp") == 0 ? mlp : NULL;
}

bool sw_arch_is_preset(const char *name)
{
    return preset_text(name) != NULL;
}

sw_status sw_arch_preset(const char *name, int64_t vocab_size, json_t **config)
{
    const char *text = preset_text(name);
    *config = NULL;
    if (!text) return SW_FAIL(SW_ERR_ARGUMENT, "%s is not a preset; use bert-tiny or mlp", name);
    SW_TRY(sw_json_parse(text, strlen(text), name, config));
    if (text == mlp || json_object_set_new(*config, "vocab_size", json_integer(vocab_size)) == 0)
        return SW_OK;
    json_decref(*config);
    *config = NULL;
    return SW_FAIL(SW_ERR_MEMORY, "out of memory while making the config of %s", name);
}
