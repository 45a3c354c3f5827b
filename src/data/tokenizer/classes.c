#include "data/tokenizer/classes.h"

#include "base/numbers.h"
#include "data/tokenizer/pipeline.h"

#define SETTINGS "tokenizer_config.json"
#define SPACE_MARK "\xE2\x96\x81"
/* Contractions, a word with one sign before it, a digit, signs, line breaks, and other spaces. */
#define QWEN2_PATTERN                                                                              \
    "(?i:'(?:[stmd]|re|ve|ll))|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}| "                             \
    "?[^\\s\\p{L}\\p{N}]+[\\r\\n]*"                                                                \
    "|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

const char *const sw_role_names[SW_ROLE_COUNT] = {
    "bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"};

/* Takes `changes`, which is NULL if memory ran out. */
static sw_status update(json_t *spec, json_t *changes)
{
    if (json_object_update_new(spec, changes) == 0) return SW_OK;
    return SW_FAIL(SW_ERR_MEMORY, "out of memory for the tokenizer's stages");
}

static json_t *model_member(const json_t *spec, const char *key)
{
    return json_object_get(json_object_get(spec, "model"), key);
}

static sw_status find_role(const json_t *spec, const json_t *settings, const char *role,
                           json_t **id)
{
    const char *token = sw_token_for_role(settings, role);
    const json_t *added = json_object_get(spec, "added_tokens");
    *id = json_object_get(model_member(spec, "vocab"), token);
    for (size_t i = 0; !*id && i < json_array_size(added); i++) {
        const json_t *entry = json_array_get(added, i);
        if (strcmp(json_string_value(json_object_get(entry, "content")), token) == 0)
            *id = json_object_get(entry, "id");
    }
    return *id ? SW_OK : SW_FAIL(SW_ERR_INPUT, "the vocabulary lacks its %s, %s", role, token);
}

/* These make JSON, or NULL. */

static json_t *bpe_model(const json_t *spec, bool falls_back, const char *unk_token)
{
    return json_pack("{ss sO? sO? sb sb ss?}", "type", "BPE", "vocab", model_member(spec, "vocab"),
                     "merges", model_member(spec, "merges"), "byte_fallback", falls_back,
                     "fuse_unk", falls_back, "unk_token", unk_token);
}

static json_t *byte_level(bool adds_space, bool splits)
{
    return json_pack("{ss sb sb}", "type", "ByteLevel", "add_prefix_space", adds_space, "use_regex",
                     splits);
}

static json_t *replacement(const char *old, const char *becomes)
{
    return json_pack("{ss s{ss} ss}", "type", "Replace", "pattern", "String", old, "content",
                     becomes);
}

static json_t *fallback_decoder(int stripped_spaces)
{
    return json_pack("{ss s[o {ss} {ss} {ss ss si}]}", "type", "Sequence", "decoders",
                     replacement(SPACE_MARK, " "), "type", "ByteFallback", "type", "Fuse", "type",
                     "Strip", "content", " ", "start", stripped_spaces);
}

static sw_status set_stages(json_t *spec, json_t *normalizer, json_t *pre_tokenizer, json_t *model,
                            json_t *decoder)
{
    return update(spec, json_pack("{so so so so}", "normalizer", normalizer, "pre_tokenizer",
                                  pre_tokenizer, "model", model, "decoder", decoder));
}

/* BertProcessing pays no heed to the last two. */
static sw_status set_processing(json_t *spec, const json_t *settings, const char *type, bool trims,
                                bool adds_space)
{
    json_t *cls, *sep;
    SW_TRY(find_role(spec, settings, "cls_token", &cls));
    SW_TRY(find_role(spec, settings, "sep_token", &sep));
    return update(spec, json_pack("{s{ss s[sO] s[sO] sb sb}}", "post_processor", "type", type,
                                  "cls", "", cls, "sep", "", sep, "trim_offsets", trims,
                                  "add_prefix_space", adds_space));
}

static sw_status build_bert(json_t *spec, const json_t *settings)
{
    json_t *stages;
    SW_TRY(sw_bert_stages(model_member(spec, "vocab"), settings, json_null(), &stages));
    SW_TRY(update(spec, stages));
    return set_processing(spec, settings, "BertProcessing", false, false);
}

/* Many models that name this class were trained with other stages, as SmolLM2 with Digits. Those
 * stay, unless the settings ask for a space. */
