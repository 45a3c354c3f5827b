#include "train/reports/metrics_file.h"

#include <stdio.h>
#include <stdlib.h>

#include "train/reports/metrics.h"

/* `changes` may be NULL. */
static sw_status find_cut(FILE *file, int64_t step, int64_t *kept_bytes, sw_buffer *changes)
{
    char *line = NULL;
    size_t capacity = 0;
    bool is_past = false;
    sw_status status = SW_OK;
    for (ssize_t size; status == SW_OK && (size = getline(&line, &capacity, file)) > 0 &&
                       line[size - 1] == '\n';) {
        json_t *entry = json_loadb(line, (size_t)size, 0, NULL);
        is_past |= json_integer_value(json_object_get(entry, "step")) > step;
        if (!is_past) *kept_bytes += size;
        if (is_past && changes && sw_metrics_is(entry, "ranks")) {
            json_integer_set(json_object_get(entry, "step"), step);
            status = sw_metrics_format(entry, changes);
        }
        json_decref(entry);
    }
    free(line);
    return status;
}

sw_status sw_metrics_file_rewind(sw_file *metrics, int64_t step, bool keeps_changes)
{
    FILE *file = fopen(sw_file_path(metrics), "re");
    if (!file) return SW_FAIL_ERRNO(SW_ERR_SYSTEM, "cannot read %s", sw_file_path(metrics));
    int64_t kept_bytes = 0;
    sw_buffer changes = {0};
    sw_status status = find_cut(file, step, &kept_bytes, keeps_changes ? &changes : NULL);
    if (status == SW_OK && ferror(file))
        status = SW_FAIL_ERRNO(SW_ERR_SYSTEM, "cannot read %s", sw_file_path(metrics));
    fclose(file);
    if (status == SW_OK) status = sw_file_truncate(metrics, kept_bytes);
    if (status == SW_OK && changes.size)
        status = sw_file_append(metrics, changes.data, changes.size);
    sw_buffer_free(&changes);
    return status;
}
