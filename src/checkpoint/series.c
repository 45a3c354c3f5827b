#include "checkpoint/series.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/memory.h"

#define MAX_STEP_DIGITS 18

/* What follows the step in a name, or NULL if it has none. */
static const char *read_step(const char *name, int64_t *step)
{
    if (strncmp(name, SW_SERIES_PREFIX, strlen(SW_SERIES_PREFIX)) != 0) return NULL;
    const char *digits = name + strlen(SW_SERIES_PREFIX);
    size_t digit_count = strspn(digits, "0123456789");
    if (digit_count == 0 || digit_count > MAX_STEP_DIGITS) return NULL;
    *step = strtoll(digits, NULL, 10);
    return digits + digit_count;
}

bool sw_series_includes(const char *path)
{
    int64_t step;
    const char *suffix = read_step(sw_path_name(path), &step);
    return suffix && !*suffix;
}

static bool is_damaged(const char *suffix)
{
    return suffix && strncmp(suffix, SW_DAMAGED_SUFFIX, strlen(SW_DAMAGED_SUFFIX)) == 0;
}

static sw_status add_member(void *context, const char *name)
{
    sw_series *self = context;
    sw_series_member member = {0};
    const char *suffix = read_step(name, &member.step);
    if (!suffix) return SW_OK;
    self->has_damaged |= is_damaged(suffix);
    if (*suffix && strcmp(suffix, SW_REPLACED_SUFFIX) != 0) return SW_OK;
    snprintf(member.name, sizeof member.name, "%s", name);
    SW_TRY(sw_reserve(&self->members, &self->capacity, self->count + 1, sizeof member));
    self->members[self->count++] = member;
    return SW_OK;
}

/* One that was being replaced comes after its replacement. */
static int newest_first(const void *left, const void *right)
{
    const sw_series_member *a = left, *b = right;
    if (a->step != b->step) return a->step > b->step ? -1 : 1;
    return strcmp(a->name, b->name);
}

sw_status sw_series_list(const char *folder, sw_series *series)
{
    *series = (sw_series){0};
    struct stat info;
    if (stat(folder, &info) != 0 && errno == ENOENT) return SW_OK;
    SW_TRY(sw_dir_visit(folder, add_member, series));
    if (series->count > 1)
        qsort(series->members, series->count, sizeof *series->members, newest_first);
    return SW_OK;
}

void sw_series_free(sw_series *series)
{
    sw_free(series->members);
    *series = (sw_series){0};
}

static sw_status remove_entry(const char *folder, const char *name)
{
    sw_path path;
    SW_TRY(sw_path_format(&path, "%s/%s", folder, name));
    return sw_path_remove(path.text);
}

static sw_status remove_if_partial(void *folder, const char *name)
{
    int64_t step;
    const char *suffix = read_step(name, &step);
    return suffix && strcmp(suffix, SW_PARTIAL_SUFFIX) == 0 ? remove_entry(folder, name) : SW_OK;
}

/* Renamed first, so that a half-removed checkpoint is never taken for a damaged one. */
static sw_status remove_member(const char *folder, const sw_series_member *member)
{
    sw_path path, partial;
    SW_TRY(sw_path_format(&path, "%s/%s", folder, member->name));
    SW_TRY(sw_path_format(&partial, "%s/%.*s" SW_PARTIAL_SUFFIX, folder,
                          (int)strcspn(member->name, "."), member->name));
    SW_TRY(sw_path_rename(path.text, partial.text));
    return sw_path_remove(partial.text);
}

sw_status sw_series_prune(const char *path, int keep_count)
{
    if (!sw_series_includes(path)) return SW_OK;
    sw_path folder;
    SW_TRY(sw_path_parent(path, &folder));
    SW_TRY(sw_dir_visit(folder.text, remove_if_partial, folder.text));
    if (keep_count == 0) return SW_OK;

    int64_t newest_step = 0;
    read_step(sw_path_name(path), &newest_step);
    sw_series series;
    sw_status status = sw_series_list(folder.text, &series);
    int kept_count = 1;
    for (size_t i = 0; status == SW_OK && i < series.count; i++)
        if (series.members[i].step < newest_step && ++kept_count > keep_count)
            status = remove_member(folder.text, &series.members[i]);
    sw_series_free(&series);
    return status;
}

static sw_status remove_if_damaged(void *folder, const char *name)
{
    int64_t step;
    return is_damaged(read_step(name, &step)) ? remove_entry(folder, name) : SW_OK;
}

sw_status sw_series_clear(const char *folder)
{
    if (!sw_path_exists(folder)) return SW_OK;
    SW_TRY(sw_dir_visit(folder, remove_if_partial, (void *)folder));
    SW_TRY(sw_dir_visit(folder, remove_if_damaged, (void *)folder));
    sw_series series;
    sw_status status = sw_series_list(folder, &series);
    for (size_t i = series.count; status == SW_OK && i-- > 0;)
        status = remove_member(folder, &series.members[i]);
    sw_series_free(&series);
    return status;
}

sw_status sw_series_set_aside(const char *path, sw_path *aside)
{
    SW_TRY(sw_path_format(aside, "%s" SW_DAMAGED_SUFFIX, path));
    for (int number = 2; sw_path_exists(aside->text); number++)
        SW_TRY(sw_path_format(aside, "%s" SW_DAMAGED_SUFFIX "-%d", path, number));
    return sw_path_rename(path, aside->text);
}
