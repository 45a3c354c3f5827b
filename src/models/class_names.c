#include "models/class_names.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

/* By kind of head: the usual ending, and another. */
static const char *const endings[SW_HEAD_KIND_COUNT][2] = {{"ForCausalLM", "LMHeadModel"},
                                                           {"ForMaskedLM", "ForPreTraining"},
                                                           {"ForSequenceClassification"},
                                                           {"ForTokenClassification"}};

/* By the ending, since wrappers and ports put their own names first: FSDPLlamaForCausalLM. */
static bool ends_with(const char *name, const char *ending)
{
    return ending && strlen(name) >= strlen(ending) &&
           strcasecmp(name + strlen(name) - strlen(ending), ending) == 0;
}

static int kind_of(const sw_family *family, const char *name)
{
    for (int kind = 0; kind < SW_HEAD_KIND_COUNT; kind++) {
        bool applies = kind >= SW_HEAD_SEQUENCE || kind == (int)family->usual_head;
        if (applies && (ends_with(name, endings[kind][0]) || ends_with(name, endings[kind][1])))
            return kind;
    }
    return SW_HEAD_FROM_CONFIG;
}

int sw_class_names_read(const sw_family *family, const json_t *config, char *other_class)
{
    int named = SW_HEAD_FROM_CONFIG;
    if (!family->class_stem) return named;
    char bare[SW_NAME_CAPACITY];
    snprintf(bare, sizeof bare, "%sModel", family->class_stem);
    const json_t *classes = json_object_get(config, "architectures");
    size_t count = json_is_array(classes) ? json_array_size(classes) : 1;
    for (size_t i = 0; i < count; i++) {
        const char *name =
            json_string_value(json_is_array(classes) ? json_array_get(classes, i) : classes);
        if (!name || ends_with(name, bare)) continue;
        int kind = kind_of(family, name);
        if (kind == SW_HEAD_FROM_CONFIG) snprintf(other_class, SW_NAME_CAPACITY, "%s", name);
        /* A classifier comes before a language model, which would drop its head unasked. */
        if (kind > named) named = kind;
    }
    return named;
}

json_t *sw_class_names_make(const sw_family *family, sw_head_kind kind, const sw_head_form *form)
{
    if (form->class_name) return json_pack("[s]", form->class_name);
    return json_pack("[s+]", family->class_stem, endings[kind][0]);
}
