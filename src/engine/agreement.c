/* Checks that two models, on different ranks or on one, are laid out alike. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "engine/model.h"

typedef struct description {
    char text[400];
} description;

static description describe_param(const sw_layout *layout, int param, bool with_frozen)
{
    description result = {"absent"};
    const sw_param_info *info = sw_layout_param(layout, param);
    if (!info) return result;
    char shape[SW_MAX_DIMS * 22] = "";
    for (int dim = 0; dim < info->ndim; dim++)
        snprintf(shape + strlen(shape), sizeof shape - strlen(shape), "%s%" PRId64, dim ? ", " : "",
                 info->shape[dim]);
    const char *kind = layout->is_masterless[param] ? "masterless " : info->frozen ? "frozen " : "";
    /* Long names differ most often at their end. */
    const char *name = info->name + sw_max(0, (int64_t)strlen(info->name) - 160);
    snprintf(result.text, sizeof result.text, "%s%s [%s] in unit %d", with_frozen ? kind : "", name,
             shape, info->unit);
    return result;
}

static description describe_mesh(const sw_model *model)
{
    description result;
    const sw_mesh *mesh = &model->site.topology.mesh;
    snprintf(result.text, sizeof result.text, "%s %dx%d, %s reduction, %s%s",
             sw_strategy_name(mesh->strategy), mesh->replicate_count, mesh->shard_count,
             mesh->reduce == SW_REDUCE_EXACT ? "exact" : "fast", sw_dtype_name(model->site.dtype),
             model->site.offloads_shards ? ", offloaded" : "");
    return result;
}

/* Whether all ranks have the same first `count` tensors. */
static sw_status compare_params(const sw_model *model, sw_call call, int count, bool *same)
{
    uint64_t digest = 0;
    for (int param = 0; param < count; param++) {
        description text = describe_param(model->site.layout, param, true);
        digest = XXH3_64bits_withSeed(text.text, strlen(text.text), digest);
    }
    return sw_compare(model->site.comm, call, digest, same);
}

static sw_status check_params(const sw_model *model, sw_call call)
{
    int agreeing = 0, differing = 0;
    SW_TRY(sw_exchange(model->site.comm, call,
                       (sw_bytes){&model->site.layout->param_count, sizeof(int)}, false));
    for (int rank = 0; rank < sw_comm_size(model->site.comm); rank++)
        differing = (int)sw_max(differing, *(const int *)sw_exchanged(model->site.comm, rank).data);
    bool same;
    SW_TRY(compare_params(model, call, differing, &same));
    if (same) return SW_OK;
    while (differing - agreeing > 1) {
        int middle = agreeing + (differing - agreeing) / 2;
        SW_TRY(compare_params(model, call, middle, &same));
        *(same ? &agreeing : &differing) = middle;
    }
    char what[32];
    snprintf(what, sizeof what, "parameter %d", agreeing);
    return sw_check_same(model->site.comm, call, what,
                         describe_param(model->site.layout, agreeing, true).text);
}

sw_status sw_model_check_same(const sw_model *model, sw_call call)
{
    const sw_topology *topology = &model->site.topology;
    char units[48], sum_group[48];
    snprintf(sum_group, sizeof sum_group, "%d, in teams of %d%s", topology->sum_group,
             topology->team_size, topology->dealt_count ? " (dealt)" : "");
    snprintf(units, sizeof units, "%d", model->site.layout->unit_count);
    SW_TRY(sw_check_same(model->site.comm, call, "the set-up", describe_mesh(model).text));
    SW_TRY(sw_check_same(model->site.comm, call, "the sum group", sum_group));
    SW_TRY(check_params(model, call));
    SW_TRY(sw_check_same(model->site.comm, call, "the number of units", units));
    return sw_check_same(model->site.comm, call, "SHARDWRIGHT_TEST_DELAYS",
                         sw_comm_injects_delays(model->site.comm) ? "set" : "not set");
}

sw_status sw_model_check_alike(const sw_model *a, const sw_model *b, const char *call)
{
    if (a == b) return SW_FAIL(SW_ERR_ARGUMENT, "%s: the two models are the same one", call);
    if (a->site.comm != b->site.comm)
        return SW_FAIL(SW_ERR_MISMATCH, "%s: the two models have different communicators", call);
    if (a->site.topology.mesh.shard_count != b->site.topology.mesh.shard_count)
        return SW_FAIL(SW_ERR_MISMATCH, "%s: the meshes differ: one model is %s, the other %s",
                       call, describe_mesh(a).text, describe_mesh(b).text);
    for (int param = 0; param < sw_max(a->site.layout->param_count, b->site.layout->param_count);
         param++) {
        const sw_param_info *x = sw_layout_param(a->site.layout, param);
        const sw_param_info *y = sw_layout_param(b->site.layout, param);
        if (x && y && x->unit == y->unit && x->ndim == y->ndim && strcmp(x->name, y->name) == 0 &&
            memcmp(x->shape, y->shape, sizeof x->shape) == 0)
            continue;
        return SW_FAIL(
            SW_ERR_MISMATCH,
            "%s: the layouts differ: parameter %d is %s in one model but %s in the other", call,
            param, describe_param(a->site.layout, param, false).text,
            describe_param(b->site.layout, param, false).text);
    }
    return SW_OK;
}
