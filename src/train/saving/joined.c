#include "train/saving/joined.h"

#include "base/json.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "hub/companions.h"
#include "train/saving/output.h"
#include "train/saving/saver.h"
#include "train/source/locate.h"

#define CHUNK_ELEMS ((int64_t)1 << 20)
#define F32_BYTES ((int64_t)sizeof(float))

static sw_status read_json(sw_checkpoint *checkpoint, const char *name, json_t **out)
{
    const char *text;
    size_t size;
    SW_TRY(sw_checkpoint_file(checkpoint, name, &text, &size));
    if (!text) return SW_FAIL(SW_ERR_INPUT, "%s has no %s", sw_checkpoint_path(checkpoint), name);
    return sw_json_parse(text, size, name, out);
}

static sw_status create_arch(const json_t *config, const sw_peft_config *peft, sw_arch **out)
{
    sw_lora lora = peft->lora;
    lora.target_count = json_array_size(peft->targets);
    const char **targets = sw_calloc(lora.target_count, sizeof *targets);
    if (!targets) return SW_ERR_MEMORY;
    for (size_t i = 0; i < lora.target_count; i++)
        targets[i] = json_string_value(json_array_get(peft->targets, i));
    lora.targets = targets;
    sw_arch_options options = SW_ARCH_OPTIONS_INIT;
    options.lora = &lora;
    sw_status status = sw_arch_create(config, options, out);
    sw_free((void *)targets);
    return status;
}

static sw_status read_arch(sw_checkpoint *checkpoint, sw_arch **out)
{
    sw_path name;
    json_t *config = NULL, *json = NULL;
    sw_peft_config peft;
    sw_status status = sw_carried_name(SW_OUTPUT_ADAPTER, SW_ADAPTER_CONFIG_FILE, &name);
    if (status == SW_OK) status = read_json(checkpoint, name.text, &json);
    if (status == SW_OK) status = read_json(checkpoint, SW_CONFIG_FILE, &config);
    if (status == SW_OK) status = sw_peft_config_parse(json, name.text, &peft);
    if (status == SW_OK) status = create_arch(config, &peft, out);
    json_decref(config);
    json_decref(json);
    return status;
}

static sw_status locate(const sw_base_record *record, const char *model,
                        const sw_observer *observer, sw_path *folder)
{
    const char *was = record->folder, *name = record->name;
    if (!model && sw_safetensors_in_folder(was)) return sw_path_format(folder, "%s", was);
    sw_hub_options hub = {.observer = *observer};
    if (model) SW_TRY(sw_locate_model(model, &hub, folder));
    if (model && sw_adapter_in_folder(folder->text)) {
        sw_path adapter = *folder, base_name;
        SW_TRY(sw_locate_base(adapter.text, &hub, &base_name, folder));
    }
    if (model && folder->text[0] && sw_safetensors_in_folder(folder->text)) return SW_OK;
    if (model) return SW_FAIL(SW_ERR_INPUT, "--model %s has no weights", model);
    if (sw_hub_is_name(name) && sw_locate_model(name, &hub, folder) == SW_OK) return SW_OK;
    return SW_FAIL(SW_ERR_INPUT,
                   "the checkpoint has only an adapter, and the weights of its base %s are no "
                   "longer in %s; say where they are with --model",
                   sw_hub_is_name(name) ? name : "model", was);
}

static const sw_stored_tensor *find_in_base(const sw_joined *self, int param)
{
    sw_spellings spellings;
    sw_arch_param_spellings(self->arch, param, &spellings);
    return sw_stored_find(&self->base, &spellings);
}

static sw_status check_base(sw_joined *self, const sw_base_record *record, float *values)
{
    const char *folder = self->folder.text;
    const sw_layout *layout = sw_arch_layout(self->arch);
    uint64_t digest = 0;
    for (int param = 0; param < sw_layout_param_count(layout); param++) {
        const sw_param_info *info = sw_layout_param(layout, param);
        self->holds[param] = sw_checkpoint_find(self->checkpoint, self->part, info->name) >= 0;
        if (self->holds[param]) continue;
        const sw_stored_tensor *tensor = find_in_base(self, param);
        if (!tensor || tensor->elem_count != info->elem_count)
            return sw_base_record_check(record, folder, NULL);
        for (int64_t at = 0; at < info->elem_count; at += CHUNK_ELEMS) {
            int64_t count = sw_min(info->elem_count - at, CHUNK_ELEMS);
            SW_TRY(sw_safetensors_read_f32(self->base.files, tensor, at, count, values));
            digest += sw_base_digest(info->name, at, count, values);
        }
    }
    return sw_base_record_check(record, folder, &digest);
}

sw_status sw_joined_open(sw_joined *joined, sw_checkpoint *checkpoint, const char *part,
                         const sw_base_record *record, const char *model,
                         const sw_observer *observer)
{
    *joined = (sw_joined){.checkpoint = checkpoint, .part = part};
    SW_TRY(read_arch(checkpoint, &joined->arch));
    SW_TRY(locate(record, model, observer, &joined->folder));
    SW_TRY(sw_stored_open(joined->folder.text, &(sw_buffer){0}, &joined->base));
    size_t count = (size_t)sw_layout_param_count(sw_arch_layout(joined->arch));
    joined->holds = sw_calloc(count, sizeof *joined->holds);
    float *values = sw_calloc(CHUNK_ELEMS, sizeof *values);
    sw_status status = joined->holds && values ? check_base(joined, record, values) : SW_ERR_MEMORY;
    sw_free(values);
    return status;
}

sw_status sw_joined_read(const sw_joined *joined, int param, int64_t first_byte, int64_t size_bytes,
                         void *to)
{
    if (!joined->holds[param])
        return sw_safetensors_read_f32(joined->base.files, find_in_base(joined, param),
                                       first_byte / F32_BYTES, size_bytes / F32_BYTES, to);
    const char *name = sw_layout_param(sw_arch_layout(joined->arch), param)->name;
    int index = sw_checkpoint_find(joined->checkpoint, joined->part, name);
    return sw_checkpoint_read(joined->checkpoint, index, first_byte, size_bytes, to);
}

void sw_joined_close(sw_joined *joined)
{
    sw_stored_close(&joined->base);
    sw_free(joined->holds);
    sw_arch_destroy(joined->arch);
}
