#include "comm/carrier/nccl_library.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

#define SONAME "libnccl.so.2"
#ifndef SW_CUDA_LIBRARY_DIR
#define SW_CUDA_LIBRARY_DIR "/usr/local/cuda/lib64"
#endif

static const struct {
    const char *name;
    size_t offset;
} functions[] = {
    {"ncclGetVersion", offsetof(sw_nccl, get_version)},
    {"ncclGetUniqueId", offsetof(sw_nccl, get_unique_id)},
    {"ncclCommInitRankConfig", offsetof(sw_nccl, comm_init_rank_config)},
    {"ncclCommGetAsyncError", offsetof(sw_nccl, comm_get_async_error)},
    {"ncclCommCount", offsetof(sw_nccl, comm_count)},
    {"ncclCommAbort", offsetof(sw_nccl, comm_abort)},
    {"ncclGroupStart", offsetof(sw_nccl, group_start)},
    {"ncclGroupEnd", offsetof(sw_nccl, group_end)},
    {"ncclSend", offsetof(sw_nccl, send)},
    {"ncclRecv", offsetof(sw_nccl, recv)},
    {"ncclAllGather", offsetof(sw_nccl, all_gather)},
    {"ncclBroadcast", offsetof(sw_nccl, broadcast)},
    {"ncclReduceScatter", offsetof(sw_nccl, reduce_scatter)},
    {"ncclGetErrorString", offsetof(sw_nccl, get_error_string)},
    {"ncclGetLastError", offsetof(sw_nccl, get_last_error)},
};

sw_status sw_nccl_load(sw_nccl *nccl)
{
    const char *path = getenv("SHARDWRIGHT_NCCL");
    bool is_named = path && strchr(path, '/');
    sw_status refusal = is_named ? SW_ERR_INPUT : SW_ERR_UNSUPPORTED;
    /* By its plain name, a copy that the process has loaded already comes first. */
    void *library = dlopen(is_named ? path : SONAME, RTLD_NOW | RTLD_LOCAL);
    if (!library && !is_named)
        library = dlopen(SW_CUDA_LIBRARY_DIR "/" SONAME, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return SW_FAIL(refusal, "could not load NCCL (%s); set SHARDWRIGHT_NCCL to the path of %s",
                       dlerror(), SONAME);
    for (size_t i = 0; i < SW_COUNT_OF(functions); i++) {
        void *address = dlsym(library, functions[i].name);
        if (!address)
            return SW_FAIL(refusal, "NCCL lacks %s; 2.22 or later is needed", functions[i].name);
        memcpy((char *)nccl + functions[i].offset, &address, sizeof address);
    }
    nccl->version = 0;
    nccl->get_version(&nccl->version);
    if (nccl->version >= SW_NCCL_LEAST_VERSION) return SW_OK;
    return SW_FAIL(refusal, "NCCL is release %d.%d; 2.22 or later is needed", nccl->version / 10000,
                   nccl->version / 100 % 100);
}
