#include "train/job/own_files.h"

#include <string.h>
#include <unistd.h>

#include "train/saving/output.h"

static bool is_same(const struct stat *left, const struct stat *right)
{
    return left->st_dev == right->st_dev && left->st_ino == right->st_ino;
}

static bool is_at(const char *path, const struct stat *info)
{
    struct stat there;
    return path && stat(path, &there) == 0 && is_same(&there, info);
}

static bool is_open_as(int descriptor, const struct stat *info)
{
    struct stat open;
    return fstat(descriptor, &open) == 0 && is_same(&open, info);
}

/* This run's, or an earlier one's. */
static bool is_run_folder(const sw_settings *settings, const char *path)
{
    struct stat info;
    return (stat(path, &info) == 0 && is_at(settings->out, &info)) ||
           (sw_dir_has(path, SW_OUTPUT_METRICS) && sw_dir_has(path, SW_OUTPUT_REPORT));
}

static bool has_stem(const char *name, const char *stem)
{
    size_t size = strcspn(name, ".");
    return size == strlen(stem) && strncmp(name, stem, size) == 0;
}

/* A folder may also be a half-written or replaced one, which has a suffix. */
static bool has_output_name(const char *name, bool is_folder)
{
    if (!is_folder) return !strcmp(name, SW_OUTPUT_METRICS) || !strcmp(name, SW_OUTPUT_REPORT);
    for (const char *const *model = sw_output_models; *model; model++)
        if (has_stem(name, *model)) return true;
    return has_stem(name, SW_OUTPUT_TENSORBOARD) || has_stem(name, SW_OUTPUT_CHECKPOINTS);
}

bool sw_is_run_output(const void *context, const char *path, const struct stat *info)
{
    const sw_settings *settings = context;
    bool is_folder = S_ISDIR(info->st_mode);
    if (is_folder ? is_run_folder(settings, path)
                  : is_at(settings->trace, info) || is_open_as(STDOUT_FILENO, info) ||
                        is_open_as(STDERR_FILENO, info))
        return true;
    /* The folder of data may itself be a run's. */
    sw_path parent;
    return has_output_name(sw_path_name(path), is_folder) &&
           sw_path_parent(path, &parent) == SW_OK && is_run_folder(settings, parent.text);
}
