/* The inside of an open checkpoint, and checked reads from it. */
#ifndef SW_CHECKPOINT_READER_H
#define SW_CHECKPOINT_READER_H

#include "base/file.h"
#include "base/pool.h"
#include "checkpoint/manifest.h"
#include "comm/comm.h"
#include "engine/placement.h"

typedef struct sw_holders sw_holders;

struct sw_checkpoint {
    sw_path path;
    sw_manifest manifest;
    char **contents;     /* of each file that sw_checkpoint_file() has read */
    sw_holders *holders; /* if it is in the ranks' memory, and else NULL */
};

/* reader.c */

static inline bool sw_checkpoint_has_part(const sw_checkpoint *checkpoint, const char *part)
{
    return json_object_size(json_object_get(checkpoint->manifest.parts, part)) > 0;
}

/* A file that is missing is SW_ERR_INPUT, and one that may not be read is SW_ERR_SYSTEM. */
sw_status sw_checkpoint_open_file(const sw_checkpoint *checkpoint, const char *name, sw_file **out);
/* sw_checkpoint_open(), with rank 0 reading the manifest for all. Collective unless `comm` is NULL.
 */
sw_status sw_checkpoint_open_on(sw_comm *comm, sw_call call, const char *path, sw_checkpoint **out);
/* Fails on all ranks unless they have opened the same checkpoint. Collective. */
sw_status sw_checkpoint_check_same(const sw_checkpoint *checkpoint, sw_comm *comm, sw_call call);

/* reads.c: reads are gathered first, so that each block is read and checked once. */

/* It lies within one block. */
typedef struct sw_read {
    int file;
    int64_t offset_bytes, size_bytes;
    const sw_device *device; /* of `to`; NULL for the host */
    char *to;                /* NULL only checks */
    sw_dtype dtype;          /* as in an entry */
    bool may_round;          /* to that type; otherwise a value that it lacks is an error */
} sw_read;

/* Start from {checkpoint}. */
typedef struct sw_reads {
    const sw_checkpoint *checkpoint;
    bool is_read_once; /* no other rank wants the same bytes, and nobody later */
    sw_read *list;
    size_t count, capacity;
} sw_reads;

/* `read` may be of any size. An empty one still checks that its file is there. */
sw_status sw_reads_add(sw_reads *reads, sw_read read);
/* `into` says where they go, and needs no place in a file. */
sw_status sw_reads_add_tensor(sw_reads *reads, int tensor, sw_range bytes, sw_read into);
/* Does the reads, unless `status` is a failure, and frees them. `pool` may be NULL. */
sw_status sw_reads_finish(sw_reads *reads, sw_pool *pool, sw_status status);

#endif
