#include "train/source/weights.h"

#include <dirent.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "train/source/stored.h"

typedef struct loader {
    const sw_arch *arch;
    uint64_t seed;
    sw_stored weights;               /* without files when starting from scratch */
    const sw_stored_tensor **stored; /* by parameter; NULL for one to initialise */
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

static sw_status match_tensor(loader *state, const char *folder, int param)
{
    sw_spellings spellings;
    sw_arch_param_spellings(state->arch, param, &spellings);
    const sw_stored_tensor *tensor = sw_stored_find(&state->weights, &spellings);
    if (!tensor && spellings.optional) return SW_OK;
    if (!tensor)
        return SW_FAIL(SW_ERR_INPUT, "the safetensors weights in %s lack %s", folder,
                       spellings.names[0]);

    const sw_param_info *info = sw_layout_param(sw_arch_layout(state->arch), param);
    shape_text found = describe_shape(tensor->dim_count, tensor->shape);
    shape_text wanted = describe_shape(info->ndim, info->shape);
    if (strcmp(found.text, wanted.text) != 0)
        return SW_FAIL(SW_ERR_INPUT, "%s: %s has shape [%s], but config.json implies [%s]",
                       sw_safetensors_path(state->weights.files, tensor), tensor->name, found.text,
                       wanted.text);
    state->stored[param] = tensor;
    return SW_OK;
}

static sw_status report_unmatched(const loader *state, const sw_observer *observer)
{
    const sw_layout *layout = sw_arch_layout(state->arch);
    int param_count = sw_layout_param_count(layout), lacking_count = 0;
    const char *lacking = NULL;
    for (int param = 0; param < param_count; param++)
        if (!state->stored[param] && lacking_count++ == 0)
            lacking = sw_layout_param(layout, param)->name;
    if (lacking)
        sw_observer_noticef(
            observer, "warning: %d tensors are not in the weights and start afresh, such as %s",
            lacking_count, lacking);
    return sw_stored_report_unused(&state->weights, state->arch, observer);
}

static sw_status open_weights(loader *state, const sw_source *source, bool from_scratch,
                              const sw_observer *observer)
{
    int param_count = sw_layout_param_count(sw_arch_layout(state->arch));
    state->stored = sw_calloc((size_t)param_count, sizeof *state->stored);
    if (!state->stored) return SW_ERR_MEMORY;

    const char *folder = source->folder.text;
    if (from_scratch || !folder[0]) return SW_OK;
    if (!sw_safetensors_in_folder(folder)) return refuse_other_weights(folder);
    SW_TRY(sw_stored_open(folder, &source->headers, &state->weights));
    for (int param = 0; param < param_count; param++) SW_TRY(match_tensor(state, folder, param));
    return report_unmatched(state, observer);
}

static sw_status fill_shard(void *user, int param, const sw_shard *shard)
{
    const loader *state = user;
    if (state->stored[param])
        return sw_safetensors_read_f32(state->weights.files, state->stored[param], shard->offset,
                                       shard->elem_count, shard->data);
    sw_arch_init_shard(state->arch, state->seed, param, shard);
    return SW_OK;
}

sw_status sw_weights_create_model(sw_comm *comm, const sw_source *source,
                                  const sw_settings *settings, const sw_observer *observer,
                                  sw_model **out, bool *loaded)
{
    loader state = {.arch = source->arch, .seed = (uint64_t)settings->seed};
    sw_model_config config = sw_settings_model_config(settings);
    config.init = settings->skips_weights ? NULL : fill_shard;
    config.init_user = &state;
    *out = NULL;

    bool reads_nothing = settings->from_scratch || settings->skips_weights;
    sw_status status = sw_comm_agree(comm, open_weights(&state, source, reads_nothing, observer));
    *loaded = state.weights.files != NULL;
    if (status == SW_OK)
        status = sw_comm_check_same(comm, "the model's weights", *loaded ? "present" : "absent");
    /* Hosts with different processors would choose different defaults. */
    if (status == SW_OK)
        status = sw_comm_broadcast(comm, &config.compute_dtype, sizeof config.compute_dtype, 0);
    if (status == SW_OK) status = sw_model_create(comm, sw_arch_layout(source->arch), &config, out);

    sw_stored_close(&state.weights);
    sw_free(state.stored);
    return status;
}
