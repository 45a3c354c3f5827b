#include "base/host_memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "base/file.h"
#include "base/numbers.h"

#define KIB 1024

/* Puts what follows `key` on the first line that has it into `value`. */
static bool read_field(const char *path, const char *key, sw_path *value)
{
    FILE *file = fopen(path, "re");
    if (!file) return false;
    sw_path line;
    const char *found = NULL;
    while (!found && fgets(line.text, sizeof line.text, file)) found = strstr(line.text, key);
    fclose(file);
    if (!found) return false;
    found += strlen(key);
    snprintf(value->text, sizeof value->text, "%.*s", (int)strcspn(found, "\n"), found);
    return true;
}

static int64_t read_number(const char *path, const char *key)
{
    sw_path value;
    return read_field(path, key, &value) ? strtoll(value.text, NULL, 10) : 0;
}

typedef struct cgroup_version {
    const char *key, *root, *limit_file;
    const char *private_key, *shared_key; /* in memory.stat: what the kernel can't take back */
} cgroup_version;

static const cgroup_version cgroup_versions[] = {
    {"0::", "/sys/fs/cgroup", "memory.max", "anon ", "shmem "},
    {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss ", "total_shmem "},
};

/* The lowest of `limit` and the room in this process's group and in the groups above it. */
static int64_t within_cgroup(int64_t limit, const cgroup_version *version)
{
    sw_path group, path;
    if (!read_field("/proc/self/cgroup", version->key, &group)) return limit;
    for (char *end = group.text + strlen(group.text); end; end = strrchr(group.text, '/')) {
        *end = '\0';
        snprintf(path.text, sizeof path.text, "%s%s/%s", version->root, group.text,
                 version->limit_file);
        int64_t own = read_number(path.text, ""); /* "max" reads as 0 */
        if (own <= 0) continue;
        snprintf(path.text, sizeof path.text, "%s%s/memory.stat", version->root, group.text);
        own -= read_number(path.text, version->private_key) +
               read_number(path.text, version->shared_key);
        limit = sw_min(limit, sw_max(own, 1));
    }
    return limit;
}

int64_t sw_host_available_bytes(int process_count)
{
    int64_t bytes = read_number("/proc/meminfo", "MemAvailable:") * KIB;
    for (size_t i = 0; i < SW_COUNT_OF(cgroup_versions); i++)
        bytes = within_cgroup(bytes, &cgroup_versions[i]);
    struct rlimit space;
    if (getrlimit(RLIMIT_AS, &space) == 0 && space.rlim_cur < (rlim_t)bytes)
        bytes = sw_min(bytes, (int64_t)space.rlim_cur * process_count);
    return bytes;
}

int64_t sw_process_memory_bytes(void)
{
    int64_t kib = read_number("/proc/self/smaps_rollup", "Pss:");
    return (kib ? kib : read_number("/proc/self/status", "VmRSS:")) * KIB;
}
