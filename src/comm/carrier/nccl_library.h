/* The little of NCCL that is used, found when it is needed. It is declared here so that a build
 * needs no nccl.h and runs with any release from 2.22 on, PyTorch's own included. The tests compare
 * these declarations with the real header. */
#ifndef SW_COMM_NCCL_LIBRARY_H
#define SW_COMM_NCCL_LIBRARY_H

#include "base/error.h"

#define SW_NCCL_LEAST_VERSION 22200
#define SW_NCCL_SUCCESS 0
#define SW_NCCL_SYSTEM_ERROR 2
#define SW_NCCL_REMOTE_ERROR 6
#define SW_NCCL_IN_PROGRESS 7
#define SW_NCCL_UINT8 1
#define SW_NCCL_FLOAT32 7
#define SW_NCCL_SUM 0
#define SW_NCCL_CONFIG_MAGIC 0xcafebeefU
#define SW_NCCL_UNDEFINED (-2147483647 - 1)

typedef struct sw_nccl_id {
    char bytes[128];
} sw_nccl_id;

/* As of 2.17. Later releases read no more than `size`, and take their defaults for the rest. */
typedef struct sw_nccl_config {
    size_t size;
    unsigned magic, version;
    int blocking, cga_cluster_size, min_ctas, max_ctas;
    const char *net_name;
} sw_nccl_config;
/* clang-format off */
#define SW_NCCL_NONBLOCKING {sizeof(sw_nccl_config), SW_NCCL_CONFIG_MAGIC, 21700, 0, \
    SW_NCCL_UNDEFINED, SW_NCCL_UNDEFINED, SW_NCCL_UNDEFINED, NULL}
/* clang-format on */

typedef struct sw_nccl {
    int version;
    int (*get_version)(int *version);
    int (*get_unique_id)(sw_nccl_id *id);
    int (*comm_init_rank_config)(void **comm, int size, sw_nccl_id id, int rank,
                                 sw_nccl_config *config);
    int (*comm_get_async_error)(void *comm, int *state);
    int (*comm_count)(void *comm, int *count);
    int (*comm_abort)(void *comm);
    int (*group_start)(void);
    int (*group_end)(void);
    int (*send)(const void *data, size_t count, int type, int peer, void *comm, void *stream);
    int (*recv)(void *data, size_t count, int type, int peer, void *comm, void *stream);
    int (*all_gather)(const void *from, void *to, size_t count, int type, void *comm, void *stream);
    int (*broadcast)(const void *from, void *to, size_t count, int type, int root, void *comm,
                     void *stream);
    int (*reduce_scatter)(const void *from, void *to, size_t count, int type, int operation,
                          void *comm, void *stream);
    const char *(*get_error_string)(int result);
    const char *(*get_last_error)(void *comm);
} sw_nccl;

/* Fails with SW_ERR_UNSUPPORTED if there is none, unless SHARDWRIGHT_NCCL names its file. The
 * library stays loaded. */
sw_status sw_nccl_load(sw_nccl *nccl);

#endif
