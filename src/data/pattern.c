#include "data/pattern.h"

#include <fnmatch.h>
#include <string.h>

#define WILDCARDS "*?["
#define ANY_DEPTH "**"

bool sw_is_pattern(const char *path)
{
    return strpbrk(path, WILDCARDS) && !sw_path_exists(path);
}

/* Gives the rest of the path. A folder that is called "runs[1]" is taken by that name. */
static const char *split_root(const char *path, sw_path *root)
{
    const char *rest = path;
    for (const char *slash; (slash = strchr(rest, '/')); rest = slash + 1) {
        bool is_wild = strcspn(rest, WILDCARDS) < (size_t)(slash - rest);
        snprintf(root->text, sizeof root->text, "%.*s", (int)(slash - path), path);
        if (is_wild && !sw_path_is_dir(root->text)) break;
    }
    snprintf(root->text, sizeof root->text, "%.*s", (int)(rest - path), path);
    if (rest == path) *root = (sw_path){"."};
    return rest;
}

sw_status sw_pattern_parse(const char *path, sw_pattern *pattern)
{
    *pattern = (sw_pattern){0};
    sw_path whole;
    SW_TRY(sw_path_format(&whole, "%s", path));
    char *end = pattern->names.text;
    int count = 0;
    for (const char *at = split_root(path, &pattern->root); *at; at += strspn(at, "/")) {
        size_t size = strcspn(at, "/");
        if (++count > SW_MAX_PATTERN_PARTS)
            return SW_FAIL(SW_ERR_INPUT, "%s has more than the limit of %d parts", path,
                           SW_MAX_PATTERN_PARTS);
        memcpy(end, at, size);
        at += size;
        /* A folder gives what is below it anyway, so a last ** needn't count. */
        bool is_any_depth = strcmp(end, ANY_DEPTH) == 0;
        if (!is_any_depth) pattern->part_count = count;
        pattern->wants_folders = is_any_depth || *at == '/';
        end += size + 1;
    }
    return SW_OK;
}

/* A ** may also stand for no folder at all. */
static sw_pattern_state skip_any_depth(const sw_pattern *pattern, sw_pattern_state state)
{
    const char *part = pattern->names.text;
    for (int i = 0; i < pattern->part_count; i++, part += strlen(part) + 1)
        if (state >> i & 1 && strcmp(part, ANY_DEPTH) == 0) state |= UINT64_C(2) << i;
    return state;
}

sw_pattern_state sw_pattern_start(const sw_pattern *pattern)
{
    return skip_any_depth(pattern, 1);
}

sw_pattern_state sw_pattern_step(const sw_pattern *pattern, sw_pattern_state state,
                                 const char *name)
{
    sw_pattern_state next = 0;
    const char *part = pattern->names.text;
    for (int i = 0; i < pattern->part_count; i++, part += strlen(part) + 1)
        if (state >> i & 1 && fnmatch(part, name, FNM_PERIOD) == 0)
            next |= UINT64_C(1) << (strcmp(part, ANY_DEPTH) == 0 ? i : i + 1);
    return skip_any_depth(pattern, next);
}

bool sw_pattern_matches(const sw_pattern *pattern, sw_pattern_state state)
{
    return state >> pattern->part_count & 1;
}
