/* A rank's NCCL communicators, and the one thread that makes all their calls.
 *
 * They are nonblocking, so that a dead rank can't keep the thread inside a call. NCCL keeps the
 * state of such a group with the thread that began it, so on the caller's thread it would get mixed
 * up with a framework's own groups. And an abort waits for the whole GPU, where another library's
 * kernel may be waiting for the rank that died. */
#ifndef SW_COMM_NCCL_LINK_H
#define SW_COMM_NCCL_LINK_H

#include "comm/carrier/nccl_library.h"
#include "comm/clique.h"
#include "comm/transport/doorbell.h"

typedef struct sw_nccl_link sw_nccl_link;

/* `doorbell` is rung when a job is done, and on a failure. */
sw_status sw_nccl_link_open(const sw_nccl *nccl, const sw_device *device, sw_doorbell *doorbell,
                            sw_nccl_link **out);
/* Starts the abort. Work that was under way may yet touch its buffers. */
void sw_nccl_link_stop(sw_nccl_link *link);
/* Whether the abort has ended, which it gets a few seconds from the stop for. */
bool sw_nccl_link_await_abort(const sw_nccl_link *link);
/* Waits a few seconds for the abort, and then leaves it to itself. */
void sw_nccl_link_close(sw_nccl_link *link);

int sw_nccl_link_version(const sw_nccl_link *link);
sw_status sw_nccl_link_make_id(const sw_nccl_link *link, sw_nccl_id *id);
/* The newest of its cliques, or NULL. */
sw_clique *sw_nccl_link_cliques(const sw_nccl_link *link);

/* The thread takes one job at a time, which is done once NCCL has it and reports no error. */
bool sw_nccl_link_is_free(const sw_nccl_link *link);
/* With `survives_losses`, what a peer's death may have caused is SW_ERR_PEER. */
sw_status sw_nccl_link_status(const sw_nccl_link *link, bool survives_losses);

/* Takes over `clique`, which is one allocation with its pieces. */
void sw_nccl_link_join(sw_nccl_link *link, sw_clique *clique, const sw_nccl_id *id);
void sw_nccl_link_run(sw_nccl_link *link, sw_clique *clique, sw_collective collective);
/* A job that only asks for errors. Work that fails may end without having moved its data. */
void sw_nccl_link_ask(sw_nccl_link *link);

#endif
