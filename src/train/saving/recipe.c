#include "train/saving/recipe.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "base/json.h"
#include "base/numbers.h"
#include "models/lora.h"
#include "safetensors/safetensors.h"
#include "train/source/end_token.h"

/* Two sets of trained weights differ nearly everywhere, so a sample of each tensor tells them. */
#define SAMPLE_BYTES 1024
#define DIGEST "checksum %016" PRIx64

/* Version 1 was keyed by these titles. To reword one, give it a column of its own. */
static const struct {
    const char *key, *title;
    int since; /* the version that brought it */
} names[] = {
    {"initial_weights", "the start of --model", 1},
    {"tokenizer", "the tokenizer", 1},
    {"dropout", "--dropout", 1},
    {"freeze", "--freeze", 1},
    {"data", "--data", 1},
    {"seq_len", "--seq-len", 1},
    {"batch_size", "--batch-size", 1},
    {"micro_batch_size", "--micro-batch-size", 1},
    {"no_shuffle", "--no-shuffle", 1},
    {"seed", "--seed", 1},
    {"precision", "--precision", 1},
    {"steps", "--steps", 1},
    {"optimizer", "--optimizer", 1},
    {"lr", "--lr", 1},
    {"betas", "--betas", 1},
    {"eps", "--eps", 1},
    {"momentum", "--momentum", 1},
    {"weight_decay", "--weight-decay", 1},
    {"schedule", "--schedule", 1},
    {"warmup_steps", "--warmup-steps", 1},
    {"power", "--power", 1},
    {"max_grad_norm", "--max-grad-norm", 1},
    {"ema", "--ema", 1},
    {"lora_rank", "--lora-rank", 3},
    {"lora_alpha", "--lora-alpha", 3},
    {"lora_dropout", "--lora-dropout", 3},
    {"lora_targets", "--lora-targets", 3},
    {"lora_rslora", "the adapter's use_rslora", 3},
    {"warmup_ratio", "--warmup-ratio", 3},
    {"min_lr", "--min-lr", 3},
    {"decay_steps", "--decay-steps", 3},
    {"train_on", "--train-on", 3},
    {"eval_fraction", "--eval-fraction", 3},
    {"keep_best", "--keep-best", 3},
    {"patience", "--patience", 3},
    {"eval_data", "the held-out data", 3},
    {"eval_every", "--eval-every", 3},
    {"optimizer_state", "--optimizer-state", 4},
};

static sw_status sample_weights(const sw_safetensors *files, uint64_t *digest)
{
    for (size_t i = 0; i < sw_safetensors_count(files); i++) {
        const sw_stored_tensor *tensor = sw_safetensors_at(files, i);
        char sample[SAMPLE_BYTES];
        int64_t size = sw_min(SAMPLE_BYTES, tensor->size_bytes);
        SW_TRY(sw_safetensors_read_bytes(files, tensor, (tensor->size_bytes - size) / 2, size,
                                         sample));
        *digest = XXH3_64bits_withSeed(sample, (size_t)size, *digest);
    }
    return SW_OK;
}

static sw_status describe_weights(const sw_source *source, const sw_settings *settings,
                                  json_t **out)
{
    const char *folder = source->folder.text;
    if (settings->from_scratch || !folder[0] || !sw_safetensors_in_folder(folder)) {
        *out = json_string("random");
        return SW_OK;
    }
    sw_safetensors *files;
    uint64_t digest = 0;
    SW_TRY(sw_safetensors_open_knowing(folder, &source->headers, &files));
    sw_status status = sample_weights(files, &digest);
    sw_safetensors_close(files);
    const sw_safetensors *adapter = source->adapter.weights.files;
    if (status == SW_OK && adapter) status = sample_weights(adapter, &digest);
    if (status == SW_OK) *out = json_sprintf(DIGEST, digest);
    return status;
}

static bool is_frozen(const sw_arch *arch, int param)
{
    return sw_layout_param(sw_arch_layout(arch), param)->frozen;
}

static json_t *describe_params(const sw_arch *arch, bool (*is_among)(const sw_arch *, int))
{
    const sw_layout *layout = sw_arch_layout(arch);
    int count = 0;
    uint64_t digest = 0;
    for (int param = 0; param < sw_layout_param_count(layout); param++) {
        const sw_param_info *info = sw_layout_param(layout, param);
        if (!is_among(arch, param)) continue;
        count++;
        digest += XXH3_64bits(info->name, strlen(info->name));
    }
    if (count == 0) return json_null();
    return json_sprintf("%d tensor%s, " DIGEST, count, sw_plural(count), digest);
}