static sw_status build_gpt2(json_t *spec, const json_t *settings)
{
    bool adds_space = false;
    SW_TRY(sw_json_get_bool(settings, "add_prefix_space", SETTINGS, &adds_space));
    bool is_plain = sw_part_is(json_object_get(spec, "pre_tokenizer"), "ByteLevel");
    if (!adds_space && !(is_plain && sw_json_member(settings, "add_prefix_space"))) return SW_OK;
    return update(spec, json_pack("{so}", "pre_tokenizer", byte_level(adds_space, true)));
}

static sw_status build_roberta(json_t *spec, const json_t *settings)
{
    bool adds_space = false, trims = true;
    SW_TRY(sw_json_get_bool(settings, "add_prefix_space", SETTINGS, &adds_space));
    SW_TRY(sw_json_get_bool(settings, "trim_offsets", SETTINGS, &trims));
    SW_TRY(set_processing(spec, settings, "RobertaProcessing", trims, adds_space));
    return set_stages(spec, json_null(), byte_level(adds_space, true), bpe_model(spec, false, NULL),
                      byte_level(false, false));
}

static sw_status build_qwen2(json_t *spec, const json_t *settings)
{
    bool adds_space = false;
    SW_TRY(sw_json_get_bool(settings, "add_prefix_space", SETTINGS, &adds_space));
    json_t *pre_tokenizer = json_pack(
        "{ss s[{ss ss s{ss}} o]}", "type", "Sequence", "pretokenizers", "type", "Split", "behavior",
        "Isolated", "pattern", "Regex", QWEN2_PATTERN, byte_level(adds_space, false));
    return set_stages(spec, json_pack("{ss}", "type", "NFC"), pre_tokenizer,
                      bpe_model(spec, false, NULL), byte_level(false, false));
}

static sw_status build_llama(json_t *spec, const json_t *settings)
{
    bool adds_space = true, is_legacy = false;
    SW_TRY(sw_json_get_bool(settings, "add_prefix_space", SETTINGS, &adds_space));
    SW_TRY(sw_json_get_bool(settings, "legacy", SETTINGS, &is_legacy));
    const char *scheme = !adds_space ? "never" : is_legacy ? "always" : "first";
    json_t *pre_tokenizer = json_pack("{ss ss ss sb}", "type", "Metaspace", "replacement",
                                      SPACE_MARK, "prepend_scheme", scheme, "split", false);
    return set_stages(spec, json_null(), pre_tokenizer, bpe_model(spec, true, NULL),
                      fallback_decoder(adds_space));
}

/* Its pre-tokenizer splits at spaces, and the normalizer leaves none. */
static sw_status build_gemma(json_t *spec, const json_t *settings)
{
    return set_stages(spec, replacement(" ", SPACE_MARK), json_null(),
                      bpe_model(spec, true, sw_token_for_role(settings, "unk_token")),
                      fallback_decoder(0));
}

#define BERT_ROLES                                                                                 \
    {                                                                                              \
        NULL, NULL, "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"                                   \
    }
#define END_OF_TEXT "<|endoftext|>"

static const sw_tokenizer_class classes[] = {
    {"BertTokenizer", SW_VOCAB_WORDPIECE, BERT_ROLES, .build = build_bert, .gives_types = true},
    {"ElectraTokenizer", SW_VOCAB_WORDPIECE, BERT_ROLES, .build = build_bert, .gives_types = true},
    {"MobileBertTokenizer", SW_VOCAB_WORDPIECE, BERT_ROLES, .build = build_bert,
     .gives_types = true},
    {"DistilBertTokenizer", SW_VOCAB_WORDPIECE, BERT_ROLES, .build = build_bert},
    {"GPT2Tokenizer",
     SW_VOCAB_BYTE_PAIRS,
     {END_OF_TEXT, END_OF_TEXT, END_OF_TEXT},
     .build = build_gpt2,
     .spaces_words = true},
    {"RobertaTokenizer",
     SW_VOCAB_BYTE_PAIRS,
     {"<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"},
     .build = build_roberta,
     .spaces_words = true},
    {"Qwen2Tokenizer",
     SW_VOCAB_BYTE_PAIRS,
     {NULL, END_OF_TEXT, END_OF_TEXT, NULL, END_OF_TEXT},
     .build = build_qwen2,
     .resets_special_ones = true},
    {"LlamaTokenizer", SW_VOCAB_CHARACTER_PAIRS, {"<s>", "</s>", "<unk>"}, .build = build_llama},
    {"GemmaTokenizer",
     SW_VOCAB_CHARACTER_PAIRS,
     {"<bos>", "<eos>", "<unk>", NULL, "<pad>", NULL, "<mask>"},
     .build = build_gemma}};

