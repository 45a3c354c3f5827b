#include "train/source/weights.h"

#include <dirent.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "comm/comm.h"
#include "train/source/added_tokens.h"

typedef struct origin {
    const sw_safetensors *files;
    const sw_stored_tensor *tensor; /* NULL for a parameter to initialise */
} origin;

typedef struct loader {
    const sw_source *source;
    uint64_t seed;
    sw_stored weights;    /* without files when starting from scratch */
    origin *origins;      /* by parameter */
    uint64_t base_digest; /* of this rank's shards */
} loader;

typedef struct shape_text {
    char text[SW_MAX_DIMS * 24];
} shape_text;

static shape_text describe_shape(int ndim, const int64_t *shape)
{
    shape_text out = {""};
    size_t length = 0;
    for (int i = 0; i < ndim; i++)
        length += (size_t)snprintf(out.text + length, sizeof out.text - length, "%s%" PRId64,
                                   i ? ", " : "", shape[i]);
    return out;
}

/* Weights that we can't read must not pass for no weights, or training would start from scratch. */
static sw_status refuse_other_weights(const char *folder)
{
    static const char *const patterns[] = {"*.safetensors*", "pytorch_model*.bin", "tf_model*.h5",
                                           "flax_model*.msgpack"};
    DIR *listing = opendir(folder);
    if (!listing) return SW_FAIL_ERRNO(SW_ERR_INPUT, "%s", folder);
    sw_status status = SW_OK;
    for (const struct dirent *entry; status == SW_OK && (entry = readdir(listing));)
        for (size_t i = 0; i < SW_COUNT_OF(patterns); i++)
            if (fnmatch(patterns[i], entry->d_name, 0) == 0)
                status =
                    SW_FAIL(SW_ERR_INPUT,
                            "%s has %s, but no readable " SW_SAFETENSORS_FILE
                            " or " SW_SAFETENSORS_INDEX_FILE "; supply one, or pass --from-scratch",
                            folder, entry->d_name);
    closedir(listing);
    return status;
}

static sw_status check_shape(const sw_source *source, int param, origin from)
{
    const sw_param_info *info = sw_layout_param(sw_arch_layout(source->arch), param);
    shape_text found = describe_shape(from.tensor->dim_count, from.tensor->shape);
    shape_text wanted = describe_shape(info->ndim, info->shape);
    if (strcmp(found.text, wanted.text) == 0 || sw_source_outgrows(source, param, from.tensor))
        return SW_OK;
    bool is_factor = sw_arch_is_adapter(source->arch, param);
    bool is_for_labels = !is_factor && source->labels && info->shape[0] == source->labels->count &&
                         sw_arch_param_is_in_head(source->arch, param);
    return SW_FAIL(SW_ERR_INPUT, "%s: %s has shape [%s], but %s [%s]%s",
                   sw_safetensors_path(from.files, from.tensor), from.tensor->name, found.text,
                   is_factor ? "the adapter's rank and its base imply" : "config.json implies",
                   wanted.text,
                   is_for_labels ? "; the head is for another count of labels, so correct "
                                   "\"id2label\", or train with --new-head"
                                 : "");
}

static sw_status match_tensor(loader *state, int param)
{
    const sw_source *source = state->source;
    sw_spellings spellings;
    sw_arch_param_spellings(source->arch, param, &spellings);
    if (spellings.is_fresh) return SW_OK;
    origin from = {source->adapter.weights.files,
                   sw_stored_find(&source->adapter.weights, &spellings)};
    if (!from.tensor && sw_arch_is_adapter(source->arch, param)) return SW_OK;
    if (!from.tensor)
        from = (origin){state->weights.files, sw_stored_find(&state->weights, &spellings)};
    if (!from.tensor && spellings.optional) return SW_OK;
    if (!from.tensor)
        return SW_FAIL(SW_ERR_INPUT, "the safetensors weights in %s lack %s", source->folder.text,
                       spellings.names[0]);
    state->origins[param] = from;
    return check_shape(source, param, from);
}