static json_t *describe_tokenizer(const sw_tokenizer *tokenizer)
{
    return tokenizer ? json_sprintf(DIGEST, sw_tokenizer_get_info(tokenizer)->digest) : json_null();
}

static json_t *unless_auto(double value)
{
    return value == SW_AUTO ? json_null() : json_real(value);
}

static json_t *count_unless(int64_t value, int64_t unset)
{
    return value == unset ? json_null() : json_integer(value);
}

static json_t *describe_data(const sw_feed *feed)
{
    const sw_dataset_info *data = sw_feed_info(feed);
    return json_sprintf("%" PRId64 " samples, " DIGEST, data->sample_count, data->digest);
}

sw_status sw_recipe_create(const sw_job *job, const sw_settings *settings, int64_t total_steps,
                           json_t **out)
{
    const sw_source *source = &job->source;
    const sw_lora *lora = sw_arch_lora(source->arch);
    int train_on = settings->reading.train_on;
    sw_dtype dtype = sw_settings_model_config(settings).compute_dtype;
    sw_optimizer_config optimizer = sw_settings_optimizer_config(settings, dtype, total_steps);
    json_t *weights = *out = NULL;
    SW_TRY(describe_weights(source, settings, &weights));
    const struct {
        const char *key;
        json_t *value;
    } items[] = {
        {"initial_weights", weights},
        {"tokenizer", describe_tokenizer(source->tokenizer)},
        {"dropout", unless_auto(settings->dropout)},
        {"freeze", describe_params(source->arch, is_frozen)},
        {SW_RECIPE_DATA, describe_data(job->data)},
        {"seq_len", json_integer(source->seq_len)},
        {"batch_size", json_integer(settings->batch_size)},
        {SW_RECIPE_MICROBATCH, json_integer(settings->microbatch_size)},
        {"no_shuffle", json_boolean(settings->no_shuffle)},
        {"seed", json_integer(settings->seed)},
        {"precision", json_string(sw_settings_precision_name(settings))},
        {SW_RECIPE_STEPS, json_integer(total_steps)},
        {"optimizer", json_string(sw_algorithm_names[settings->algorithm])},
        {"optimizer_state", json_string(sw_state_dtype_names[settings->state_dtype])},
        {"lr", json_real(settings->lr)},
        {"betas", json_pack("[ff]", settings->betas[0], settings->betas[1])},
        {"eps", json_real(settings->eps)},
        {"momentum", json_real(settings->momentum)},
        {"weight_decay", json_real(settings->weight_decay)},
        {"schedule", json_string(sw_schedule_names[settings->schedule])},
        {SW_RECIPE_WARMUP, json_integer(optimizer.warmup_steps)},
        {"power", json_real(settings->power)},
        {"max_grad_norm", json_real(settings->max_grad_norm)},
        {"ema", unless_auto(settings->ema_decay)},
        {"lora_rank", lora ? json_integer(lora->rank) : json_null()},
        {"lora_alpha", lora ? json_real(lora->alpha) : json_null()},
        {"lora_dropout", lora ? json_real(lora->dropout) : json_null()},
        {"lora_targets", describe_params(source->arch, sw_arch_is_adapted)},
        {"lora_rslora", lora && lora->uses_rslora ? json_true() : json_null()},
        {SW_RECIPE_WARMUP_RATIO, unless_auto(settings->warmup_ratio)},
        {"min_lr", unless_auto(settings->min_lr)},
        {"decay_steps", count_unless(settings->decay_steps, SW_AUTO)},
        {"train_on", train_on ? json_string(sw_train_on_names[train_on]) : json_null()},
        {"eval_fraction",
         settings->eval_fraction > 0 ? json_real(settings->eval_fraction) : json_null()},
        {"keep_best", settings->keep_best ? json_true() : json_null()},
        {"patience", count_unless(settings->patience, 0)},
        /* Evaluations decide a result only through those two. */
        {"eval_data",
         sw_settings_compare_losses(settings) ? describe_data(job->eval_data) : json_null()},
        {"eval_every",
         settings->patience ? count_unless(settings->eval_every, SW_AUTO) : json_null()},
    };
    *out = json_object();
    int failed = 0;
    for (size_t i = 0; i < SW_COUNT_OF(items); i++)
        failed |= json_object_set_new(*out, items[i].key, items[i].value);
    return failed ? SW_FAIL(SW_ERR_MEMORY, "out of memory") : SW_OK;
}

