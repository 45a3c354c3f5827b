#include "models/lora_choice.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/numbers.h"

#define LIST_CAPACITY 256

float sw_lora_scale(const sw_lora *lora)
{
    double rank = (double)lora->rank;
    return (float)(lora->alpha / (lora->uses_rslora ? sqrt(rank) : rank));
}

static sw_status check_numbers(const sw_lora *lora)
{
    if (lora->rank < 1 || lora->rank > SW_LORA_MAX_RANK)
        return SW_FAIL(SW_ERR_INPUT, "LoRA's rank is %" PRId64 ", and must be from 1 to %d",
                       lora->rank, SW_LORA_MAX_RANK);
    if (!(lora->alpha > 0) || !isnormal(sw_lora_scale(lora)))
        return SW_FAIL(SW_ERR_INPUT,
                       "LoRA's alpha is %g, and must be above 0 and within fp32's range",
                       lora->alpha);
    if (!(lora->dropout >= 0 && lora->dropout < 1))
        return SW_FAIL(SW_ERR_INPUT, "LoRA's dropout is %g, and must be from 0 to below 1",
                       lora->dropout);
    return SW_OK;
}

sw_status sw_lora_copy(const sw_lora *lora, sw_lora **out)
{
    SW_TRY(check_numbers(lora));
    size_t count = lora->target_count, size_bytes = sizeof *lora + count * sizeof(char *);
    for (size_t i = 0; i < count; i++) size_bytes += strlen(lora->targets[i]) + 1;
    sw_lora *copy = *out = sw_calloc(1, size_bytes);
    if (!copy) return SW_ERR_MEMORY;
    char **targets = (char **)(copy + 1), *text = (char *)(targets + count);
    for (size_t i = 0; i < count; i++) {
        size_t text_bytes = strlen(lora->targets[i]) + 1;
        targets[i] = memcpy(text, lora->targets[i], text_bytes);
        text += text_bytes;
    }
    *copy = *lora;
    copy->targets = (const char *const *)targets;
    return SW_OK;
}

bool sw_lora_has_ending(const char *name, size_t length, const char *ending, size_t size)
{
    return size <= length && memcmp(name + length - size, ending, size) == 0 &&
           (size == length || name[length - size - 1] == '.');
}

static bool matches(const char *target, const char *module)
{
    return sw_lora_has_ending(module, strlen(module), target, strlen(target));
}

/* PEFT trains these whole, as modules_to_save, and gives them no adapters. */
static bool is_in_classifier(const char *name)
{
    static const char *const heads[] = {SW_LORA_CLASSIFIER_MODULES};
    size_t length = strcspn(name, ".");
    for (size_t i = 0; i < SW_COUNT_OF(heads); i++)
        if (length == strlen(heads[i]) && strncmp(name, heads[i], length) == 0) return true;
    return false;
}

static bool means_all(const char *target)
{
    return strcmp(target, SW_LORA_ALL_LINEAR) == 0;
}

bool sw_lora_adapts(const sw_lora *lora, const char *module, bool is_in_block)
{
    if (is_in_classifier(module)) return false;
    for (size_t i = 0; i < lora->target_count; i++)
        if (means_all(lora->targets[i]) || matches(lora->targets[i], module)) return true;
    return lora->target_count == 0 && is_in_block;
}

/* The module whose weight is `name`, or an empty string. */
static const char *module_of(const char *name, char module[SW_NAME_CAPACITY])
{
    int length = name && matches("weight", name) ? (int)(strlen(name) - strlen(".weight")) : 0;
    snprintf(module, SW_NAME_CAPACITY, "%.*s", length, name ? name : "");
    return module;
}

/* What follows the number of the module's block, or all its name. */
static const char *within_block(const sw_layout *layout, int param, const char *module)
{
    int unit = sw_layout_param(layout, param)->unit;
    const char *block = sw_layout_unit_name(layout, unit);
    bool is_within = unit != SW_ROOT_UNIT && strncmp(module, block, strlen(block)) == 0;
    return is_within ? module + strlen(block) + 1 : module;
}

/* The layers that can have an adapter, with those of all blocks under one name. */
static void list_layers(const sw_layout *layout, const sw_param_traits *traits,
                        char list[LIST_CAPACITY])
{
    list[0] = '\0';
    for (int param = 0; param < sw_layout_param_count(layout); param++) {
        char module[SW_NAME_CAPACITY], entry[SW_NAME_CAPACITY + 2];
        module_of(sw_layout_param(layout, param)->name, module);
        if (!traits[param].is_adaptable || is_in_classifier(module)) continue;
        snprintf(entry, sizeof entry, " %s,", within_block(layout, param, module));
        size_t length = strlen(list);
        if (!strstr(list, entry)) snprintf(list + length, LIST_CAPACITY - length, "%s", entry);
    }
}

static sw_status refuse(const char *target, const char *module, const sw_layout *layout,
                        const sw_param_traits *traits)
{
    char list[LIST_CAPACITY];
    list_layers(layout, traits, list);
    if (!module)
        return SW_FAIL(SW_ERR_INPUT,
                       "the LoRA target \"%s\" is no linear layer of this model; choose among%s "
                       "their endings after a dot, and " SW_LORA_ALL_LINEAR,
                       target, list);
    return SW_FAIL(
        SW_ERR_INPUT,
        "the LoRA target \"%s\" names %s, but embeddings, norms and the output head can't "
        "have adapters; choose among%s their endings after a dot, and " SW_LORA_ALL_LINEAR,
        target, module, list);
}

static sw_status check_target(const char *target, const sw_layout *layout,
                              const sw_param_traits *traits)
{
    int adapted_count = 0, whole = -1;
    char module[SW_NAME_CAPACITY];
    for (int param = 0; target[0] && param < sw_layout_param_count(layout); param++) {
        if (traits[param].is_adapter) continue;
        if (matches(target, module_of(traits[param].alias, module)))
            return refuse(target, module, layout, traits);
        if (!matches(target, module_of(sw_layout_param(layout, param)->name, module))) continue;
        if (is_in_classifier(module))
            whole = param;
        else if (traits[param].is_adaptable)
            adapted_count++;
        else
            return refuse(target, module, layout, traits);
    }
    if (adapted_count > 0) return SW_OK;
    return refuse(target,
                  whole < 0 ? NULL : module_of(sw_layout_param(layout, whole)->name, module),
                  layout, traits);
}

sw_status sw_lora_finish(const sw_lora *lora, sw_layout *layout, const sw_param_traits *traits)
{
    for (size_t i = 0; i < lora->target_count; i++)
        if (!means_all(lora->targets[i])) SW_TRY(check_target(lora->targets[i], layout, traits));
    for (int param = 0; param < sw_layout_param_count(layout); param++)
        if (!traits[param].is_adapter && !is_in_classifier(sw_layout_param(layout, param)->name))
            SW_TRY(sw_layout_set_frozen(layout, param, true));
    return SW_OK;
}
