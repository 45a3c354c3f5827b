/* An architecture: what a config.json says about a model, with no weights. Only freezing changes
 * it, and nothing here is collective. */
#ifndef SW_MODELS_ARCH_H
#define SW_MODELS_ARCH_H

#include <jansson.h>
#include <shardwright/model.h>

typedef struct sw_arch sw_arch;

typedef enum sw_head_kind {
    SW_HEAD_NEXT_TOKEN,   /* for each token, the one after it */
    SW_HEAD_MASKED_TOKEN, /* for each token, the one that belongs there */
    SW_HEAD_SEQUENCE,     /* a class for each sample, or with one output a number */
    SW_HEAD_TOKEN,        /* a class for each token */
    SW_HEAD_KIND_COUNT
} sw_head_kind;

/* How a sample's rows become one. */
typedef enum sw_pooling {
    SW_POOL_NONE,
    SW_POOL_FIRST,
    SW_POOL_LAST, /* the last that isn't padding */
    SW_POOL_MEAN
} sw_pooling;

#define SW_MAX_END_IDS 16
#define SW_NAME_CAPACITY 128

typedef struct sw_arch_facts {
    const char *model_type;
    sw_head_kind head;
    sw_pooling pooling;
    /* A class in the config's "architectures" whose head is not implemented, or empty. */
    char other_class[SW_NAME_CAPACITY];
    bool is_configs_head;     /* "architectures" names the class that has this head */
    int64_t token_type_count; /* 0 for a model that takes none */
    int64_t vocab_size;       /* token ids are below it; 0 for a model of features */
    int64_t max_positions;    /* tokens in the longest sample; 1 for a model of features */
    int64_t feature_count;    /* 0 for a model of tokens */
    int64_t class_count;      /* labels are below it, and a row of logits is this long */
    int64_t pad_id;           /* -1 if there is none */
    bool counts_from_pad_id;  /* padding has the position `pad_id`, and other tokens those after */
    const char *positions_note; /* ends a message about `max_positions`; may be NULL */
    /* For a causal model: the tokens that end a text, and the shape of its key-value cache. */
    int32_t end_ids[SW_MAX_END_IDS];
    int end_id_count;
    int64_t block_count;
    int64_t cache_width; /* elements that a block keeps for a token */
} sw_arch_facts;

#define SW_DROPOUT_FROM_CONFIG (-1.0)
/* That of the config's "architectures", or else the language model's. */
#define SW_HEAD_FROM_CONFIG (-1)

typedef struct sw_arch_options {
    double dropout;             /* from 0 to below 1, it overrides every dropout of the config */
    int head;                   /* sw_head_kind */
    bool has_new_labels;        /* so that a stored output layer is of no use */
    const struct sw_lora *lora; /* may be NULL; needed only during the call */
} sw_arch_options;

#define SW_ARCH_OPTIONS_INIT                                                                       \
    ((sw_arch_options){.dropout = SW_DROPOUT_FROM_CONFIG, .head = SW_HEAD_FROM_CONFIG})

/* Reads a config.json object, which it copies. Malformed values and options that aren't implemented
 * fail with SW_ERR_INPUT and are named by key, and a head that the family lacks with
 * SW_ERR_UNSUPPORTED. Release `*out` with sw_arch_destroy(); it is NULL on failure. */
sw_status sw_arch_create(const json_t *config, sw_arch_options options, sw_arch **out);

/* Accepts NULL. */
void sw_arch_destroy(sw_arch *arch);

/* Whether `name` is "bert-tiny" or "mlp". */
bool sw_arch_is_preset(const char *name);

/* A preset's config, which the caller releases with json_decref(). "mlp" ignores `vocab_size`. */
sw_status sw_arch_preset(const char *name, int64_t vocab_size, json_t **config);

/* The architecture owns these three. The config is the one to save beside fp32 weights, and keeps
 * its own dropout. The layout has transformers' names and a unit for each block. */
const sw_arch_facts *sw_arch_get_facts(const sw_arch *arch);
const json_t *sw_arch_config(const sw_arch *arch);
/* For a copy of a config. False if memory ran out. */
bool sw_set_config_dtype(json_t *config, sw_dtype dtype);
const sw_layout *sw_arch_layout(const sw_arch *arch);

/* Freezes or thaws a parameter in the layout. Call it before making a model from that. */
sw_status sw_arch_set_frozen(sw_arch *arch, int param, bool frozen);
/* The same for sw_layout_set_masterless(). */
sw_status sw_arch_set_masterless(sw_arch *arch, int param, bool masterless);

typedef enum sw_param_role {
    SW_ROLE_VECTOR,       /* a bias or a normalisation weight */
    SW_ROLE_OUTER_MATRIX, /* an embedding, or part of the output head */
    SW_ROLE_HIDDEN_MATRIX /* a matrix inside a block: what Muon is for */
} sw_param_role;

sw_param_role sw_arch_param_role(const sw_arch *arch, int param);

/* Whether the parameter is the head's alone. */
bool sw_arch_param_is_in_head(const sw_arch *arch, int param);

/* False for biases and normalisation weights. */
bool sw_arch_param_decays(const sw_arch *arch, int param);

/* Fills a shard in host memory with initial values, which don't depend on where it is cut. */
void sw_arch_init_shard(const sw_arch *arch, uint64_t seed, int param, const sw_shard *shard);

#define SW_MAX_SPELLINGS 4

typedef struct sw_spellings {
    int count;
    char names[SW_MAX_SPELLINGS][SW_NAME_CAPACITY]; /* best first; names[0] is the layout's */
    bool optional; /* a file may lack it, as a bare encoder lacks the head: initialise it then */
    bool is_fresh; /* initialise it even if a file has it */
    const char *tied_name; /* of a tensor that shares its values, also last in `names`; or NULL */
} sw_spellings;

/* The names under which a weights file may hold a parameter. */
void sw_arch_param_spellings(const sw_arch *arch, int param, sw_spellings *spellings);

/* The same for the `index`th tensor that training has no use for but later users of the model do,
 * such as BERT's pooler. False past the last. */
bool sw_arch_carried_spellings(const sw_arch *arch, int index, sw_spellings *spellings);

/* Whether a stored tensor is a constant that transformers once saved, such as a causal mask. */
bool sw_arch_is_buffer(const char *name);

typedef struct sw_batch_shape {
    int64_t sample_count;
    int64_t sample_length; /* tokens; 1 for a model of features */
    int64_t label_count;   /* in the whole micro-batch */
    sw_device_kind device;
} sw_batch_shape;

/* The bytes of activations and scratch that a runner needs to train on such micro-batches, found
 * without allocating them. */
sw_status sw_arch_activation_bytes(const sw_arch *arch, const sw_batch_shape *shape, sw_dtype dtype,
                                   bool recompute, int thread_count, int64_t *size_bytes);

#endif