static const char *key_of_title(const char *title)
{
    for (size_t i = 0; i < SW_COUNT_OF(names); i++)
        if (strcmp(title, names[i].title) == 0) return names[i].key;
    return title;
}

const char *sw_recipe_title(const char *key)
{
    for (size_t i = 0; i < SW_COUNT_OF(names); i++)
        if (strcmp(key, names[i].key) == 0) return names[i].title;
    return key;
}

static sw_status set_item(json_t *recipe, const char *key, json_t *value)
{
    return json_object_set(recipe, key, value) ? SW_FAIL(SW_ERR_MEMORY, "out of memory") : SW_OK;
}

sw_status sw_recipe_read(const json_t *state, json_t **out)
{
    int64_t version = 1;
    *out = json_object();
    if (!*out) return SW_FAIL(SW_ERR_MEMORY, "out of memory");
    SW_TRY(sw_json_get_int(state, SW_RECIPE_VERSION_MEMBER, "its state", 1, INT32_MAX, &version));
    if (version > SW_RECIPE_VERSION)
        return SW_FAIL(SW_ERR_UNSUPPORTED,
                       "its recipe is of version %" PRId64
                       ", and this release reads up to %d; use a newer one",
                       version, SW_RECIPE_VERSION);
    for (size_t i = 0; i < SW_COUNT_OF(names); i++)
        if (version < names[i].since) SW_TRY(set_item(*out, names[i].key, json_null()));
    if (version < 4 && json_object_set_new(*out, "optimizer_state", json_string("fp32")))
        return SW_FAIL(SW_ERR_MEMORY, "out of memory");
    const char *key;
    json_t *value;
    json_object_foreach (json_object_get(state, SW_RECIPE_MEMBER), key, value)
        SW_TRY(set_item(*out, version == 1 ? key_of_title(key) : key, value));
    return SW_OK;
}

sw_status sw_recipe_add_aliases(json_t *state)
{
    json_t *recipe = json_object_get(state, SW_RECIPE_MEMBER);
    for (size_t i = 0; i < SW_COUNT_OF(names); i++) {
        json_t *by_key = json_object_get(recipe, names[i].key);
        json_t *by_title = json_object_get(recipe, names[i].title);
        if (by_key && !by_title) SW_TRY(set_item(recipe, names[i].title, by_key));
        if (by_title && !by_key) SW_TRY(set_item(recipe, names[i].key, by_title));
    }
    return SW_OK;
}

static sw_status append_value(sw_buffer *list, const json_t *value)
{
    if (!value) return sw_buffer_append_text(list, "absent");
    if (json_is_null(value)) return sw_buffer_append_text(list, "none");
    if (json_is_string(value)) return sw_buffer_append_text(list, json_string_value(value));
    return sw_json_dump(value, JSON_COMPACT | JSON_REAL_PRECISION(15), list);
}

static sw_status note(sw_buffer *list, const char *prefix, const char *key, const json_t *was,
                      const json_t *is)
{
    if (list->size > 0) SW_TRY(sw_buffer_append_text(list, "; "));
    SW_TRY(sw_buffer_append_text(list, prefix));
    SW_TRY(sw_buffer_append_text(list, key));
    SW_TRY(sw_buffer_append_text(list, " was "));
    SW_TRY(append_value(list, was));
    SW_TRY(sw_buffer_append_text(list, " and is now "));
    return append_value(list, is);
}

sw_status sw_note_difference(sw_buffer *list, const char *title, const json_t *was,
                             const json_t *is)
{
    return note(list, "", title, was, is);
}

bool sw_config_key_is_provenance(const char *key)
{
    return key[0] == '_' || strcmp(key, "transformers_version") == 0;
}

static sw_status note_config_key(sw_buffer *list, const char *key, const json_t *was,
                                 const json_t *is)
{
    if (sw_config_key_is_provenance(key) || json_equal(was, is)) return SW_OK;
    /* A saved config names the run's end token, and a change of that shows in the data's digest. */
    if (strcmp(key, SW_END_TOKEN_KEY) == 0) return SW_OK;
    return note(list, "the model's ", key, was, is);
}

sw_status sw_note_config_differences(sw_buffer *list, const json_t *was, const json_t *is)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)was, key, value)
        SW_TRY(note_config_key(list, key, value, json_object_get(is, key)));
    json_object_foreach ((json_t *)is, key, value)
        if (!json_object_get(was, key)) SW_TRY(note_config_key(list, key, NULL, value));
    return SW_OK;
}
