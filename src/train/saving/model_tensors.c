#include "train/saving/model_tensors.h"

#include <stdio.h>
#include <string.h>

#include "hub/companions.h"
#include "train/source/peft_config.h"

static sw_status add_merged(sw_tensor_list *list, const sw_arch *arch, int param)
{
    const sw_param_info *info = sw_layout_param(sw_arch_layout(arch), param);
    const sw_adapted_layer *layer = sw_arch_adapted_layer(arch, param);
    sw_listed_tensor tensor = {info->name, info->ndim, info->shape, .handle = param};
    if (layer)
        tensor.merge = (sw_merge){layer->a, layer->b, sw_arch_lora(arch)->rank, layer->scale,
                                  layer->inputs_first};
    return sw_tensor_list_add(list, tensor);
}

sw_status sw_list_model(sw_tensor_list *list, const sw_arch *arch)
{
    const sw_layout *layout = sw_arch_layout(arch);
    for (int unit = 0; unit < sw_layout_unit_count(layout); unit++)
        for (int param = 0; param < sw_layout_param_count(layout); param++)
            if (sw_layout_param(layout, param)->unit == unit && !sw_arch_is_adapter(arch, param))
                SW_TRY(add_merged(list, arch, param));
    return SW_OK;
}

static sw_status add_for_peft(sw_tensor_list *list, const sw_arch *arch, int param)
{
    const sw_layout *layout = sw_arch_layout(arch);
    const sw_param_info *info = sw_layout_param(layout, param);
    const char *leaf = strrchr(info->name, '.') + 1;
    int module_length = (int)(leaf - info->name);
    char name[2 * SW_NAME_CAPACITY];
    snprintf(name, sizeof name, "%.*slora_A.weight", module_length, info->name);
    bool is_wrapped = sw_layout_find(layout, name) >= 0;
    snprintf(name, sizeof name, SW_PEFT_PREFIX "%.*s%s%s", module_length, info->name,
             is_wrapped ? SW_BASE_LAYER : "", leaf);
    return sw_tensor_list_add(list,
                              (sw_listed_tensor){name, info->ndim, info->shape, .handle = param});
}

sw_status sw_list_adapter(sw_tensor_list *list, const sw_arch *arch, const bool *holds)
{
    for (int param = 0; param < sw_layout_param_count(sw_arch_layout(arch)); param++)
        if (holds[param]) SW_TRY(add_for_peft(list, arch, param));
    return sw_tensor_list_lay_out(list, SW_ADAPTER_WEIGHTS_FILE);
}