const sw_tokenizer_class *sw_class_find(const char *name, sw_vocab_kind kind)
{
    for (size_t i = 0; name && i < SW_COUNT_OF(classes); i++) {
        size_t size = strlen(classes[i].name);
        if (classes[i].kind == kind && strncmp(name, classes[i].name, size) == 0 &&
            (name[size] == '\0' || strcmp(name + size, "Fast") == 0))
            return &classes[i];
    }
    return NULL;
}

const char *sw_class_name_stated(const json_t *settings, const json_t *model_config)
{
    const char *name = json_string_value(json_object_get(settings, "tokenizer_class"));
    return name ? name : json_string_value(json_object_get(model_config, "tokenizer_class"));
}

const char *sw_class_name_chosen(const json_t *settings, const json_t *model_config)
{
    static const struct {
        const char *model_type, *name;
        bool overrides; /* what the files state */
    } registered[] = {
        {"bert", "BertTokenizer", false},       {"distilbert", "BertTokenizer", false},
        {"roberta", "RobertaTokenizer", false}, {"modernbert", SW_GENERIC_CLASS, true},
        {"gpt2", "GPT2Tokenizer", false},       {"llama", SW_GENERIC_CLASS, false},
        {"mistral", SW_GENERIC_CLASS, true},    {"phi3", SW_GENERIC_CLASS, true},
        {"qwen2", "Qwen2Tokenizer", true},      {"qwen3", "Qwen2Tokenizer", false},
        {"gemma3", "GemmaTokenizer", false},    {"gemma3_text", "GemmaTokenizer", false}};
    const char *name = sw_class_name_stated(settings, model_config);
    const char *type = json_string_value(json_object_get(model_config, "model_type"));
    /* Without its settings, a cased BERT's class would lowercase. */
    if (!type || (!settings && strcmp(type, "bert") == 0)) return name;
    for (size_t i = 0; i < SW_COUNT_OF(registered); i++)
        if (strcmp(type, registered[i].model_type) == 0 && (!name || registered[i].overrides))
            return registered[i].name;
    return name;
}

static bool has_byte_level(const json_t *pre_tokenizer)
{
    const json_t *parts = json_object_get(pre_tokenizer, "pretokenizers");
    for (size_t i = 0; i < json_array_size(parts); i++)
        if (has_byte_level(json_array_get(parts, i))) return true;
    return sw_part_is(pre_tokenizer, "ByteLevel");
}

sw_vocab_kind sw_vocab_kind_of(const json_t *spec)
{
    const char *type = sw_model_type(json_object_get(spec, "model"));
    if (!json_is_object(model_member(spec, "vocab"))) return SW_VOCAB_OTHER;
    if (strcmp(type, "WordPiece") == 0) return SW_VOCAB_WORDPIECE;
    if (strcmp(type, "BPE") != 0) return SW_VOCAB_OTHER;
    return has_byte_level(json_object_get(spec, "pre_tokenizer")) ? SW_VOCAB_BYTE_PAIRS
                                                                  : SW_VOCAB_CHARACTER_PAIRS;
}

static json_t *template_token(const char *role, int type)
{
    return json_pack("{s{ss si}}", "SpecialToken", "id", role, "type_id", type);
}

static json_t *template_text(int type)
{
    return json_pack("{s{si}}", "Sequence", "type_id", type);
}

sw_status sw_add_start_and_end(json_t *spec, const json_t *settings)
{
    bool adds_start = false, adds_end = false;
    json_t *start = NULL, *end = NULL;
    SW_TRY(sw_json_get_bool(settings, "add_bos_token", SETTINGS, &adds_start));
    SW_TRY(sw_json_get_bool(settings, "add_eos_token", SETTINGS, &adds_end));
    if (adds_start && sw_json_member(settings, "bos_token"))
        SW_TRY(find_role(spec, settings, "bos_token", &start));
    if (adds_end && sw_json_member(settings, "eos_token"))
        SW_TRY(find_role(spec, settings, "eos_token", &end));
    /* A token that isn't wanted stands for no ids. */
    return update(spec,
                  json_pack("{s{ss s[ooo] s[oooooo] s{s{s[O*]} s{s[O*]}}}}", "post_processor",
                            "type", "TemplateProcessing", "single", template_token("bos", 0),
                            template_text(0), template_token("eos", 0), "pair",
                            template_token("bos", 0), template_text(0), template_token("eos", 0),
                            template_token("bos", 1), template_text(1), template_token("eos", 1),
                            "special_tokens", "bos", "ids", start, "eos", "ids", end));
}
