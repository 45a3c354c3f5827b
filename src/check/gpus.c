/* What a report of a fault on GPUs has to say about the machine. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "check/trials.h"
#include "comm/comm.h"
#include "nn/backend.h"

typedef struct words {
    char text[200];
} words;

/* Each different text once, with the first rank that has it. */
static sw_status list_kinds(sw_trial *trial, const words *mine)
{
    sw_comm *comm = trial->roster->comm;
    SW_TRY(sw_exchange(comm, (sw_call){"check", 0}, (sw_bytes){mine, sizeof *mine}, false));
    for (int rank = 0; rank < trial->roster->rank_count; rank++) {
        const char *text = sw_exchanged(comm, rank).data;
        int first = 0;
        while (strcmp(text, sw_exchanged(comm, first).data) != 0) first++;
        size_t length = strlen(trial->details);
        if (rank == 0)
            snprintf(trial->details, sizeof trial->details, "%s", text);
        else if (first == rank)
            snprintf(trial->details + length, sizeof trial->details - length, "; rank %d has %s",
                     rank, text);
    }
    return SW_OK;
}

sw_status sw_try_gpus(sw_trial *trial)
{
    sw_comm *comm = trial->roster->comm;
    const sw_device *device = sw_comm_device(comm);
    const sw_gpu_facts *gpu = &device->facts;
    words mine = {""};
    snprintf(mine.text, sizeof mine.text, "%s, compute capability %d.%d, %.0f GiB", gpu->name,
             gpu->major, gpu->minor, (double)gpu->memory_bytes / (1 << 30));
    SW_TRY(list_kinds(trial, &mine));

    SW_TRY(sw_exchange(comm, (sw_call){"check", 0}, (sw_bytes){device->uuid, sizeof device->uuid},
                       false));
    int gpu_count = 0;
    for (int rank = 0; rank < trial->roster->rank_count; rank++) {
        const void *uuid = sw_exchanged(comm, rank).data;
        int first = 0;
        while (memcmp(uuid, sw_exchanged(comm, first).data, sizeof device->uuid) != 0) first++;
        gpu_count += first == rank;
    }
    size_t length = strlen(trial->details);
    snprintf(trial->details + length, sizeof trial->details - length, "; %d in use", gpu_count);
    return SW_OK;
}

/* Such as 580.65.06, which only the kernel's module tells. */
static words driver_release(void)
{
    words release = {"of unknown release"};
    FILE *file = fopen("/sys/module/nvidia/version", "re");
    if (!file) return release;
    if (fgets(release.text, sizeof release.text, file))
        release.text[strcspn(release.text, "\n")] = '\0';
    fclose(file);
    return release;
}

/* Of the copy that a backend has loaded. */
static words cublas_release(const sw_gpu_facts *gpu)
{
    words release = {"of unknown release"};
    char name[32];
    snprintf(name, sizeof name, "libcublasLt.so.%d", gpu->runtime_version / 1000);
    void *library = dlopen(name, RTLD_NOW | RTLD_NOLOAD);
    void *address = library ? dlsym(library, "cublasLtGetVersion") : NULL;
    size_t (*get_version)(void);
    memcpy(&get_version, &address, sizeof address);
    size_t version = address ? get_version() : 0;
    if (version)
        snprintf(release.text, sizeof release.text, "%zu.%zu.%zu", version / 10000,
                 version / 100 % 100, version % 100);
    if (library) dlclose(library);
    return release;
}

static words nccl_release(const sw_comm *comm)
{
    words release = {"not used"};
    int version = sw_comm_nccl_version(comm);
    if (version)
        snprintf(release.text, sizeof release.text, "%d.%d.%d", version / 10000,
                 version / 100 % 100, version % 100);
    return release;
}

/* A backend that can't be made is the finding of a later trial. */
sw_status sw_try_versions(sw_trial *trial)
{
    sw_comm *comm = trial->roster->comm;
    const sw_device *device = sw_comm_device(comm);
    const sw_gpu_facts *gpu = &device->facts;
    sw_backend backend = {0};
    (void)sw_backend_create(device, 1, &backend);
    sw_backend_destroy(&backend);
    words mine = {""};
    snprintf(
        mine.text, sizeof mine.text,
        "shardwright %s, driver %.24s for CUDA %d.%d, runtime %d.%d, cuBLASLt %.24s, NCCL %.24s",
        sw_version(), driver_release().text, gpu->driver_version / 1000,
        gpu->driver_version / 10 % 100, gpu->runtime_version / 1000,
        gpu->runtime_version / 10 % 100, cublas_release(gpu).text, nccl_release(comm).text);
    return list_kinds(trial, &mine);
}
