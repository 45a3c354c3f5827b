#include "tasks/labels.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/json.h"
#include "base/memory.h"

#define NAMES_KEY "id2label"

typedef struct short_text {
    char text[32];
} short_text;

static short_text key_of(int64_t id)
{
    short_text key;
    snprintf(key.text, sizeof key.text, "%" PRId64, id);
    return key;
}

/* `made` holds a name that isn't in the config as text. */
static sw_status name_of(const json_t *names, int64_t id, short_text *made, const char **name)
{
    const json_t *given = json_object_get(names, key_of(id).text);
    *name = json_is_string(given) ? json_string_value(given) : made->text;
    if (!names)
        snprintf(made->text, sizeof made->text, "LABEL_%" PRId64, id);
    else if (json_is_integer(given))
        *made = key_of(json_integer_value(given));
    else if (json_is_boolean(given))
        snprintf(made->text, sizeof made->text, "%s", json_is_true(given) ? "true" : "false");
    else if (!json_is_string(given))
        return SW_FAIL(SW_ERR_INPUT, "config.json: \"" NAMES_KEY "\" has no name for %" PRId64, id);
    return SW_OK;
}

sw_status sw_labels_read(const sw_arch *arch, sw_label_set **out)
{
    const sw_arch_facts *facts = sw_arch_get_facts(arch);
    const json_t *given = sw_json_member(sw_arch_config(arch), NAMES_KEY);
    size_t size = sizeof **out + (size_t)facts->class_count * sizeof(char *);
    short_text made;
    const char *name;
    *out = NULL;
    for (int64_t id = 0; id < facts->class_count; id++) {
        SW_TRY(name_of(given, id, &made, &name));
        size += strlen(name) + 1;
    }
    sw_label_set *labels = *out = sw_calloc(1, size);
    if (!labels) return SW_ERR_MEMORY;
    const char **names = (const char **)(labels + 1);
    char *text = (char *)(names + facts->class_count);
    for (int64_t id = 0; id < facts->class_count; id++) {
        (void)name_of(given, id, &made, &name);
        names[id] = text;
        text = stpcpy(text, name) + 1;
    }
    *labels =
        (sw_label_set){.names = names,
                       .count = facts->class_count,
                       .is_regression = facts->head == SW_HEAD_SEQUENCE && facts->class_count == 1};
    return SW_OK;
}

sw_status sw_labels_write(const sw_label_set *labels, sw_head_kind head, json_t *config)
{
    json_t *names = json_object(), *ids = json_object();
    int failed = 0;
    for (int64_t id = 0; id < labels->count; id++) {
        failed |= json_object_set_new(names, key_of(id).text, json_string(labels->names[id]));
        failed |= json_object_set_new(ids, labels->names[id], json_integer(id));
    }
    failed |= json_object_set_new(config, NAMES_KEY, names);
    failed |= json_object_set_new(config, "label2id", ids);
    json_object_del(config, "num_labels");
    json_object_del(config, "_num_labels");
    json_object_del(config, "problem_type");
    if (head == SW_HEAD_SEQUENCE)
        failed |= json_object_set_new(
            config, "problem_type",
            json_string(labels->is_regression ? "regression" : "single_label_classification"));
    return failed ? SW_FAIL(SW_ERR_MEMORY, "out of memory while naming the labels") : SW_OK;
}

sw_labels_text sw_labels_describe(const sw_label_set *labels)
{
    sw_labels_text out = {"regression"};
    if (labels->is_regression) return out;
    size_t length =
        (size_t)snprintf(out.text, sizeof out.text, "%" PRId64 " labels", labels->count);
    for (int64_t id = 0; id < labels->count; id++) {
        bool fits = length + strlen(labels->names[id]) + sizeof ", , ..." < sizeof out.text / 2;
        length += (size_t)snprintf(out.text + length, sizeof out.text - length, "%s %s",
                                   id ? "," : ":", fits ? labels->names[id] : "...");
        if (!fits) break;
    }
    for (char *at = out.text; *at; at++)
        if ((unsigned char)*at < ' ') *at = ' ';
    return out;
}