static sw_status report_unmatched(const loader *state, const sw_observer *observer)
{
    const sw_arch *arch = state->source->arch;
    const sw_layout *layout = sw_arch_layout(arch);
    sw_names fresh = {0}, unused = {0};
    for (int param = 0; param < sw_layout_param_count(layout); param++)
        if (!state->origins[param].tensor && !sw_arch_is_adapter(arch, param))
            sw_names_add(&fresh, sw_layout_param(layout, param)->name);
    if (fresh.count > 0)
        sw_observer_noticef(observer, "warning: %" PRId64 " tensor%s afresh: %s", fresh.count,
                            fresh.count == 1 ? " starts" : "s start", fresh.text);
    SW_TRY(sw_stored_find_unused(&state->weights, arch, true, &unused));
    if (unused.count > 0)
        sw_observer_noticef(observer,
                            "warning: the model leaves %" PRId64
                            " stored tensor%s unused, and a saved model will lack %s: %s",
                            unused.count, sw_plural(unused.count),
                            unused.count == 1 ? "it" : "them", unused.text);
    return SW_OK;
}

static sw_status open_weights(loader *state, bool reads_nothing, const sw_observer *observer)
{
    const sw_source *source = state->source;
    int param_count = sw_layout_param_count(sw_arch_layout(source->arch));
    state->origins = sw_calloc((size_t)param_count, sizeof *state->origins);
    if (!state->origins) return SW_ERR_MEMORY;

    const char *folder = source->folder.text;
    if (reads_nothing || !folder[0]) return SW_OK;
    if (!sw_safetensors_in_folder(folder)) {
        SW_TRY(refuse_other_weights(folder));
        if (!source->adapter.holds) return SW_OK;
        return SW_FAIL(SW_ERR_INPUT, "%s has no weights, and an adapter needs those of its base",
                       folder);
    }
    SW_TRY(sw_stored_open(folder, &source->headers, &state->weights));
    for (int param = 0; param < param_count; param++) SW_TRY(match_tensor(state, param));
    return report_unmatched(state, observer);
}

static sw_status fill_shard(void *user, int param, const sw_shard *shard)
{
    loader *state = user;
    const sw_source *source = state->source;
    origin from = state->origins[param];
    if (!from.tensor) {
        sw_arch_init_shard(source->arch, state->seed, param, shard);
        return SW_OK;
    }
    SW_TRY(sw_read_with_added_rows(from.files, from.tensor, shard));
    if (source->adapter.holds && !source->adapter.holds[param])
        state->base_digest +=
            sw_base_digest(sw_layout_param(sw_arch_layout(source->arch), param)->name,
                           shard->offset, shard->elem_count, shard->data);
    return SW_OK;
}

/* Only the first replica has read any shards. */
static sw_status add_up_digests(sw_comm *comm, uint64_t mine, uint64_t *sum)
{
    SW_TRY(sw_exchange(comm, (sw_call){"summing the base's checksum", 0},
                       (sw_bytes){&mine, sizeof mine}, false));
    *sum = 0;
    for (int rank = 0; rank < sw_comm_size(comm); rank++)
        *sum += *(const uint64_t *)sw_exchanged(comm, rank).data;
    return SW_OK;
}

sw_status sw_weights_create_model(sw_comm *comm, sw_source *source, const sw_settings *settings,
                                  const sw_observer *observer, sw_model **out, bool *loaded)
{
    loader state = {.source = source, .seed = (uint64_t)settings->seed};
    bool skips_weights = settings->skips_weights && !source->adapter.holds;
    sw_model_config config = sw_settings_model_config(settings);
    config.init = skips_weights ? NULL : fill_shard;
    config.init_user = &state;
    *out = NULL;

    const sw_observer *told = settings->skips_weights ? &(sw_observer){0} : observer;
    sw_status status =
        sw_comm_agree(comm, open_weights(&state, settings->from_scratch || skips_weights, told));
    *loaded = state.weights.files != NULL;
    if (status == SW_OK)
        status = sw_comm_check_same(comm, "the model's weights", *loaded ? "present" : "absent");
    /* Hosts with different processors would choose different defaults. */
    if (status == SW_OK)
        status = sw_comm_broadcast(comm, &config.compute_dtype, sizeof config.compute_dtype, 0);
    if (status == SW_OK) status = sw_model_create(comm, sw_arch_layout(source->arch), &config, out);
    if (status == SW_OK && source->adapter.holds)
        status = add_up_digests(comm, state.base_digest, &source->adapter.base_digest);

    sw_stored_close(&state.weights);
    sw_free(state.origins);
    return status;
}
