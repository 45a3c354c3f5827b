/* An NCCL communicator, and the one thread that makes all its calls.
 *
 * It is nonblocking, so that a dead rank can't keep the thread inside a call. NCCL keeps the state
 * of such a group with the thread that began it, so on the caller's thread it would get mixed up
 * with a framework's own groups. And an abort waits for the whole GPU, where another library's
 * kernel may be waiting for the rank that died. */
#ifndef SW_COMM_NCCL_LINK_H
#define SW_COMM_NCCL_LINK_H

#include "comm/carrier/nccl_library.h"
#include "comm/carrier/turns.h"
#include "comm/transport/doorbell.h"
#include "device/device.h"

typedef struct sw_nccl_transfer {
    sw_move move;
    char *data;
    size_t size_bytes;
} sw_nccl_transfer;

typedef struct sw_nccl_group {
    int count;
    sw_nccl_transfer transfers[SW_MOST_MOVES];
} sw_nccl_group;

typedef struct sw_nccl_link_config {
    sw_nccl nccl;
    sw_nccl_id id;
    int rank, size;
    const sw_device *device;
    sw_doorbell *doorbell; /* rung when a group has finished, and on a failure */
} sw_nccl_link_config;

typedef struct sw_nccl_link sw_nccl_link;

/* Starts to join the other ranks. */
sw_status sw_nccl_link_open(const sw_nccl_link_config *config, sw_nccl_link **out);
/* Starts the abort. Work that was under way may yet touch its buffers. */
void sw_nccl_link_stop(sw_nccl_link *link);
/* Waits a few seconds for the abort, and then leaves it to itself. */
void sw_nccl_link_close(sw_nccl_link *link);

/* Copies a group, to run on the transfer stream after the earlier ones. At most SW_OPEN_TURNS may
 * be unfinished. */
void sw_nccl_link_submit(sw_nccl_link *link, const sw_nccl_group *group);
sw_status sw_nccl_link_poll(sw_nccl_link *link, uint64_t *finished_count);

#endif
