#include "train/export.h"

#include <math.h>

#include "base/json.h"
#include "base/memory.h"
#include "safetensors/safetensors.h"

static sw_status declare_unit(sw_safetensors_writer *writer, const sw_layout *layout, int unit)
{
    for (int param = 0; param < sw_layout_param_count(layout); param++) {
        const sw_param_info *info = sw_layout_param(layout, param);
        if (info->unit == unit)
            SW_TRY(
                sw_safetensors_writer_declare(writer, info->name, "F32", info->ndim, info->shape));
    }
    return SW_OK;
}

static sw_status append_tensor(sw_safetensors_writer *writer, const sw_param_info *info,
                               const float *weights)
{
    /* The last step has no later loss that would show this. */
    for (int64_t i = 0; i < info->elem_count; i++)
        if (!isfinite(weights[i]))
            return SW_FAIL(SW_ERR_NUMERIC, "%s is not finite, so the model was not saved",
                           info->name);
    return sw_safetensors_writer_append(writer, weights, (size_t)info->elem_count * sizeof(float));
}

static sw_status append_unit(sw_safetensors_writer *writer, sw_model *model, int unit)
{
    const sw_layout *layout = sw_model_layout(model);
    for (int param = 0; param < sw_layout_param_count(layout); param++) {
        const sw_param_info *info = sw_layout_param(layout, param);
        if (info->unit != unit) continue;
        float *weights = sw_calloc((size_t)info->elem_count, sizeof *weights);
        sw_status status = weights ? sw_param_read(model, param, weights) : SW_ERR_MEMORY;
        if (status == SW_OK) status = append_tensor(writer, info, weights);
        sw_free(weights);
        SW_TRY(status);
    }
    return SW_OK;
}

static sw_status write_weights(sw_model *model, const char *path)
{
    const sw_layout *layout = sw_model_layout(model);
    int unit_count = sw_layout_unit_count(layout);
    sw_safetensors_writer *writer = NULL;
    sw_status status = sw_safetensors_writer_create(path, &writer);
    for (int unit = 0; status == SW_OK && unit < unit_count; unit++)
        status = declare_unit(writer, layout, unit);
    for (int unit = 0; status == SW_OK && unit < unit_count; unit++)
        status = append_unit(writer, model, unit);
    if (status == SW_OK) status = sw_safetensors_writer_finish(writer);
    sw_safetensors_writer_destroy(writer);
    return status;
}

typedef struct contents {
    const sw_source *source;
    sw_model *model;
} contents;

static sw_status write_folder(void *context, const char *folder)
{
    const sw_source *source = ((contents *)context)->source;
    sw_path config, weights;
    SW_TRY(sw_path_format(&config, "%s/config.json", folder));
    SW_TRY(sw_path_format(&weights, "%s/" SW_SAFETENSORS_FILE, folder));
    SW_TRY(sw_json_write(config.text, sw_arch_config(source->arch)));
    if (source->tokenizer) SW_TRY(sw_tokenizer_save(source->tokenizer, folder));
    return write_weights(((contents *)context)->model, weights.text);
}

sw_status sw_publish_folder(const char *folder,
                            sw_status (*fill)(void *context, const char *folder), void *context)
{
    sw_path partial;
    SW_TRY(sw_path_format(&partial, "%s.partial", folder));
    SW_TRY(sw_path_remove(partial.text)); /* left by a run that was killed here */
    sw_status status = sw_dir_create(partial.text);
    if (status == SW_OK) status = fill(context, partial.text);
    if (status == SW_OK) return sw_dir_replace(partial.text, folder);
    (void)sw_path_remove(partial.text);
    return status;
}

sw_status sw_export_model(const sw_source *source, sw_model *model, const char *folder)
{
    sw_comm *comm = sw_model_comm(model);
    if (sw_comm_rank(comm) != 0) return sw_comm_agree(comm, SW_OK);
    return sw_comm_agree(comm, sw_publish_folder(folder, write_folder, &(contents){source, model}));
}
